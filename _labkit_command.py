"""Starts the `labkit` command. It is outside the package, which is slow to import."""

import signal


def main() -> int:
    # Until then there is nothing to clean up, so Ctrl-C may end the process with no traceback.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from labkit import cli

    signal.signal(signal.SIGINT, usual)
    return cli.main()
