"""Loads and stores in every state space, and the fences and hints around them.

ISA: "Data Movement and Conversion Instructions" (ld, ldu, st, prefetch, createpolicy), "Parallel
Synchronization and Communication Instructions" (membar, fence) and "Memory Consistency Model".
"""

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, Step, instruction
from labkit.emulator.isa.lone_access import with_shortcut
from labkit.emulator.isa.move import space_of
from labkit.emulator.isa.operands import read_all, write_all
from labkit.emulator.state.access import Access, Form, Semantics
from labkit.emulator.state.device import SHARED, SHARED_BASE, WINDOW_BITS
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.ordering import BLOCK_WIDE, CLUSTER_WIDE, GPU_WIDE, WEAK
from labkit.emulator.state.threads import Threads

_MOST_CLEARED = 2**24  # bytes
SCOPES = ("cta", "cluster", "gpu", "sys")
REACHES = {"cta": BLOCK_WIDE, "cluster": CLUSTER_WIDE}
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
CACHE_HINTS = (
    *"ca cg cs lu cv wb wt".split(),
    *(f"{level}::evict_{when}" for level in ("L1", "L2") for when in ("first", "last", "normal")),
    *"L1::evict_unchanged L1::no_allocate L2::cache_hint L2::64B L2::128B L2::256B".split(),
)


def semantics_of(d: Decoder, otherwise: int = WEAK) -> Semantics:
    """`otherwise` is the strength of an instruction that names no ordering."""
    scope = d.choice(*SCOPES, "gl")
    order = d.choice("volatile", "sc", *ORDERINGS)
    strength = REACHES.get(scope, GPU_WIDE) if order or otherwise else WEAK
    both = order in ("acq_rel", "sc")
    return Semantics(strength, both or order == "acquire", both or order == "release")


def _take_common_modifiers(d: Decoder) -> Semantics:
    # These go past L1, and code from before the memory model uses them as relaxed accesses.
    past_l1 = d.flag("cg", "cv", "wt")
    d.ignore("v2", "v4", "v8", "weak", "mmio", *CACHE_HINTS)
    return semantics_of(d, GPU_WIDE if past_l1 else WEAK)


def store_rows(
    machine: Machine,
    threads: Threads,
    form: Form,
    space: str,
    addresses: np.ndarray,
    values: np.ndarray,
    operation: Operation | None = None,
) -> None:
    """Each thread stores its row of `values` at its address."""
    size = values.shape[1] * values.itemsize
    for some, pieces in machine.memory.locate(threads, space, addresses, size, "store"):
        rows = values if some is threads else values[pieces.rows]
        machine.perform(Access(form, some, pieces, rows, operation))


@instruction("ld", "ldu")
def load(d: Decoder) -> Execute | Step:
    is_noncoherent = d.flag("nc")
    semantics, space, t = _take_common_modifiers(d), space_of(d), d.type()
    names, read_address = d.items(0), d.address(1, space)
    form = Form("load", DTYPES[t], names, semantics, d.name == "ld", is_noncoherent)
    writers, size = [d.target(name, t) for name in names], len(names) * form.dtype.itemsize

    def execute(machine: Machine, threads: Threads) -> None:
        addresses = read_address(machine, threads)
        for some, pieces in machine.memory.locate(threads, space, addresses, size, "load"):
            write_all(machine, some, writers, machine.perform(Access(form, some, pieces)))
            if semantics.strength:
                machine.activity.watch(some, pieces.addresses + pieces.region.base)

    def read_parameter(machine: Machine, threads: Threads) -> None:
        """All threads read the same bytes, which no check watches since they never change."""
        addresses, parameters = read_address(machine, threads), machine.memory.parameters
        offset = addresses.item(0) - parameters.base
        if offset % size or not 0 <= offset <= len(parameters.data) - size:
            machine.memory.locate_all(threads[:1], space, addresses[:1], size, "load")  # it fails
        values = parameters.data[offset : offset + size].view(form.dtype)
        write_all(machine, threads, writers, values[None])

    start = d.symbol(d.text(1).strip("[]").partition("+")[0])
    is_parameter = start in d.program.parameter_offsets and space in ("param", "")
    return read_parameter if is_parameter else with_shortcut(d, execute, form, 0)


