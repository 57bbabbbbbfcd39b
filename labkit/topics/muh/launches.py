"""What the six algorithms' Python functions share."""

import math
from dataclasses import dataclass
from typing import Any

from labkit import gpu
from labkit.results import Run
from labkit.topics.arrays import loadable
from labkit.topics.muh.fitting import Compiled
from labkit.topics.muh.names import Algorithm
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.rules import select
from labkit.topics.muh.variants import Variant, number_type

MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Output:
    values: Any
    runs: tuple[Run, ...]  # one for each launch, in order
    variant: Variant
    indices: Any = None  # for topk

    @property
    def run(self) -> Run:
        return self.runs[0]

    @property
    def policy(self) -> Policy:
        return self.variant.policy

    @property
    def unused(self) -> dict[str, str]:
        return self.variant.unused

    def __repr__(self) -> str:
        shape = "{}x{}".format(*self.policy.shape)
        return f"{self.policy.NAME} {shape} on {self.run.device}: {self.values}"


def flat(xp: Any, values: Any) -> Any:
    values = xp.asarray(values)
    number_type(values.dtype)
    if values.size > MAX_ELEMENTS:
        raise ValueError(f"{values.size:,} elements are past the limit of {MAX_ELEMENTS:,}")
    return loadable(xp, values).reshape(-1)


def policy_for(algorithm: Algorithm, policy: Any, **inputs: Any) -> Any:
    """The caller's, or else muh's own pick."""
    if policy is None:
        return select(algorithm, **inputs)
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must come from select or cub_policy, not be {policy!r}")
    if algorithm != policy.NAME:
        raise TypeError(f"{algorithm} was given a policy for {policy.NAME}")
    return policy


def tiles(size: int, policy: Policy) -> int:
    return max(math.ceil(size / math.prod(policy.shape)), 1)


def resident_blocks(stage: Compiled, policy: Policy, sm_count: int | None = None) -> int:
    """As many as fill the GPU that is present. With none, the policy's hardware stands in."""
    if sm_count is None and gpu.device():
        sm_count = gpu.multiprocessors()
    return max((sm_count or policy.hardware.sm_count) * stage.occupancy.blocks, 1)
