"""Code that brings its own host side: whole CUDA programs, Triton and CuTe DSL."""