@instruction("st")
def store(d: Decoder) -> Execute | Step:
    semantics, space, t = _take_common_modifiers(d), space_of(d), d.type()
    names, read_address = d.items(1), d.address(0, space)
    if "_" in names:
        return _store_some(d, space, t, semantics)
    form, readers = Form("store", DTYPES[t], names, semantics), [d.source(x, t) for x in names]

    def execute(machine: Machine, threads: Threads) -> None:
        addresses, values = read_address(machine, threads), read_all(machine, threads, readers)
        store_rows(machine, threads, form, space, addresses, values)

    return with_shortcut(d, execute, form, 1)


def _store_some(d: Decoder, space: str, t: str, semantics: Semantics) -> Execute:
    """A vector in which `_` marks the elements that are to stay as they are."""
    read_address = d.address(0, space)
    elements = [
        (n * DTYPES[t].itemsize, Form("store", DTYPES[t], [name], semantics), d.source(name, t))
        for n, name in enumerate(d.items(1))
        if name != "_"
    ]

    def execute(machine: Machine, threads: Threads) -> None:
        for offset, form, read in elements:
            addresses = read_address(machine, threads) + offset
            store_rows(machine, threads, form, space, addresses, read_all(machine, threads, [read]))

    return execute


@instruction("st.bulk")
def clear(d: Decoder) -> Execute:
    """`[address], size, 0` fills shared memory with zeros."""
    d.ignore("weak")
    space = space_of(d)
    read_address, read_size = d.address(0, space), d.source(1, "u64")
    form = Form("store", DTYPES["u64"])

    def execute(machine: Machine, thread: Threads) -> None:
        address, size = read_address(machine, thread).item(0), read_size(machine, thread).item(0)
        if size % 8 or size > _MOST_CLEARED:
            message = f"st.bulk takes a multiple of 8 bytes up to {_MOST_CLEARED}, not {size}"
            machine.report.fail("misaligned", message, thread)
        if not space and address >> WINDOW_BITS != SHARED:
            message = f"st.bulk needs shared memory, not {machine.memory.describe_byte(address)}"
            machine.report.fail("out-of-bounds", message, thread)
        _, start = machine.memory.ranks.split_one(thread, "shared", address % 2**32)
        if size:
            words = SHARED_BASE + start + np.arange(0, size, 8)
            tile = machine.memory.locate_tile(thread, words, 8, "store")
            machine.perform(Access(form, thread, tile, np.zeros((len(words), 1), np.uint64)))

    return each_thread(execute)


@instruction("membar", "fence")
def fence(d: Decoder) -> Execute:
    """Every thread sees each emulated store at once, so a fence matters only to the checks."""
    space = space_of(d)
    is_restricted = d.flag("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    only_init, is_proxy = d.flag("mbarrier_init"), d.flag("proxy")
    proxy = d.one_of("async", "alias", "async::generic", "tensormap::generic") if is_proxy else ""
    semantics = semantics_of(d, GPU_WIDE)
    if not (semantics.acquires or semantics.releases):
        semantics = Semantics(semantics.strength, acquires=True, releases=True)
    if proxy.startswith("async"):
        return _async_proxy_fence("shared" if is_restricted else space)
    if proxy.startswith("tensormap"):
        return _tensor_map_fence(d)
    if only_init:
        return lambda machine, threads: machine.listeners.inits_fenced(threads)
    if proxy:
        return lambda machine, threads: None
    return lambda machine, threads: machine.flags.fence(threads, semantics)


def _async_proxy_fence(space: str) -> Execute:
    """With no state space named, it covers both."""

    def execute(machine: Machine, threads: Threads) -> None:
        if space != "global":
            machine.listeners.proxy_fenced(threads)
        if space in ("global", ""):
            machine.listeners.global_proxy_fenced(threads)

    return execute


def _tensor_map_fence(d: Decoder) -> Execute:
    """Only the acquire names a map."""
    if not d.operands:
        return lambda machine, threads: machine.listeners.tensor_maps_released(threads)
    read_address = d.address(0)

    def acquire(machine: Machine, threads: Threads) -> None:
        machine.listeners.tensor_maps_acquired(threads, read_address(machine, threads))

    return acquire


@instruction("prefetch", "prefetchu", "applypriority", "discard", "pmevent")
def hint(d: Decoder) -> Execute:
    """The emulator has no caches or profiler."""
    space_of(d)
    d.ignore("L1", "L2", "tensormap", "mask", *CACHE_HINTS)
    return lambda machine, threads: None


@instruction("createpolicy")
def cache_policy(d: Decoder) -> Execute:
    d.ignore("fractional", "range", "cvt", "global", "L2", "L2::evict_unchanged", *CACHE_HINTS)
    write = d.target(0, d.type())
    return lambda machine, threads: write(machine, threads, np.zeros(threads.count, np.uint64))
