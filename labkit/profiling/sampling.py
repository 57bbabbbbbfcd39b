"""Which blocks of a grid to run, so that they can stand for all of it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labkit import emulator
from labkit.emulator import Plan, Sample
from labkit.profiling.tally import Tally
from labkit.results import KernelError, Run

# A second or two of emulation. It is a count, so that the same launch gets the same sample.
THREAD_INSTRUCTIONS = 2**26
MOST_THREADS = 2**16
_ALIGNMENT = 16  # so many blocks can share a sector, and the neighbours should then be among them


@dataclass(frozen=True)
class Sampled:
    spread: Tally  # blocks from all over the grid
    neighbours: Tally  # blocks that are next to each other, to see what they share
    weights: Sequence[int]  # how many of the grid's blocks each neighbour stands for
    blocks_run: int
    ends: Tally | None = None  # the grid's first block and its last


def sampled(plan: Plan, new_tally: Callable[[Sample], Tally], blocks: int | None) -> Sampled:
    """`blocks` is how many the reader wants to run, if that is not left to the budget."""
    job = plan.job
    sides = job.cluster or (1, 1, 1)
    shape = [size // side for size, side in zip(job.blocks, sides, strict=True)]
    total, each = math.prod(shape), math.prod(sides)

    def run(clusters: Sequence[int]) -> Tally:
        sample = Sample(plan, clusters)
        tally = new_tally(sample)
        if errors := sample.run_for(tally):
            device = emulator.device(plan.binary.arch)
            raise KernelError(Run(job.name, device, findings=errors, ended_early=True))
        return tally

    def first(count: int) -> Sampled:
        tally = run(range(count))
        return Sampled(tally, tally, [], tally.blocks)

    def ends() -> Tally | None:
        """Bad addresses and unusual work are most often there. These stand for no other blocks."""
        try:
            return run([0, total - 1])
        except KernelError as error:
            if error.findings[-1].kind != "deadlock":  # they may wait for all the rest
                raise
            return None

    wanted = None if blocks is None else math.ceil(blocks / each)
    patch, weights = _patch(shape)
    needs_all = job.cooperative or plan.code.program.steals_work
    if needs_all or total <= max(len(patch), wanted or 0):
        return first(total)
    try:
        neighbours = run(patch)
        work = neighbours.work_of_blocks().sum()
        if neighbours.draws_tickets and run(patch[:1]).work_of_blocks().sum() > 0.75 * work:
            return first(total)  # the blocks take work from a queue, so a few would do all of it
        affordable = int(THREAD_INSTRUCTIONS * len(patch) / neighbours.effort())
        count = wanted or min(affordable, MOST_THREADS // (each * math.prod(job.block)))
        if count >= total:
            return first(total)
        spread = _spread(total, count) if wanted or count >= 2 * len(patch) else []
        return Sampled(
            run(spread) if spread else neighbours,
            neighbours,
            weights=np.repeat(weights, each).tolist(),
            blocks_run=each * len({0, total - 1, *patch, *spread}),
            ends=ends(),
        )
    except KernelError as error:
        if error.findings[-1].kind != "deadlock":
            raise
    # The blocks wait for others. Usually those are earlier ones, as in a scan.
    try:
        return first(min(total, wanted or math.ceil(MOST_THREADS / (each * math.prod(job.block)))))
    except KernelError:
        return first(total)


def _patch(shape: Sequence[int]) -> tuple[list[int], list[int]]:
    """A cluster near the middle of the grid and its next neighbours, with their weights.

    Each stands for all those that have the same earlier neighbours. So the first stands for the
    grid's corner, the next for the rest of that edge, and the last for all that are inside.
    """
    corner = [(size - 1) // 2 for size in shape]
    corner[0] -= corner[0] % _ALIGNMENT if shape[0] >= 4 * _ALIGNMENT else 0
    steps = list(itertools.product(*(range(min(size, 2)) for size in reversed(shape))))
    places = np.array(steps) + corner[::-1]
    weights = np.where(steps, np.array(shape[::-1]) - 1, 1).prod(axis=1)
    return np.ravel_multi_index(tuple(places.T), shape[::-1]).tolist(), weights.tolist()


def _spread(total: int, count: int) -> list[int]:
    """One from each of `count` equal stretches, at random so as not to fall in with a pattern."""
    edges = np.array([total * n // count for n in range(count + 1)])
    return np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist()
