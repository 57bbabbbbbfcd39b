"""Starts the `labkit` command. It is outside the package, which is slow to import."""

import atexit
import gc
import signal


def main() -> int:
    # Until then there is nothing to clean up, so Ctrl-C may end the process with no traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What is imported lives on, so to search it for garbage, now or at the exit, only takes time.
    gc.disable()
    from labkit import cli

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, usual)
    return cli.main()
