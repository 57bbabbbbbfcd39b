"""Compiling and launching: all that someone who only runs kernels needs to read."""
