"""Starts `labkit` and `labkit-nvcc`. It is outside the package, which is slow to import."""

import atexit
import gc
import importlib
import signal
import sys


def main() -> int:
    return _start("labkit.cli")


def nvcc() -> int:
    return _start("labkit.cli.nvcc")


def _start(module: str) -> int:
    # Until then there is nothing to clean up, so Ctrl-C may end the process with no traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What is imported lives on, so to search it for garbage, now or at the exit, only takes time.
    gc.disable()
    command = importlib.import_module(module)
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, usual)
    return command.main(sys.argv[1:])


if __name__ == "__main__":  # as a program from labkit-nvcc starts it
    sys.exit(main())
