"""Counting what a sample of blocks does, for each PTX instruction."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from labkit.emulator import Access, Pieces, Sample, SampleListener, Scattered, Threads
from labkit.hardware import banks
from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.profiling import requests
from labkit.profiling.caches import LINE_BYTES, Cache, bytes_in, halves_of, sectors_of
from labkit.profiling.counts import Counts
from labkit.profiling.machine_code import PtxBlock
from labkit.profiling.requests import GlobalRequests, Lines
from labkit.sass import MachineInstruction, access_widths

_PATTERNS_KEPT = 256
_PAST_L1 = {"cg", "cv", "volatile", "relaxed", "acquire", "bulk"}
_TCGEN05_DEPTHS = {"kind::f16": 16, "kind::tf32": 8, "kind::mxf4": 64, "kind::mxf4nvf4": 64}


class Stream(NamedTuple):
    """The reads of one array, or its writes."""

    base: int
    size: int
    writes: bool


@dataclass
class Traffic:
    """What the estimate needs to know of one instruction, beyond its `Counts`."""

    verb: str = "load"  # of its requests to L2
    l2_lines: float = 0  # a request is for one to four sectors of a line
    # How often a block ran it, had to wait for L2, and brought in what was new to that block.
    runs: int = 0
    runs_past_l1: int = 0
    runs_with_new_data: int = 0
    new_bytes: Counter[Stream] = field(default_factory=Counter)
    atomic_turns: float = 0  # in L2, where a sector serves one thread of each word at a time
    retries: float = 0  # the trips of a loop that stands in for an atomic in shared memory


class Tally(SampleListener):
    def __init__(
        self, sample: Sample, code: Sequence[MachineInstruction], l1_share: float, l2_share: float
    ) -> None:
        """The shares are the bytes of each cache that a block can count on."""
        self._cursor, self._grid = sample.machine.cursor, sample.machine.grid
        self._program, self._steps = sample.machine.program, sample.plan.code
        self.ptx = self._program.instructions
        self.blocks = self._grid.blocks
        self._widths = access_widths(code)
        # ptxas has one thread add for its warp, where it knows that they share the address.
        self._gathered = {
            each.ptx_line for each in code if each.opcode in ("VOTE", "VOTEU", "REDUX")
        }
        self._merges_increments = {each.ptx_line for each in code if "POPC.INC" in each.name}
        self._retried = {each.ptx_line for each in code if each.name.startswith("ATOMS.CAST")}
        self._l1, self._l2 = Cache(self.blocks, l1_share), Cache(self.blocks, l2_share)
        self._costs: dict[Hashable, Any] = {}
        self._pieces_of_step: set[tuple[int, int]] = set()

        warps = self.blocks, self._grid.stride // WARP
        self._runs: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(warps, np.int64))
        self._threads: Counter[int] = Counter()
        self.counts: dict[int, Counts] = defaultdict(Counts)
        self.traffic: dict[int, Traffic] = defaultdict(Traffic)
        self.new_lines: dict[Stream, list[Lines]] = defaultdict(list)  # owned by blocks
        self.turns: list[np.ndarray] = []  # of atomics: rows of a block, a sector and a count
        self.draws_tickets = False
        self._tile_bytes = 0

    def executed(self, pc: int, threads: Threads) -> None:
        slots, warps = divmod(_warps_of(threads), self._grid.stride // WARP)
        self._runs[pc][self._grid.serials[slots], warps] += 1
        self._threads[pc] += threads.count

    def ptx_blocks(self) -> list[PtxBlock]:
        found = []
        for routine in self._program.routines.values():
            for block in routine.dataflow.basic_blocks:
                positions = range(routine.start + block.start, routine.start + block.stop)
                # A wait is announced each time that it is tried, so another instruction is better.
                announced = [pc for pc in positions if pc in self._runs] or [positions[0]]
                pc = next((pc for pc in announced if not self._steps[pc].wait), announced[0])
                runs = self._runs[pc]
                warps, busiest = float(runs.sum()), float(runs.max(axis=1).sum())
                if warps and any(".aligned" in self.ptx[each].name for each in positions):
                    # A GPU brings a warp together for these, even if the emulator ran it in parts.
                    whole = self._threads[pc] / WARP
                    warps, busiest = whole, busiest * whole / warps
                trips = warps / max(int(np.count_nonzero(runs)), 1)
                found.append(PtxBlock(positions, warps, self._threads[pc], busiest, trips))
        return found

    def work_of_blocks(self) -> np.ndarray:
        """Roughly how many PTX instructions the warps of each block ran."""
        starts = sorted(self._runs)
        lengths = np.diff([*starts, len(self.ptx)])
        return np.array([self._runs[pc].sum(axis=1) for pc in starts]).T @ lengths

    def effort(self) -> float:
        """What the emulator spent on it, in instructions of one thread."""
        return WARP * self.work_of_blocks().sum() + self._tile_bytes

    def before_access(self, access: Access) -> None:
        pieces, pc = access.footprint, self._cursor.pc
        if not isinstance(pieces, Pieces):
            self._note_tmem(access, pc)
        elif not isinstance(pieces, Scattered):
            self._note_tile(access, pieces, pc)
        elif pieces.space in ("shared", "global", "local") and (size := self._size(pieces, pc)):
            if pieces.space == "global":
                self._note_global(access, pieces, size, pc)
            elif pieces.space == "shared":
                self._note_shared(access, pieces, size, pc)
            elif ".param" not in self.ptx[pc].name:
                self._note_local(access, pieces, size, pc)

    def _note_local(self, access: Access, pieces: Scattered, size: int, pc: int) -> None:
        """Loads are taken to hit in L1, but stores go on to L2."""
        counts = self.counts[pc]
        lines, sectors = requests.local(pieces.ids, pieces.addresses, size)
        counts.l1_passes += lines
        counts.l1_bytes += sectors * SECTOR_BYTES
        if access.form.verb == "store":
            counts.l2_write_bytes += sectors * SECTOR_BYTES
            self.traffic[pc].verb = "store"
            self.traffic[pc].l2_lines += lines

    def _size(self, pieces: Scattered, pc: int) -> int:
        """That of the machine's access, or 0 if it is part of another one."""
        instruction = self.ptx[pc]
        if not (self._widths and instruction.name.startswith(("ld.", "st.", "wmma."))):
            return pieces.size
        if not (width := self._widths.get(instruction.ptx_line)):
            return 0
        if instruction.name.startswith("wmma."):  # the emulator moves its elements one by one
            piece = self._cursor.step, int(pieces.addresses[0]) // width
            if piece in self._pieces_of_step:
                return 0
            self._pieces_of_step.add(piece)
        return max(width, pieces.size)

    def _cost(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Loops repeat a few patterns at shifted addresses, so each is worked out once."""
        if key not in self._costs:
            if len(self._costs) == _PATTERNS_KEPT:
                self._costs.clear()
            self._costs[key] = compute()
        return self._costs[key]

    def _note_shared(self, access: Access, pieces: Scattered, size: int, pc: int) -> None:
        counts, ids, pairs_up = self.counts[pc], pieces.ids, access.form.is_ordinary_load
        key = pieces.pattern, pieces.extent[0] % max(size, banks.BANK_BYTES), size, pairs_up
        count, conflicts, passes = self._cost(
            key,
            lambda: requests.shared_requests(ids, pieces.addresses // size * size, size, pairs_up),
        )
        if access.form.verb == "atomic":
            counts.atomics += len(ids)
            counts.atomic_collisions += requests.collisions(ids, pieces.addresses)
            if self.ptx[pc].ptx_line in self._retried:
                self.traffic[pc].retries += requests.longest_queues(ids, pieces.addresses)
            if self.ptx[pc].ptx_line not in self._merges_increments | self._gathered:
                passes = requests.longest_queues(
                    ids, pieces.addresses // banks.BANK_BYTES % banks.BANKS
                )
        counts.shared_requests += count
        counts.bank_conflicts += conflicts
        counts.l1_bytes += len(ids) * size
        if not access.operation:  # cp.async's passes are counted as it reads
            counts.l1_passes += passes
            counts.shared_passes += passes

    def _note_global(self, access: Access, pieces: Scattered, size: int, pc: int) -> None:
        counts, verb = self.counts[pc], access.form.verb
        first_line, phase = divmod(pieces.region.base + pieces.extent[0], LINE_BYTES)

        def compute() -> GlobalRequests:
            addresses = (pieces.addresses - pieces.extent[0] + phase) // size * size
            return GlobalRequests.of(pieces.ids, pieces.ids // self._grid.stride, addresses, size)

        cost = self._cost((pieces.pattern, phase, size), compute)
        counts.global_requests += cost.count
        counts.sectors += cost.sectors
        counts.ideal_sectors += cost.ideal_sectors
        counts.l1_passes += cost.passes
        counts.l1_bytes += cost.sectors * SECTOR_BYTES
        own = cost.by_slot
        lines = Lines(self._grid.serials[own.owners], own.numbers + first_line, own.words)
        if verb == "atomic":
            self._note_global_atomic(access, pieces, pc)
        self._pass_through_caches(pc, pieces, verb, lines, cost.lines, cost.sectors)

    def _note_global_atomic(self, access: Access, pieces: Scattered, pc: int) -> None:
        counts, ids = self.counts[pc], pieces.ids
        counts.atomics += len(ids)
        counts.atomic_collisions += requests.collisions(ids, pieces.addresses)
        warps, sectors, turns = requests.turns_by_sector(ids, pieces.addresses)
        if self.ptx[pc].ptx_line in self._gathered:
            turns = np.ones_like(turns)
        self.traffic[pc].atomic_turns += int(turns.sum())
        blocks = self._grid.serials[warps * WARP // self._grid.stride]
        self.turns.append(
            np.column_stack([blocks, sectors + pieces.region.base // SECTOR_BYTES, turns])
        )
        self.draws_tickets |= access.form.draws_ticket

    def _note_tile(self, access: Access, pieces: Pieces, pc: int) -> None:
        """A bulk copy's bytes, or those of an operand that a tensor core reads."""
        counts, size = self.counts[pc], pieces.size * len(pieces.ids)
        self._tile_bytes += size
        if pieces.space == "shared":
            if self.ptx[pc].name.startswith("wgmma"):  # its four warps share one reading of B
                size = pieces.size * len(np.unique(pieces.offsets))
            counts.l1_passes += size / LINE_BYTES
            counts.l1_bytes += size
        elif pieces.space == "global" and self.ptx[pc].name.startswith("cp."):
            counts.tma_bytes += size
            first_line, phase = divmod(pieces.region.base, LINE_BYTES)
            blocks = self._grid.serials[pieces.ids // self._grid.stride]
            own = Lines.of(blocks, pieces.addresses + phase, min(pieces.size, LINE_BYTES))
            lines = Lines(own.owners, own.numbers + first_line, own.words)
            sectors = bytes_in(sectors_of(own.words)) // SECTOR_BYTES
            self._pass_through_caches(pc, pieces, access.form.verb, lines, len(own.words), sectors)

    def _note_tmem(self, access: Access, pc: int) -> None:
        """The shape of a tcgen05.mma is known only as it runs."""
        name = self.ptx[pc].name
        if name.startswith("tcgen05.mma") and access.form.verb == "store":
            modifiers = name.split(".")
            depth = next((_TCGEN05_DEPTHS[m] for m in modifiers if m in _TCGEN05_DEPTHS), 32)
            depth *= 2 if "sp" in modifiers else 1
            self.counts[pc].tensor_operations += 2 * depth * access.values.size

    def _pass_through_caches(
        self, pc: int, pieces: Pieces, verb: str, lines: Lines, count: int, sectors: int
    ) -> None:
        """`count` and `sectors` are for when each warp's lines go to L2 by themselves."""
        counts, traffic, blocks = self.counts[pc], self.traffic[pc], lines.owners
        runs = runs_past_l1 = _how_many(blocks)
        if verb != "load":
            counts.l2_write_bytes += sectors * SECTOR_BYTES
            traffic.verb = verb
        else:
            if _PAST_L1.isdisjoint(self.ptx[pc].name.split(".")):
                wanted = sectors_of(lines.words)
                missing = wanted & ~self._l1.bring(blocks, lines.numbers, wanted)
                count = int(np.count_nonzero(missing))
                sectors = bytes_in(missing) // SECTOR_BYTES
                runs_past_l1 = _how_many(blocks[missing != 0])
            counts.l2_read_bytes += sectors * SECTOR_BYTES
        traffic.l2_lines += count
        traffic.runs += runs
        traffic.runs_past_l1 += runs_past_l1

        # L2 has what a block has read or written. Negative numbers stand for what it has written.
        had = self._l2.bring(blocks, lines.numbers, lines.words)
        if verb != "store":
            self._note_new(
                pc, Stream(pieces.region.base, len(pieces.region.data), False), lines, had
            )
        if verb != "load":
            had = self._l2.bring(blocks, -lines.numbers, lines.words)
            self._note_new(
                pc, Stream(pieces.region.base, len(pieces.region.data), True), lines, had
            )

    def _note_new(self, pc: int, stream: Stream, lines: Lines, had: np.ndarray) -> None:
        if not (is_new := lines.words & ~had != 0).any():
            return
        self.new_lines[stream].append(
            Lines(lines.owners[is_new], lines.numbers[is_new], lines.words[is_new])
        )
        fetched = halves_of(lines.words) & ~halves_of(had)
        self.traffic[pc].new_bytes[stream] += bytes_in(fetched)
        if not stream.writes:
            self.traffic[pc].runs_with_new_data += _how_many(lines.owners[fetched != 0])


def _warps_of(threads: Threads) -> np.ndarray:
    if isinstance(threads.index, slice):
        return np.arange(threads.first // WARP, (threads.index.stop - 1) // WARP + 1)
    return threads.warps  # a warp that is named many times is still counted once


def _how_many(blocks: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(blocks)))
