"""The `labkit` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit.paths import NOTEBOOKS, ROOT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labkit", description="A lab for GPU hardware.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lab", help="open JupyterLab; further options are passed on to it")
    commands.add_parser("doctor", help="say what was found, and where each notebook will run")

    run = commands.add_parser("run", help="execute notebooks, and write the executed copies")
    run.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a file, or part of a lesson's name such as 01 or tmem (default: every lesson)",
    )
    run.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a variable of the parameters cell",
    )
    run.add_argument("--output-dir", type=Path, default=Path("executed"), help="default: executed")
    run.add_argument(
        "--cell-timeout", type=int, default=600, metavar="SECONDS", help="default: 600"
    )

    bench = commands.add_parser("bench", help="measure speed beside a peer")
    bench.add_argument("subject", choices=["emulator", "escha", "muh", "qk", "rma"])
    bench.add_argument("--record", type=Path, metavar="FILE", help="for a GPU's: also write JSON")
    return parser


def jupyter_command(options: Sequence[str]) -> list[str]:
    # GPU containers usually have no user but root. The token and loopback stay as they are.
    command = [sys.executable, "-m", "jupyterlab", "--allow-root", *options]
    if any("root_dir" in text or "notebook-dir" in text or Path(text).exists() for text in options):
        return command
    # Served from the project's root, so that the kernels can be opened beside the notebooks.
    return [
        *command,
        f"--ServerApp.root_dir={ROOT}",
        f"--LabApp.default_url=/lab/tree/{NOTEBOOKS.name}",
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, for_jupyter = parser.parse_known_args(argv)
    if options.command == "lab":
        os.execv(sys.executable, jupyter_command(for_jupyter))
    options = parser.parse_args(argv)
    # Imported here, because each command needs libraries that are slow to load.
    if options.command == "run":
        from labkit.cli import runner

        if options.cell_timeout < 1:
            parser.error("--cell-timeout must be a positive number of seconds")
        try:
            jobs = runner.plan(options.notebooks, dict(options.parameters), options.output_dir)
        except (ValueError, OSError) as error:
            parser.exit(2, f"labkit run: {error}\n")
        return runner.run_all(jobs, options.cell_timeout)
    if options.command == "doctor":
        from labkit.cli import doctor

        return doctor.report()
    if options.subject != "emulator":
        from labkit.cli import gpu_speed

        return gpu_speed.report(options.subject, options.record)
    if options.record:
        parser.error("--record is for a GPU's benchmarks, such as `bench escha`")
    from labkit.cli import emulator_speed

    return emulator_speed.report()
