"""A whole program: built, and then run on a GPU or against the stand-in."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit import emulator
from labkit.core.launch import gpu_for
from labkit.foreign.build import linking
from labkit.foreign.build.linked import Linked
from labkit.foreign.build.program import Build
from labkit.foreign.console import Console, PastLimit, Sink
from labkit.foreign.family import Family
from labkit.foreign.observer import Observer, crash_finding
from labkit.foreign.runtime.errors import Stopped
from labkit.foreign.settings import Settings, names_of
from labkit.foreign.toolkit.built import Built
from labkit.hardware.targets import Target
from labkit.results import Finding, ProgramRun
from labkit.results.timeline import Timeline
from labkit.support.processes import supervised
from labkit.support.words import counted

STOPPED = -9  # the status of a program that labkit had to kill


@dataclass(frozen=True)
class Streams:
    stdout: Sink
    stderr: Sink
    say: Callable[[str], object]  # for what labkit has to say
    stdin: Any = subprocess.DEVNULL
    keeps_timeline: bool = True  # to look up its lines takes time


class Program:
    def __init__(self, build: Build | Built) -> None:
        self._build, self.name = build, build.name

    @property
    def arch(self) -> str:
        return self._build.arch

    def run(self, args: Sequence[str], settings: Settings, streams: Streams) -> ProgramRun:
        gpu = gpu_for(self.arch, settings.backend)
        observer, timeline = Observer(streams.say, settings.checking), Timeline()
        observer.timeline = timeline if streams.keeps_timeline else None
        for warnings in self._build.warnings:
            observer.say(warnings)
        if gpu:
            observer.note(f"the program runs on {gpu}, where it is not checked for mistakes")
        with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
            run = self._run_on_gpu if gpu else self._run_on_emulator
            try:
                status = run(Path(scratch), args, settings, streams, observer)
            except Stopped:
                status = STOPPED
            except PastLimit as why:
                status = STOPPED
                observer.report(Finding("limit", "error", f"the program was stopped: {why}"))
        if status < 0 and not any(each.severity == "error" for each in observer.findings):
            observer.report(crash_finding(-status))
        launched = {key for n, run in enumerate(observer.runs) for key in names_of(n, run.kernel)}
        for key in settings.trace.keys() - launched - {None}:
            kernels = ", ".join(dict.fromkeys(run.kernel for run in observer.runs)) or "none"
            launches = counted(len(observer.runs), "launch", "launches")
            observer.note(f"trace names {key!r}, but the program made {launches}, of: {kernels}")
        if ignored := observer.ignored:
            observer.note(f"{counted(len(ignored), 'finding')} ignored")
        device, learnt = gpu or emulator.device(self.arch), (observer.findings, observer.notes)
        return ProgramRun(
            self.name, device, status, observer.runs, *learnt, ignored=ignored, timeline=timeline
        )

    def _run_on_gpu(
        self, scratch: Path, args: Sequence[str], settings: Settings, streams: Streams, _: Observer
    ) -> int:
        assert isinstance(self._build, Build)
        executable = linking.for_gpu(self._build, scratch)
        with _started(str(executable), args, settings, streams) as console:
            return console.wait_for_exit()

    def _run_on_emulator(
        self,
        scratch: Path,
        args: Sequence[str],
        settings: Settings,
        streams: Streams,
        observer: Observer,
    ) -> int:
        from labkit.foreign.runtime import library, session  # these need NVIDIA's packages

        build, stand_in = self._build, library.for_whole_program(scratch)
        # The search path would otherwise find a real driver first.
        variables = {"LD_LIBRARY_PATH": _in_front_of("LD_LIBRARY_PATH", str(scratch))}
        if isinstance(build, Build):
            path = str(linking.with_stand_in(build, stand_in, scratch))
            linked = Linked(Path(path), build.units)
        else:  # the stand-in is loaded first, so that its functions are the ones that get called
            path, linked, first = build.path, build.linked, [*build.sanitizers, stand_in.name]
            if imported := build.imported_functions():
                first.append(linking.lacking_library(imported, scratch).name)
            variables["LD_PRELOAD"] = _in_front_of("LD_PRELOAD", os.pathsep.join(first))
            variables["LD_LIBRARY_PATH"] += os.pathsep + build.nvidias_libraries
        variables["LABKIT_EXECUTABLE"] = linked.executable  # for starter.c
        with (
            session.listening(scratch) as listener,
            _started(path, args, settings, streams, **variables) as console,
        ):
            target = Target.parse(self.arch)
            served = session.Session(self.name, linked, target, console, settings, observer)
            return served.run(listener)


def _in_front_of(variable: str, first: str) -> str:
    return os.pathsep.join(filter(None, [first, os.environ.get(variable)]))


@contextmanager
def _started(
    executable: str, args: Sequence[str], settings: Settings, streams: Streams, **variables: str
) -> Iterator[Console]:
    command = ["stdbuf", "--output=0", executable, *args]
    pipes = {"stdin": streams.stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    family = Family()
    environment = os.environ | variables | family.variables
    # A program that shares the command's input also gets any other files that a shell opened.
    with supervised(
        command, **pipes, env=environment, close_fds=streams.stdin is not None
    ) as process:
        try:
            yield Console(process, family, streams.stdout, streams.stderr, settings.timeout)
        finally:
            family.kill()
