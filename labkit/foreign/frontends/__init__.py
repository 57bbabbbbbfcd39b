"""Kernels that are written in Python, for Triton or CuTe DSL, launched through the core."""
