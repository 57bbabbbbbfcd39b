"""The emulator: PTX executed with NumPy, many threads at a time. See docs/architecture.md."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from labkit.emulator.debug.look import TMEM, Frame, Look, MBarrierState, Place
from labkit.emulator.debug.replay import MOST_BYTES as MOST_REPLAYED_BYTES
from labkit.emulator.debug.replay import Replay
from labkit.emulator.debug.walk import Moment, Walk
from labkit.emulator.execution import Execution, Pause
from labkit.emulator.isa import families  # noqa: F401  (importing it registers the instructions)
from labkit.emulator.isa.decode import Code
from labkit.emulator.records.trace import trace_of
from labkit.emulator.sampling import Sample, SampleListener
from labkit.emulator.schedule.deadline import deadline_for
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.schedule.tapes import Tape
from labkit.emulator.schedule.touched import site_finder
from labkit.emulator.schedule.trials import FILLS, LONGEST_PADDING, investigate
from labkit.emulator.state.access import Access
from labkit.emulator.state.device import (
    AFTER_LAST_USE,
    FIRST_ALLOCATION,
    WINDOW_BITS,
    DeviceMemory,
    Statics,
)
from labkit.emulator.state.footprints import Pieces, Scattered
from labkit.emulator.state.grid import blocks_in_clusters_of
from labkit.emulator.state.program import Program
from labkit.emulator.state.region import NEVER_WRITTEN, WORD, Region, still_marked, unwritten
from labkit.emulator.state.snapshot import Pages
from labkit.emulator.state.source_names import SourceNames
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.touches import (
    SIGNAL,
    STRONG,
    SYSTEM,
    UNCHANGED,
    WRITES,
    Touches,
    stored_bytes,
)
from labkit.job import Binary, Job
from labkit.results import CompileError, Device, Finding, Run, Trace

__all__ = [
    "AFTER_LAST_USE",
    "FIRST_ALLOCATION",
    "LONGEST_PADDING",
    "MOST_REPLAYED_BYTES",
    "NEVER_WRITTEN",
    "SIGNAL",
    "STRONG",
    "SYSTEM",
    "TMEM",
    "UNCHANGED",
    "WINDOW_BITS",
    "WORD",
    "WRITES",
    "Access",
    "DeviceMemory",
    "Execution",
    "Frame",
    "Look",
    "MBarrierState",
    "Moment",
    "Pages",
    "Pause",
    "Pieces",
    "Place",
    "Plan",
    "Region",
    "Replay",
    "Sample",
    "SampleListener",
    "Scattered",
    "Tape",
    "Threads",
    "Touches",
    "Walk",
    "site_finder",
    "still_marked",
    "stored_bytes",
    "unwritten",
]

_Kernels = WeakKeyDictionary[Binary, dict[str, Code]]
_decoded: WeakKeyDictionary[DeviceMemory, _Kernels] = WeakKeyDictionary()


def device(arch: str) -> Device:
    return Device("CPU emulator", arch, emulated=True)


def variable(binary: Binary, symbol: str, memory: DeviceMemory) -> Region:
    """A `__device__` or `__constant__` variable, whose `data` can be read or written in place."""
    return _statics(binary, memory).regions[symbol]


def plan(binary: Binary, job: Job, seed: int, memory: DeviceMemory) -> Plan:
    """All that an `Execution` needs."""
    code = _code(binary, job.entry, memory)
    unoptimised = binary.unoptimised if job.entry in binary.may_use_unset else None
    twin = plan(unoptimised, job, seed, memory) if unoptimised else None
    return Plan(memory, binary, code, job, seed, twin)


def gaps(binary: Binary) -> list[str]:
    """The instructions that it lacks, in all the kernels."""
    found, memory = [], DeviceMemory()
    for code in (_code(binary, entry, memory) for entry in binary.syntax.kernels):
        for pc, instruction in enumerate(code.program.instructions):
            if gap := code[pc].gap:
                found.append("{}:{}: {}".format(*binary.locate(instruction)[0], gap))
    return list(dict.fromkeys(found))


def replay_of(binary: Binary, job: Job, seed: int, memory: DeviceMemory) -> Replay:
    """For a launch that is not to be run on the caller's arrays at all."""
    with Launch(plan(binary, job, seed, memory)) as launch:
        replay = Replay(launch)
    replay.keep()
    return replay


def names_in(replay: Replay) -> SourceNames:
    plan = replay.original
    return SourceNames(plan.binary, plan.code.program, plan.job)


def findings_of(replay: Replay, seed: int | None, debug_build: bool) -> list[Finding]:
    """All that the launch finds, if it goes on past races."""
    return _findings_of(replay.plan(seed, debug_build))


def job_of(replay: Replay) -> Job:
    return replay.original.job


def has_debug_build(replay: Replay) -> bool:
    return replay.debug_plan is not None


def error_in_debug_build(replay: Replay, error: Finding) -> Finding | None:
    """That build runs other instructions, so the same mistake comes at another step."""
    if replay.debug_plan is replay.original or error.kind == "limit":
        return error  # a time-out has no place of its own to look for
    found = _first_errors_of_debug_build(replay, error.seed)
    # Inlined, a header's function counts as the line that calls it. Here it has its own lines.
    main_file = next(iter(replay.original.binary.sources), None)
    in_headers = [each for each in found if any(site.file != main_file for site in each.sites)]
    same = [each for each in found if each.is_same_mistake(error)]
    return next((each for each in (*same, *in_headers) if each.kind == error.kind), None)


def _first_errors_of_debug_build(replay: Replay, seed: int | None) -> list[Finding]:
    """With those that would be errors once their results reached a program's host code."""
    plan = replay.plan(seed, debug_build=True)
    checking = replace(plan.job.checking, keep_going=False)
    job = replace(plan.job, outlasts_races=False, checking=checking)
    found = _findings_of(replace(plan, job=job))
    found += [doubt() for doubt in replay.doubts_added_to(plan.memory)]
    return [each for each in found if each.severity == "error"]


def _findings_of(plan: Plan) -> list[Finding]:
    with Launch(plan) as launch, deadline_for(plan.job, plan.job.timeout) as deadline:
        launch.run(deadline=deadline)
        deadline.plan_trials(len(FILLS))
        investigate(launch, deadline)
        return launch.machine.report.findings


def trace_again(run: Run, blocks: Sequence[int], seed: int | None) -> Trace:
    """Of those blocks' clusters, from running a kept launch once more on copies of its memory."""
    assert isinstance(run.replay, Replay)
    job = run.replay.original.job
    again = replace(run.replay.plan(seed), job=job)  # so that it ends where it did before
    with Launch(again, blocks_in_clusters_of(blocks, job)) as launch:
        # Tracing is slower, so a time-out is repeated by its step, and not by the clock.
        if run.ended_early and (last := run.findings[-1]).kind == "limit" and last.step:
            launch.machine.report.last_step = last.step
        launch.run()
        assert launch.log
        return trace_of(launch.log, launch.machine)


def _code(binary: Binary, entry: str, memory: DeviceMemory) -> Code:
    """Decoded instructions hold the addresses of variables, so each memory has its own."""
    kernels = _decoded.setdefault(memory, WeakKeyDictionary()).setdefault(binary, {})
    module = binary.syntax
    if entry not in kernels:
        statics = _statics(binary, memory)
        kernels[entry] = Code(Program(module, module.kernels[entry], statics, binary.fuses))
    return kernels[entry]


def _statics(binary: Binary, memory: DeviceMemory) -> Statics:
    try:
        return memory.load(binary)
    except NotImplementedError as gap:
        raise CompileError(f"the emulator does not support {gap}") from None
