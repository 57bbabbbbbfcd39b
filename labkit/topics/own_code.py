"""What `10_your_own_code` needs: its opening, its picture of launches, and its checks."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from labkit.foreign.build import tools
from labkit.foreign.frontends.prepared import EXTRAS
from labkit.results import ProgramRun
from labkit.support.words import listed
from labkit.topics.parameters import require_whole_number
from labkit.views import Explorer, draw_accesses
from labkit.views.diagram import Arrow, Box, draw_diagram
from labkit.views.exercises import as_whole_number, expect, expect_equal
from labkit.views.picture import BadInput, Picture

BLOCK = 32
_LENGTHS = (128, 120, 129, 1, 32, 33)


def check_parameters(programs: Any) -> None:
    require_whole_number("programs", programs, 2, 32)


def draw_parts() -> Picture:
    host = Box("Your host code\nin Python or C++,\nruns on the CPU", 0, 34, 150, 116)
    emulator = Box("The emulator, in place of a GPU", 300, 0, 310, 164, colour=None)
    memory = Box("Global memory\nholds your arrays", 314, 34, 282, 46, colour=1)
    kernels = Box("Your kernels\nare checked as they run", 314, 104, 282, 46, colour=2)
    findings = Box("Findings\nname the mistakes", 680, 34, 150, 46, colour=6)
    traces = Box("Traces\ncan be drawn", 680, 104, 150, 46, colour=4)
    arrows = [
        Arrow(host, memory, "allocates, copies"),
        Arrow(host, kernels, "launches"),
        Arrow(kernels, memory, both_ways=True),
        Arrow(emulator, findings),
        Arrow(emulator, traces),
    ]
    boxes = [host, emulator, memory, kernels, findings, traces]
    return draw_diagram("How your code runs with no GPU", boxes, arrows)


def launch_explorer(program: ProgramRun | None) -> Explorer | Picture:
    """A menu of the launches of whatever program a reader has pasted, or why there is none."""
    if program is None:
        return _nothing_to_draw("The program was not built, or was interrupted before it ended.")
    if not program.checked:
        return _nothing_to_draw("The program ran on a GPU. Only the emulator can keep a trace.")
    if not program.runs:
        return _nothing_to_draw("The program launched no kernel.")
    launches = {f"{number}: {run.kernel}": run for number, run in enumerate(program.runs)}
    traced = [name for name, run in launches.items() if run.trace is not None]
    if not traced:
        return _nothing_to_draw(_how_to_trace([run.kernel for run in program.runs]))

    def draw(launch: str = traced[-1]) -> Picture:
        if launch not in traced:
            raise BadInput(_how_to_trace([launches[launch].kernel]))
        return draw_accesses(launches[launch], columns=16)

    return Explorer(draw, launch=list(launches))


def _nothing_to_draw(reason: str) -> Picture:
    return Picture("There is no launch to draw", note=reason)


def _how_to_trace(kernels: list[str]) -> str:
    # A template's name alone chooses all of its instances, and needs no quotes.
    options = dict.fromkeys(f"--trace {kernel.partition('<')[0]}" for kernel in kernels)
    return (
        f"Only a launch that was traced can be drawn. Add {listed(list(options), 'or')} to the "
        "first line of the program's cell. Then run that cell and this one again."
    )


def has_triton() -> bool:
    """If not, it says how to get it."""
    if objection := EXTRAS["triton"].objection():
        print(f"This part is left out, because {objection}")
    return not objection


def has_pytorch_and_triton() -> bool:
    """If not, it says how to get them. labkit builds its device for PyTorch with g++."""
    if not find_spec("torch"):
        objection = "it needs PyTorch, which is not here. To get it, run: pip install torch"
    elif not tools.has_host_compiler():
        objection = tools.NO_COMPILER.replace("a whole program", "PyTorch's emulated device")
    else:
        os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton 3.9 warns of 3.10
        with redirect_stderr(sys.stdout):  # a notebook would show the build's progress in red
            import_module("torch")
        return has_triton()
    print(f"This part is left out, because {objection}")
    return False


def covers_every_element(blocks_for: Callable[[int], Any]) -> bool:
    expect(callable(blocks_for), "give a function of n, such as lambda n: n // 32.")
    for n in _LENGTHS:
        threads = BLOCK * as_whole_number(blocks_for(n), f"the number of blocks for n = {n}")
        expect(threads >= n, f"for n = {n} it launches only {threads} threads, which is too few.")
        expect(threads - n < BLOCK, f"for n = {n} it launches a block that has nothing to do.")
    return True


def keeps_inside(mask: Callable[[np.ndarray, int], Any]) -> bool:
    expect(callable(mask), "give a function of offsets and n, such as lambda offsets, n: ...")
    offsets = np.arange(5 * BLOCK)
    return all(
        expect_equal(f"for n = {n}, the mask", mask(offsets, n), np.isin(offsets, range(n)))
        for n in _LENGTHS
    )
