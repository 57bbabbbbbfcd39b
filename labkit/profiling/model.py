"""The estimate of a launch's time.

1. Each unit's work is multiplied by what the probes say that it costs. That gives the time which
   the unit would need if nothing else held it up.
2. One warp's waits are added up, once for each wave of blocks. That is the time for latency.
3. An SM's blocks queue at three places: the memory beyond the SM, L1, and the arithmetic units.
   With many blocks the busiest place sets the time, and with few the times nearly add up.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.profiling.cards import Card, Rates
from labkit.profiling.counts import Counts
from labkit.profiling.latency import COPIES, waits
from labkit.profiling.tally import Traffic
from labkit.profiling.workload import Workload

DRAM, L2, L1, ISSUE = "DRAM", "L2", "L1 and shared memory", "instruction issue"
TENSOR, ATOMICS, LATENCY, STARTS = "tensor cores", "atomics", "latency", "block starts"
_BEYOND_THE_SM = (DRAM, L2, ATOMICS)
_NOT_ARITHMETIC = (*_BEYOND_THE_SM, L1, LATENCY, STARTS)
NO_LINE = -1  # in the place of an instruction's position

# By unit and then by PTX instruction, the seconds that the unit needs.
Costs = dict[str, dict[int, float]]
_OPERAND_BITS = {"tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4, "b1": 1, "f64": 256}


def pipe_unit(pipe: str) -> str:
    return f"{pipe} pipe"


def tensor_speed(name: str) -> float:
    """An MMA's speed, over that of dense 16-bit values. Narrower ones go faster in proportion."""
    modifiers = name.replace("kind::", "").split(".")
    types = [each for each in modifiers if re.fullmatch(r"(mx|b|t)?f\d\w*|[subi]\d+|e\dm\d", each)]
    # tcgen05 names only its operands' type, and wmma names none for f16. The rest begin with D's.
    operand = types[0] if name.startswith("tcgen05") else types[1] if len(types) > 2 else "f16"
    bits = 4 if operand.startswith("mxf4") else _OPERAND_BITS.get(operand, 8)
    is_sparse = any(each.partition("::")[0] == "sp" for each in modifiers)
    return 16 / bits * (2 if is_sparse else 1)


@dataclass(frozen=True)
class Model:
    work: Workload
    card: Card
    rates: Rates

    @property
    def blocks_on_an_sm(self) -> int:
        """At one time."""
        return min(
            self.work.occupancy.blocks, math.ceil(self.work.blocks / self.card.multiprocessors)
        )

    @property
    def warps_on_an_sm(self) -> int:
        return self.blocks_on_an_sm * math.ceil(self.work.threads / WARP)

    def costs(self) -> Costs:
        work, sms = self.work, self.card.multiprocessors
        # In average blocks: all that the busiest SM runs, and the longest chain of them on it.
        on_busiest_sm = max(math.ceil(work.blocks / sms), work.unevenness)
        in_a_chain = max(math.ceil(work.blocks / (sms * self.blocks_on_an_sm)), work.unevenness)

        cycles: Costs = defaultdict(lambda: defaultdict(float))
        for pc, counts in work.counts.items():
            traffic = work.traffic.get(pc, Traffic())
            for unit, amount in self._cycles_of_sm(pc, counts, traffic):
                cycles[unit][pc] += amount * on_busiest_sm / work.blocks
            for unit, amount in self._cycles_of_card(pc, counts, traffic):
                cycles[unit][pc] += amount / sms
        for pc, amount in waits(work, self.rates).items():
            cycles[LATENCY][pc] = amount * in_a_chain
        # An SM holds two of the largest blocks, so each has its place for two of their starts.
        starts = self.rates.start_cycles
        cycles[LATENCY][NO_LINE] = 2 * starts[1024] * in_a_chain
        start = np.interp(work.threads, list(starts), list(starts.values()))
        cycles[STARTS][NO_LINE] = float(start) * math.ceil(work.blocks / sms)
        self._add_hot_spots(cycles[ATOMICS])
        return {
            unit: {pc: amount / self.rates.hertz for pc, amount in by_pc.items()}
            for unit, by_pc in cycles.items()
            if any(by_pc.values())
        }

    @property
    def customers(self) -> int:
        """How many parts of an SM's work can be at different units at once.

        A block's warps start together, and mostly stay in step. Even a lone block overlaps some
        of its work, and with asynchronous copies each warp has loads under way as it computes.
        """
        has_copies = any(each.instruction.opcode in COPIES for each in self.work.code)
        return max(self.warps_on_an_sm if has_copies else self.blocks_on_an_sm, 2)

    def seconds(self, units: Mapping[str, float]) -> float:
        """Mean value analysis: a newcomer finds each queue as it would be with one fewer."""
        memory = max(units.get(unit, 0) for unit in _BEYOND_THE_SM)
        arithmetic = max(units[unit] for unit in units.keys() - _NOT_ARITHMETIC)
        services = np.array([memory, units.get(L1, 0), arithmetic]) / self.customers
        lengths = np.zeros(len(services))
        for present in range(1, self.customers + 1):
            stays = services * (1 + lengths)
            round_trip = units[LATENCY] + stays.sum()
            lengths = present * stays / round_trip
        return self.rates.launch_seconds + max(float(round_trip), units[STARTS])

    def _cycles_of_sm(
        self, pc: int, counts: Counts, traffic: Traffic
    ) -> Iterator[tuple[str, float]]:
        """Summed over all the SMs, as are those of the card."""
        rates = self.rates
        yield ISSUE, counts.instructions * rates.issue_cost
        for pipe, count in counts.pipes.items():
            if pipe in rates.pipe_cost and pipe != "load and store":
                yield pipe_unit(pipe), count * rates.pipe_cost[pipe]
        yield L1, counts.l1_passes * rates.pass_cost
        yield ATOMICS, traffic.retries * self.work.scale * rates.retry_cost
        if counts.tensor_operations:
            name = self.work.ptx[pc].name
            rate = rates.tensor_rate(name.partition(".")[0]) * tensor_speed(name)
            yield TENSOR, counts.tensor_operations / rate

    def _cycles_of_card(
        self, pc: int, counts: Counts, traffic: Traffic
    ) -> Iterator[tuple[str, float]]:
        rates = self.rates
        yield DRAM, self.work.dram_line_bytes.get(pc, 0) / rates.dram_bytes
        if lines := traffic.l2_lines * self.work.scale:
            verb, sectors = traffic.verb, counts.l2_bytes / SECTOR_BYTES
            cycles = max(lines * rates.l2_line_cost[verb], sectors * rates.l2_sector_cost[verb])
            yield ATOMICS if verb == "atomic" else L2, cycles

    def _add_hot_spots(self, cycles: dict[int, float]) -> None:
        """Atomics at neighbouring addresses queue in one part of L2, however idle the rest is."""
        work, rates = self.work, self.rates
        turns = {
            pc: each.atomic_turns for pc, each in work.traffic.items() if each.verb == "atomic"
        }
        has_floats = any(re.search(r"\.b?f\d", work.ptx[pc].name) for pc in turns)
        at_one_sector = rates.float_atomic_turn if has_floats else rates.atomic_turn
        longest = max(work.hottest_sector * at_one_sector, work.hottest_slice * rates.atomic_turn)
        if longest > sum(cycles.values()):
            cycles |= {pc: longest * own / sum(turns.values()) for pc, own in turns.items()}
