"""`labkit-nvcc`, the toolkit that it shows to build systems, and the programs that it makes."""
