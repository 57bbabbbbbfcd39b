"""Facts about NVIDIA hardware, each defined once and shared by the emulator and the figures."""
