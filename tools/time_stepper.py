"""How long the debugger's buttons take on the lessons' kernels: `python -m tools.time_stepper`.

It runs each lesson's code, and keeps a launch of every kernel that the emulator is given.
"""

import contextlib
import io
import statistics
import time
from unittest import mock

import nbformat
from IPython.core.interactiveshell import InteractiveShell

from labkit import emulator
from labkit.core.variables import MACHINE
from labkit.debugger.stepper import Stepper
from labkit.debugger.widget import StepperWidget
from labkit.topics.lessons import lessons

PLACES, PRESSES = (0.1, 0.5, 0.9), ("line ▶", "instruction ▶", "◀ line", "◀ instruction")


def replays_of(lesson):
    """The first launch of each kernel."""
    kept, run = {}, MACHINE.run

    def keeping(stream, launch):
        if launch.job.entry not in kept:
            replay = emulator.replay_of(launch.binary, launch.job, launch.seed, MACHINE.memory)
            kept[launch.job.entry] = replay
        return run(stream, launch)

    shell = InteractiveShell.instance()
    with mock.patch.object(MACHINE, "run", keeping), contextlib.redirect_stdout(io.StringIO()):
        for cell in nbformat.read(lesson, 4).cells:
            if cell.cell_type == "code":
                shell.run_cell(cell.source).raise_error()
    return [each for each in kept.values() if each.is_whole]


def seconds(replay):
    stepper = Stepper(replay, optimised=True)
    length, widget = stepper.go_to(10**9).steps, StepperWidget(stepper)
    for place in PLACES:
        stepper.go_to(int(place * length))
        stepper.select(warp=next((each.warp for each in stepper.warps()), 0))
        for name in PRESSES:
            start = time.perf_counter()
            widget.buttons[name].click()
            yield time.perf_counter() - start


if __name__ == "__main__":
    for lesson in lessons():
        replays = replays_of(lesson)
        if times := [each for replay in replays for each in seconds(replay)]:
            median, slowest = statistics.median(times), max(times)
            print(f"| {lesson.name[:2]} | {len(replays)} | {median:.3f} s | {slowest:.2f} s |")
