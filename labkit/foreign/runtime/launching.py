"""A launch: refused as the runtime would, or else made a task for the device."""

import math
from collections.abc import Container
from dataclasses import replace
from functools import partial

from labkit.core.options import Options
from labkit.device.launches import Launch
from labkit.device.work import Where
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, refusing
from labkit.foreign.runtime.modules import Function
from labkit.job import Binary, Job, Value


def launch(context: Context, function: Function, asked: Configuration, arguments: int) -> Launch:
    """Check it and take its arguments now. `arguments` is the address of a list of pointers."""
    entry, options = function.entry, _options(context, function, asked)
    variables = entry.binary.syntax.kernels[entry.symbol].parameters
    places = context.host.unpack(f"{len(variables)}Q", arguments)
    parameters: list[Value] = [
        bytes(context.host.read(place, each.size))
        for place, each in zip(places, variables, strict=True)
    ]
    job = entry.job(function.name, options, [], parameters)
    job.overlap = asked.overlap
    return launch_of(context, entry.binary, job, options, context.where)


def launch_of(context: Context, binary: Binary, job: Job, options: Options, where: Where) -> Launch:
    """With the program's settings."""
    settings = context.settings
    job.checking, job.timeout, job.outlasts_races = settings.checking, settings.timeout, True
    job.launched_at = partial(where, f"launches {job.name}")

    def traced_blocks() -> Container[int] | None:
        wanted = settings.traced_blocks(len(context.observer.runs), job.name)
        return options.tracing(wanted).traced_blocks

    return Launch(
        context.machine, binary, job, settings.seed, where, traced_blocks, context.seconds_left
    )


def _options(context: Context, function: Function, asked: Configuration) -> Options:
    entry, card, shared = function.entry, context.card, asked.shared_bytes
    code, resources = entry.binary.syntax.kernels[entry.symbol], entry.resources
    with refusing(Error.INVALID_VALUE):
        options = Options.checked(asked.grid, asked.block, shared, backend="emulator")
        options.check_block(code)
    with refusing(Error.OUT_OF_RESOURCES):
        options.check_registers(resources)
    if shared > function.most_dynamic_bytes:
        raise Refused(
            Error.INVALID_VALUE,
            f"it asks for {shared} bytes of dynamic shared memory, but {function.name} may have "
            f"{function.most_dynamic_bytes}. cudaFuncSetAttribute raises that limit",
        )
    x, y, z = function.cluster
    cluster = asked.cluster or ((x, y, z) if x else None)
    with refusing(Error.INVALID_CLUSTER_SIZE):
        if cluster and 0 in cluster:
            raise ValueError(f"a cluster of {cluster} has no blocks")
        options = entry.settled(replace(options, cluster=cluster, cooperative=asked.cooperative))
        options.check_fit(code, resources, card.target)
        if math.prod(options.cluster or ()) > (most := function.largest_cluster(card.target)):
            raise ValueError(f"a cluster of over {most} blocks must be allowed as not portable")
    if options.cooperative:
        with refusing(Error.COOPERATIVE_TOO_LARGE):
            options.check_residency(resources, card.target, card.model, card.multiprocessors)
    return options
