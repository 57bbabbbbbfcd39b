"""Kernels whose results say whether the emulator does what a GPU does."""
