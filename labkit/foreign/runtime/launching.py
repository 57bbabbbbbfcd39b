"""A launch: refused as the runtime would, or else made a task for the device."""

import math
import mmap
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial

from labkit.core.options import Options
from labkit.device.host import Host
from labkit.device.launches import Launch
from labkit.device.work import Where
from labkit.foreign.runtime.card import STACK_LIMIT
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, refusing, require
from labkit.foreign.runtime.modules import CLUSTER_WIDTH, DYNAMIC_BYTES, Function
from labkit.job import Binary, Job, Value
from labkit.results import Finding

_BUFFER, _BUFFER_SIZE = 1, 2  # the keys in a launch's `extra`
_MOST_SHAPES_KEPT = 64  # for one kernel


def arguments_of(
    context: Context, function: Function, pointers: int, extra: int = 0
) -> list[Value]:
    """From a list of pointers to them, or else from one buffer that `extra` describes."""
    host, spans = context.host, function.parameters
    if not spans:
        return []
    require(bool(pointers) != bool(extra), "the kernel needs arguments, in just one of two forms")
    if pointers:
        return _read_all(host, host.unpack(f"{len(spans)}Q", pointers), map(len, spans))
    given: dict[int, int] = {}
    while key := host.unpack("Q", extra)[0]:
        require(key in (_BUFFER, _BUFFER_SIZE), f"`extra` has the unknown key {key}")
        given[key], extra = host.unpack("Q", extra + 8)[0], extra + 16
    require(given.get(_BUFFER) and given.get(_BUFFER_SIZE), "`extra` needs a buffer and its size")
    (size,), needed = host.unpack("Q", given[_BUFFER_SIZE]), spans[-1].stop
    why = f"`extra` has {size} bytes of arguments, but {function.name} takes {needed}"
    require(size, why)
    require(size <= needed, why, Error.OUT_OF_RESOURCES)
    if size < needed:  # a GPU runs the kernel all the same
        fix = "lay the arguments out as the kernel's parameters are"
        context.observer.report(Finding("fault", "error", why, context.here(), fix))
    packed = bytes(host.read(given[_BUFFER], size)).ljust(needed, b"\0")
    return [packed[span.start : span.stop] for span in spans]


def _read_all(host: Host, starts: Iterable[int], sizes: Iterable[int]) -> list[Value]:
    """A launch's arguments usually lie side by side on the stack, so that one read gets them."""
    places = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    low, high = min(places)[0], max(end for _, end in places)
    if high - low > mmap.PAGESIZE:
        return [bytes(host.read(start, end - start)) for start, end in places]
    data = bytes(host.read(low, high - low))
    return [data[start - low : end - low] for start, end in places]


def launch(
    context: Context, function: Function, asked: Configuration, arguments: list[Value], device: int
) -> Launch:
    why = f"{function.name} was loaded for another device than {device}"
    require(function.module.device in (None, device), why, Error.INVALID_HANDLE)
    entry, key = function.entry, (asked, device, *function.attributes(device))
    if not (checked := function.checked.get(key)):
        if len(function.checked) == _MOST_SHAPES_KEPT:
            function.checked.clear()
        options = _options(context, function, asked, device)
        checked = function.checked[key] = options, entry.job(function.name, options, [], [])
    options, job = checked[0], Job(**vars(checked[1]))
    job.parameters, job.overlap = arguments, asked.overlap
    context.states[device].launched.add(function)
    job.frame_bytes = entry.binary.frame_bytes
    job.stack_limit = context.states[device].limits[STACK_LIMIT]
    return launch_of(context, entry.binary, job, options, context.where)


def launch_of(context: Context, binary: Binary, job: Job, options: Options, where: Where) -> Launch:
    """With the program's settings."""
    settings = context.settings
    job.checking, job.timeout, job.outlasts_races = settings.checking, settings.timeout, True
    job.launched_at = partial(where, f"launches {job.name}")

    def traced_blocks() -> Container[int] | None:
        if not settings.trace:
            return None
        wanted = settings.traced_blocks(len(context.observer.runs), job.name)
        return options.tracing(wanted).traced_blocks

    return Launch(
        context.machine, binary, job, settings.seed, where, traced_blocks, context.seconds_left
    )


def _options(context: Context, function: Function, asked: Configuration, device: int) -> Options:
    entry, card, shared = function.entry, context.card, asked.shared_bytes
    code, resources, attributes = function.code, entry.resources, function.attributes(device)
    with refusing(Error.INVALID_VALUE):
        options = Options.checked(asked.grid, asked.block, shared, backend="emulator")
        options.check_block(code)
    with refusing(Error.OUT_OF_RESOURCES):
        options.check_registers(resources)
    if shared > attributes[DYNAMIC_BYTES]:
        raise Refused(
            Error.INVALID_VALUE,
            f"it asks for {shared} bytes of dynamic shared memory, but {function.name} may have "
            f"{attributes[DYNAMIC_BYTES]}. cudaFuncSetAttribute raises that limit for one device",
        )
    x, y, z = attributes[CLUSTER_WIDTH : CLUSTER_WIDTH + 3]
    cluster = asked.cluster or ((x, y, z) if x else None)
    with refusing(Error.INVALID_CLUSTER_SIZE):
        if cluster and 0 in cluster:
            raise ValueError(f"a cluster of {cluster} has no blocks")
        options = entry.settled(replace(options, cluster=cluster, cooperative=asked.cooperative))
        options.check_fit(code, resources, card.target)
        if math.prod(options.cluster or ()) > (
            most := function.largest_cluster(device, card.target)
        ):
            raise ValueError(f"a cluster of over {most} blocks must be allowed as not portable")
    if options.cooperative:
        with refusing(Error.COOPERATIVE_TOO_LARGE):
            options.check_residency(resources, card.target, card.model, card.multiprocessors)
    return options
