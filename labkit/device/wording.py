"""The words for a race between two pieces of work, and for the wait that would order them."""

from dataclasses import dataclass

from labkit.device.history import Race, Side
from labkit.device.work import Work
from labkit.results import Finding, Site
from labkit.results.findings import Severity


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
    memory = f"bytes {race.bytes[0]} to {race.bytes[-1]} of {second.touches.name}"
    message = (
        f"{_subject(first.work)} {_verb(first)} {memory}, and {_subject(second.work)} "
        f"{_verb(second)} them, but nothing orders the two"
    )
    if race.stores_same_values:
        message += ". In this run, both wrote the same values"
    if first.work.task.caveat:
        message += f". {first.work.task.caveat}"
    empty_wait = second.work.empty_wait("waits for an event that had not been recorded")
    sites = (*_sites(second), *_sites(first), *empty_wait)
    severity: Severity = "warning" if race.stores_same_values else "error"
    return Finding("race", severity, message, sites, _fix(first.work, second.work, advice))


def _lane(work: Work) -> str:
    return work.lane.name if work.lane else "the host"


def _subject(work: Work) -> str:
    return f"{work.task.name} on {_lane(work)}"


def _verb(side: Side) -> str:
    return side.work.task.effect if side.writes else "reads"


def _sites(side: Side) -> tuple[Site, ...]:
    """A kernel's own line, if it is a launch, and then the line that submitted it."""
    work, touches = side.work, side.touches
    if not touches.site_of:
        return work.task.where(f"{_verb(side)} them, on {_lane(work)}")
    in_kernel = touches.site_of(int(touches.instructions[side.run]), f"{_verb(side)} them")
    return (in_kernel, *work.task.where(f"launches {_subject(work)}"))


def _fix(first: Work, second: Work, advice: Advice) -> str:
    template = advice.streams if second.lane else advice.host
    if first.graph_launch and first.graph_launch is second.graph_launch:
        template = advice.graph
    return template.format(
        first=first.task.name,
        second=second.task.name,
        first_lane=_lane(first.graph_launch or first),
        second_lane=_lane(second.graph_launch or second),
    )
