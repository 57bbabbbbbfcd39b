"""The `labkit` command."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from labkit.cli import outputs, workspace
from labkit.cli.jupyterlab import become, jupyter_command
from labkit.cli.signals import Interrupted, interrupt, on_ending_signals

_VALUES_IN_ENVIRONMENT = {
    "arch": str,
    "devices": int,
    "timeout": float,
    "seed": int,
    "schedules": int,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labkit", description="A lab for GPU hardware.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "lab", help="open JupyterLab, at a notebook if one is named; options are passed on"
    )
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
    run.add_argument("--html", action="store_true", help="also write pages that need no kernel")

    execute = commands.add_parser(
        "exec",
        help="run a whole CUDA C++ or Python program on the emulator, and check it",
        usage=(
            "%(prog)s [OPTION...] [NVCC FLAG...] FILE... [-- ARGUMENT...]\n"
            "       %(prog)s [OPTION...] PROGRAM [-- ARGUMENT...]\n"
            "       %(prog)s [OPTION...] (SCRIPT.py | -m MODULE) [-- ARGUMENT...]"
        ),
        epilog="An option can also be set in the environment, as in LABKIT_SEED=3.",
        allow_abbrev=False,
    )
    execute.add_argument(
        "--arch", help="the target, such as sm_90a (default: the GPU's, or sm_100a)"
    )
    execute.add_argument(
        "--devices", type=int, default=1, metavar="N", help="emulate N cards (default: 1)"
    )
    execute.add_argument("--backend", help="emulator (the default), or gpu, which checks nothing")
    execute.add_argument("--timeout", type=float, metavar="SECONDS", help="default: 600")
    execute.add_argument("--seed", type=int, default=0, help="for the order in which threads run")
    execute.add_argument(
        "--schedules", type=int, default=1, metavar="N", help="try N seeds for each launch"
    )
    execute.add_argument("--keep-going", action="store_true", help="past a kernel's bad addresses")
    execute.add_argument(
        "--ignore", action="append", metavar="KIND[:[FILE:]LINE]", help="set these findings aside"
    )
    execute.add_argument("--profile", action="store_true", help="estimate each kernel's time")
    execute.add_argument(
        "--card", help="for --profile: h100 (the default), h200, b200 or a recording"
    )
    execute.add_argument(
        "--each-config", action="store_true", help="check all that Triton's autotuner can choose"
    )

    copy = commands.add_parser(
        "copy", help="copy out the notebooks and kernels, keeping your edits"
    )
    copy.add_argument("folder", nargs="?", type=Path, help=f"default: {workspace.DEFAULT}")

    verify = commands.add_parser("verify", help="compare this machine's GPU with the emulator")
    verify.add_argument("cases", nargs="*", metavar="CASE", help="part of a name (default: all)")
    verify.add_argument("--report", dest="file", type=Path, help="also write every difference")

    bench = commands.add_parser("bench", help="measure speed beside a peer")
    bench.add_argument(
        "subject", choices=["clusters", "emulator", "escha", "hardware", "muh", "qk", "rma"]
    )
    bench.add_argument(
        "--record", dest="file", type=Path, metavar="FILE", help="for a GPU's: also write JSON"
    )
    return parser


def _prepare(options: argparse.Namespace, passed_on: Sequence[str]) -> Callable[[], int]:
    """Checks the arguments, and returns the work. Each command imports its own slow libraries."""
    if options.command == "lab":
        return partial(become, jupyter_command(passed_on))
    if options.command == "exec":
        from labkit.cli import execute

        return execute.prepare(options, passed_on)
    if options.command == "copy":
        folder = options.folder or workspace.existing() or workspace.DEFAULT
        workspace.update(folder)
        print(f"To open it, run `labkit lab` in {folder.resolve()}")
        return lambda: 0
    if options.command == "run":
        from labkit.cli import runner

        if options.cell_timeout < 1:
            raise ValueError("--cell-timeout must be a positive number of seconds")
        parameters = dict(options.parameters)
        jobs = runner.plan(options.notebooks, parameters, options.output_dir, options.html)
        return partial(runner.run_all, jobs, options.cell_timeout, options.html)
    if options.command == "doctor":
        from labkit.cli import doctor

        return doctor.report
    if options.file and (options.file.is_dir() or not options.file.parent.is_dir()):
        raise ValueError(f"cannot write {options.file}: name a file in a folder that exists")
    if options.command == "verify":
        from labkit.cli import verify

        if options.file:
            outputs.refuse_to_replace(options.file, outputs.is_report, "--report")
        return partial(verify.report, verify.chosen(options.cases), options.file)
    if options.subject != "emulator":
        from labkit.cli.speed import gpu

        if options.file:
            is_recording = partial(outputs.is_recording, options.subject)
            outputs.refuse_to_replace(options.file, is_recording, "--record")
        return partial(gpu.report, options.subject, options.file)
    if options.file:
        raise ValueError("--record is for a GPU's benchmarks, such as `bench escha`")
    from labkit.cli.speed import emulator

    return emulator.report


def _options_in_environment() -> list[str]:
    """They are for `exec`. A program from labkit-nvcc can be given its options in no other way."""
    words = []
    for option, kind in _VALUES_IN_ENVIRONMENT.items():
        variable = f"LABKIT_{option.upper()}"
        if value := os.environ.get(variable):
            try:
                words.append(f"--{option}={kind(value)}")
            except ValueError:
                number = "a whole number" if kind is int else "a number"
                sys.exit(f"labkit exec: {variable} must be {number}, not {value!r}")
    rules = map(str.strip, os.environ.get("LABKIT_IGNORE", "").split(","))
    words += [f"--ignore={rule}" for rule in rules if rule]
    keep_going = os.environ.get("LABKIT_KEEP_GOING", "").lower()
    if keep_going in ("1", "true", "yes", "on"):
        words.append("--keep-going")
    elif keep_going not in ("", "0", "false", "no", "off"):
        sys.exit(f"labkit exec: LABKIT_KEEP_GOING must be 0 or 1, not {keep_going!r}")
    return words


def main(argv: Sequence[str] | None = None) -> int:
    parser, argv = _parser(), list(sys.argv[1:] if argv is None else argv)
    if argv[:1] == ["exec"]:
        argv[1:1] = _options_in_environment()  # in front, so that those which are typed win
    options, passed_on = parser.parse_known_args(argv)
    if options.command not in ("lab", "exec"):
        options = parser.parse_args(argv)
    with on_ending_signals(interrupt):
        try:
            try:
                work = _prepare(options, passed_on)
            except (ValueError, OSError) as error:
                parser.exit(2, f"labkit {options.command}: {error}\n")
            return work()
        except Interrupted as interruption:
            with suppress(OSError):  # after SIGHUP, the terminal is gone
                print(f"\nlabkit {options.command}: interrupted", file=sys.stderr)
            return 128 + interruption.number  # what a shell reports
        except BrokenPipeError:  # the reader, such as `head`, has had enough
            return 128 + signal.SIGPIPE
