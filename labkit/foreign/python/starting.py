"""The three ways in: `labkit.emulate()`, a process of `labkit exec`, and `pytest --labkit`."""

import atexit
import ctypes
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from labkit import gpu
from labkit.foreign.python import children
from labkit.foreign.python.choices import Choices
from labkit.foreign.python.reporting import say
from labkit.foreign.settings import Traced
from labkit.results import KernelError
from labkit.results.ignoring import Ignore, rules_from

if TYPE_CHECKING:  # it needs NVIDIA's packages, which `import labkit` does not
    from labkit.foreign.python.emulation import Emulation


class TooLate(RuntimeError):
    def _render_traceback_(self) -> list[str]:
        """For IPython, which would show labkit's own frames."""
        return [f"RuntimeError: {self}"]


@dataclass
class Started:
    emulation: "Emulation"
    log: children.Log  # in which child processes put their errors
    defaults: Choices  # for `emulate`: those of the command line, if there was one

    def choose(self, choices: Choices, trace: Traced = False) -> None:
        self.emulation.choose(choices, trace)
        os.environ.update(children.variables_for(choices, self.log))


started: Started | None = None


def emulate(
    arch: str | None = None,
    devices: int | None = None,
    *,
    trace: Traced = False,
    seed: int | None = None,
    timeout: float | None = None,
    keep_going: bool | None = None,
    ignore: Ignore = None,
    schedules: int | None = None,
    each_config: bool | None = None,
) -> "Emulation":
    """From here on, "cuda" is the emulator in PyTorch, Triton and the rest. See docs/python.md.

    A later call sets the options anew, but cannot change `arch` or `devices`.
    """
    options: dict[str, Any] = {
        "arch": arch,
        "devices": devices,
        "seed": seed,
        "timeout": timeout,
        "keep_going": keep_going,
        "ignore": None if ignore is None else [str(rule) for rule in rules_from(ignore)],
        "schedules": schedules,
        "each_config": each_config,
    }
    given = {name: value for name, value in options.items() if value is not None}
    choices = replace(started.defaults if started else Choices(), **given)
    choices.settings(trace)  # which refuses a bad one before anything has changed
    remedy = "restart the notebook's kernel, or Python, and call labkit.emulate() first"
    present = started or start(Choices(choices.arch, choices.devices), remedy)
    refuse_other_devices(choices, remedy)
    present.choose(choices, trace)
    return present.emulation


def start(choices: Choices, remedy: str, log: children.Log | None = None) -> Started:
    """It is given a `log` in a child process. `remedy` says what to do if it is too late."""
    from labkit.foreign.python import libraries
    from labkit.foreign.python.emulation import Emulation

    global started
    if library := libraries.imported_too_early():
        raise TooLate(f"{library} was imported before labkit could take it over, so {remedy}")
    emulation = Emulation(choices)
    if log:
        emulation.observer.become_child(log)
    else:
        emulation.observer.raises_errors = True
    started = Started(emulation, log or new_log(), choices)
    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_finish, started)
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        # What a cell's kernels printed belongs under that cell, even if it never waits for them.
        shell.events.register("post_run_cell", lambda _: emulation.context.take_output())
    gpu.set_aside('"cuda" is the emulator in this process')
    libraries.take_over(emulation)
    return started


def start_as_child() -> None:
    choices, log = children.inherited()
    start(choices, "remove that import from Python's start-up files", log)
    sys.excepthook = partial(_show_briefly, sys.excepthook)


def refuse_other_devices(choices: Choices, remedy: str) -> None:
    assert started
    own = started.emulation.choices
    if (own.arch, own.devices) != (choices.arch, choices.devices):
        raise TooLate(
            f"this process already emulates arch={own.arch!r} with devices={own.devices}, which "
            f"libraries remember, so {remedy}"
        )


def new_log() -> children.Log:
    folder, owner = tempfile.mkdtemp(prefix="labkit-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return children.Log(folder)


def _after_fork() -> None:
    assert started
    started.emulation.observer.become_child(started.log)


def _finish(present: Started) -> None:
    """Work that the program never waited for is checked too."""
    observer = present.emulation.observer
    try:
        present.emulation.wait_for_all()
    except KernelError as error:
        if observer.raises_errors:  # otherwise its findings have been said
            say(str(error))
            _fail_at_exit()
    # A child leaves its log to the process that made it.
    if not observer.log and (errors := present.log.take_errors()):
        say(f"labkit: an error in a child process: {errors[0]['summary']}")
        _fail_at_exit()


def _fail_at_exit() -> None:
    """Python has chosen its status by now, so C is to call `_exit(1)` once Python has tidied up."""
    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc._exit, ctypes.c_void_p(1), None)


def _show_briefly(
    usual: Any, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """In a script, the findings have been said already, with the lines that led to them."""
    assert started
    if isinstance(error, KernelError) and error is started.emulation.observer.latest_error:
        say(f"labkit: the program stops here, because {error.run.kernel} could not finish")
    else:
        usual(kind, error, traceback)
