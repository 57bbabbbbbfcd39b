"""`labkit verify`: the conformance cases on this machine's GPU, and on the emulator."""

import io
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from labkit import gpu
from labkit.conformance import blackwell, cases
from labkit.conformance.comparison import differences
from labkit.results import CompileError, KernelError

CASES = cases.CASES | blackwell.CASES
LINES_SHOWN = 8  # for each case


def check(name: str, arch: str) -> tuple[str, str, list[str]]:
    """The case's verdict, a remark, and a line for each difference."""
    if not CASES[name].runs_on(arch):
        return "not run", f"it needs {' or '.join(CASES[name].targets)}", []
    try:
        with redirect_stdout(io.StringIO()):  # what a kernel prints is compared, not shown
            emulated, hardware = (CASES[name](arch=arch, backend=b) for b in ("emulator", "gpu"))
    except CompileError as error:
        return "FAILED", "it does not compile", str(error).splitlines()
    except KernelError as error:
        return "FAILED", "", str(error).splitlines()
    count = sum(each.size for each in emulated.results.values())
    if lines := list(differences(emulated, hardware.results)):
        return "DIFFERS", f"{len(lines):,} of {count:,} values", lines
    return "agrees", f"{count:,} values", []


def chosen(words: Sequence[str]) -> list[str]:
    for word in words:
        if not any(word in name for name in CASES):
            raise ValueError(f"{word!r} is in no case's name; there are: {', '.join(CASES)}")
    return [name for name in CASES if not words or any(word in name for word in words)]


def report(names: Sequence[str], file: Path | None) -> int:
    if not (device := gpu.device()):
        print(f"Nothing was compared, because {gpu.why_absent()}.", file=sys.stderr)
        return 1
    whole: list[str] = []

    def say(line: str, details: Sequence[str] = ()) -> None:
        whole.extend([line, *(f"    {each}" for each in details)])
        print(line, *details[:LINES_SHOWN], sep="\n    ", flush=True)
        if len(details) > LINES_SHOWN:
            print(
                f"    ... the rest is in {file}" if file else "    ... --report FILE lists them all"
            )
        if file:
            file.write_text("\n".join(whole) + "\n", encoding="utf-8")

    say(f"{device}, driver {gpu.driver_version()}, against the emulator")
    tally: Counter[str] = Counter()
    for name in names:
        verdict, remark, details = check(name, device.arch)
        tally[verdict] += 1
        say(f"{name:24}{verdict:9}{remark}", details)
    say("Cases: " + ", ".join(f"{verdict} {count}" for verdict, count in tally.items()))
    return 0 if tally["agrees"] and not (tally["DIFFERS"] or tally["FAILED"]) else 1
