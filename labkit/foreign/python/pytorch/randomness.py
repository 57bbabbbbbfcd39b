"""Random operators. Their numbers depend only on a CUDA generator's seed and offset."""

from dataclasses import dataclass
from typing import Any

import torch

from labkit.foreign.python.pytorch import precision
from labkit.foreign.python.pytorch.signatures import Arguments, Signature

_PER_COUNTER = 4  # the numbers that one step of CUDA's generator, Philox, gives


@dataclass(frozen=True)
class Draw:
    """The part of a generator's numbers that one operator has taken."""

    seed: int
    offset: int

    @classmethod
    def take(cls, generator: torch.Generator) -> "Draw":
        draw = cls(generator.initial_seed(), generator.get_offset())
        generator.set_offset(draw.offset + _PER_COUNTER)
        return draw

    def compute(self, signature: Signature, arguments: Arguments) -> Any:
        """Some of the CPU's operators take no generator, so its default one is borrowed."""
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(hash((self.seed, self.offset)))
        try:
            return precision.compute(signature, arguments)
        finally:
            torch.default_generator.set_state(state)


def generator_for(given: torch.Generator | None, device: int) -> torch.Generator:
    if given is not None and (kind := given.device.type) != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{kind}'")
    return given or torch.cuda.default_generators[device]
