"""A stand-in for the CUDA runtime, whose launches go to the emulator."""
