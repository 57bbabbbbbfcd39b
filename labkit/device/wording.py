"""The words for a race between two pieces of work, and for the wait that would order them."""

from dataclasses import dataclass

from labkit.device.history import Race, Remedy, Side
from labkit.device.work import Work
from labkit.results import Finding, Site
from labkit.results.findings import Severity
from labkit.results.timeline import HOST


@dataclass(frozen=True)
class Advice:
    """In the terms of one front end. `first` was submitted before `second`."""

    streams: str = (
        "record an event on {first_lane} after {first}, and call cudaStreamWaitEvent with it on "
        "{second_lane} before {second}"
    )
    host: str = "wait for {first_lane} before {second}, as cudaStreamSynchronize does"
    graph: str = (
        "add an edge from the one node to the other. In a capture, record an event after {first}, "
        "and have the other stream wait for it before {second}"
    )
    peer_access: str = (
        "choose the right device with cudaSetDevice, copy the data across, or call "
        "cudaDeviceEnablePeerAccess"
    )
    host_pointer: str = (
        "copy the data to memory from cudaMalloc, or allocate it with cudaMallocManaged"
    )


def finding_for(race: Race, advice: Advice) -> Finding:
    first, second = sorted(race.sides, key=lambda side: side.work.serial)
    memory, them = f"bytes {race.bytes[0]} to {race.bytes[-1]}", "them"
    if len(race.bytes) == 1:
        memory, them = f"byte {race.bytes[0]}", "it"
    message = (
        f"{_subject(first.work)} {_verb(first)} {memory} of {second.touches.name}, and "
        f"{_subject(second.work)} {_verb(second)} {them}, but nothing orders the two"
    )
    if race.stores_same_values:
        message += ". In this run, both wrote the same values"
    if race.remedy is Remedy.DEPENDENCY_WAIT:
        message += f". {second.work.task.name} is a dependent launch, and has not yet waited"
    if first.work.task.caveat:
        message += f". {first.work.task.caveat}"
    later_copy = first.work.task.outlasted_by
    is_outlasted = later_copy and later_copy.is_known_to(second.work.clock)
    if is_outlasted:
        message += ". Here it will have arrived in practice, as a later and no smaller copy has"
    empty_wait = second.work.empty_wait("waits for an event that had not been recorded")
    sites = (*_sites(second, them), *_sites(first, them), *empty_wait)
    severity: Severity = "warning" if race.stores_same_values or is_outlasted else "error"
    fix, pieces = (
        _fix(race, first.work, second.work, advice),
        (first.work.serial, second.work.serial),
    )
    return Finding("race", severity, message, sites, fix, pieces=pieces)


def _lane(work: Work) -> str:
    return work.lane.name if work.lane else HOST


def _subject(work: Work) -> str:
    return f"{work.task.name} on {work.lane.name}" if work.lane else work.task.name


def _verb(side: Side) -> str:
    return side.work.task.effect if side.writes else "reads"


def _sites(side: Side, them: str) -> tuple[Site, ...]:
    """A kernel's own line, if it is a launch, and then the line that submitted it."""
    work, touches, note = side.work, side.touches, f"{_verb(side)} {them}"
    if not touches.site_of:
        return work.task.where(f"{note}, on {work.lane.name}" if work.lane else note)
    in_kernel = touches.site_of(int(touches.instructions[side.run]), note)
    return (in_kernel, *work.task.where(f"launches {_subject(work)}"))


def _fix(race: Race, first: Work, second: Work, advice: Advice) -> str:
    if race.remedy is Remedy.FENCE:
        writer = race.sides[0].work.task.name
        return f"in {writer}, put __threadfence_system() between that store and raising the flag"
    if race.remedy is Remedy.DEPENDENCY_WAIT:
        return (
            "have each thread pass griddepcontrol.wait, which is cudaGridDependencySynchronize(), "
            "before it makes this access"
        )
    template = advice.streams if second.lane else advice.host
    if first.graph_launch and first.graph_launch is second.graph_launch:
        template = advice.graph
    return template.format(
        first=first.task.name,
        second=second.task.name if second.lane else "this line",
        first_lane=_lane(first.graph_launch or first),
        second_lane=_lane(second.graph_launch or second),
    )
