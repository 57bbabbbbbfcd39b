"""`labkit.debug`: stop a launch on the emulator, move through it either way, and look."""

from labkit.debugger.opening import debug

__all__ = ["debug"]
