"""Loads and stores in every state space, and the fences and hints around them."""

import numpy as np

from labkit.emulator.clocks import Agent
from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.isa.move import space_of
from labkit.emulator.literals import DTYPES
from labkit.emulator.memory import Access
from labkit.emulator.ordering import BLOCK_WIDE, GPU_WIDE, WEAK
from labkit.emulator.signals import Semantics
from labkit.emulator.threads import Threads

SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
CACHE_HINTS = (
    *"ca cg cs lu cv wb wt nc".split(),
    *(f"{level}::evict_{when}" for level in ("L1", "L2") for when in ("first", "last", "normal")),
    *"L1::evict_unchanged L1::no_allocate L2::cache_hint L2::64B L2::128B L2::256B".split(),
)


def semantics_of(d: Decoder, otherwise: int = WEAK) -> Semantics:
    """`otherwise` is the strength of an instruction that names no ordering."""
    scope = d.choice(*SCOPES, "gl")
    order = d.choice("volatile", "sc", *ORDERINGS)
    strength = WEAK if not (order or otherwise) else BLOCK_WIDE if scope == "cta" else GPU_WIDE
    both = order in ("acq_rel", "sc")
    return Semantics(strength, both or order == "acquire", both or order == "release")


def _take_common_modifiers(d: Decoder, data: int) -> Semantics:
    d.refuse("async", "bulk")
    if len(d.items(data)) != int(d.choice("v2", "v4", "v8", default="v1")[1:]):
        raise NotImplementedError("vector registers")
    # These go past L1, and code from before the memory model uses them as relaxed accesses.
    past_l1 = d.flag("cg", "cv", "wt")
    d.ignore("weak", *CACHE_HINTS)
    return semantics_of(d, GPU_WIDE if past_l1 else WEAK)


def load_rows(access: Access, dtype: np.dtype, count: int, strength: int = WEAK) -> np.ndarray:
    """`count` neighbouring elements for each of the access's offsets."""
    machine, indices = access.threads.machine, access.indices(dtype)[:, None]
    machine.recorder.count(access, count * dtype.itemsize)
    machine.races.read(access, count * dtype.itemsize, strength)
    return access.region.view(dtype)[indices + np.arange(count) if count > 1 else indices]


def store_rows(access: Access, values: np.ndarray, strength: int = WEAK) -> None:
    access.threads.machine.recorder.count(access, values[0].nbytes)
    write_rows(access, values, strength)


def write_rows(
    access: Access, values: np.ndarray, strength: int = WEAK, ticket: int | Agent = Agent.THREAD
) -> None:
    """A store that the counters do not see."""
    machine, count = access.threads.machine, values.shape[1]
    cells, indices = access.region.view(values.dtype), access.indices(values.dtype)[:, None]
    indices = indices + np.arange(count) if count > 1 else indices
    machine.races.write(access, cells[indices], values, strength, ticket)
    cells[indices] = values
    machine.progress.changed()


@instruction("ld", "ldu")
def load(d: Decoder) -> Execute:
    semantics, space, t = _take_common_modifiers(d, 0), space_of(d), d.type()
    names, dtype, read_address = d.items(0), DTYPES[t], d.address(1, space)
    writers = [d.target(name, t) for name in names]

    def execute(threads: Threads) -> None:
        machine, addresses = threads.machine, read_address(threads)
        size = len(names) * dtype.itemsize
        for access in machine.memory.locate(threads, space, addresses, size, "load"):
            values = load_rows(access, dtype, len(names), semantics.strength)
            machine.recorder.memory(access, "load", names, values)
            for write, column in zip(writers, values.T, strict=True):
                write(access.threads, column)
            if semantics.strength:
                machine.progress.watch(access.threads, access.addresses + access.region.base)
                machine.signals.read(access, semantics)

    def execute_once(threads: Threads) -> None:
        """All threads read the same kernel parameter, so the first does it for them."""
        first = Threads(threads.machine, threads.ids[:1])
        size = len(names) * dtype.itemsize
        (access,) = threads.machine.memory.locate(first, space, read_address(first), size, "load")
        for write, column in zip(writers, load_rows(access, dtype, len(names)).T, strict=True):
            write(threads, column)

    base = d.symbol(d.text(1).strip("[]").partition("+")[0])
    return execute_once if base in d.program.parameter_offsets else execute


@instruction("st")
def store(d: Decoder) -> Execute:
    semantics, space, t = _take_common_modifiers(d, 1), space_of(d), d.type()
    names, read_address = d.items(1), d.address(0, space)
    readers = [d.source(name, t) for name in names]

    def execute(threads: Threads) -> None:
        machine, addresses = threads.machine, read_address(threads)
        values = np.stack([read(threads) for read in readers], axis=1)
        for access in machine.memory.locate(threads, space, addresses, values[0].nbytes, "store"):
            store_rows(access, values[access.rows], semantics.strength)
            machine.recorder.memory(access, "store", names, values[access.rows])
            if semantics.strength:
                machine.signals.wrote(access, semantics, is_atomic=False)

    return execute


@instruction("membar", "fence")
def fence(d: Decoder) -> Execute:
    """Every thread sees each emulated store at once, so a fence matters only to the checks."""
    space = space_of(d)
    d.ignore("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    only_init, is_proxy = d.flag("mbarrier_init"), d.flag("proxy")
    proxy = d.one_of("async", "alias", "async::generic", "tensormap::generic") if is_proxy else ""
    semantics = semantics_of(d, GPU_WIDE)
    if not (semantics.acquires or semantics.releases):
        semantics = Semantics(semantics.strength, acquires=True, releases=True)
    if proxy.startswith("async") and space != "global":
        return lambda threads: threads.machine.races.proxy_fence(threads)
    if proxy or only_init:
        return lambda threads: None
    return lambda threads: threads.machine.signals.fence(threads, semantics)


@instruction("prefetch", "prefetchu", "griddepcontrol")
def hint(d: Decoder) -> Execute:
    """The emulator has no caches, and runs one launch after another."""
    space_of(d)
    d.ignore("L1", "L2", "tensormap", "wait", "launch_dependents", *CACHE_HINTS)
    return lambda threads: None


@instruction("createpolicy")
def cache_policy(d: Decoder) -> Execute:
    d.ignore("fractional", "range", "L2::evict_unchanged", *CACHE_HINTS)
    write = d.target(0, d.type())
    return lambda threads: write(threads, np.zeros(threads.count, np.uint64))
