"""From source files to an executable, with the real nvcc."""
