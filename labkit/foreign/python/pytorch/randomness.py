"""Random operators, whose numbers depend only on a CUDA generator's seed and offset.

Uniform and normal values and integers are the ones that the card would draw, so a seeded test gets
the inputs that it gets on a GPU. The other distributions are drawn by the CPU.
"""

import math
from typing import Any

import numpy as np
import torch

from labkit.foreign.python.pytorch import precision
from labkit.foreign.python.pytorch.signatures import Arguments, Signature
from labkit.foreign.python.pytorch.storages import Storages

_WORDS = 4  # that each thread gets from one step of the generator
_BLOCK = 256  # the threads in a block of PyTorch's kernel
_WIDE_RANGE = 2**28  # from which an integer takes two words


class Draw:
    """The part of a generator's numbers that one operator takes, each time that it runs."""

    def __init__(
        self, storages: Storages, signature: Signature, arguments: Arguments, device: int
    ) -> None:
        given = arguments.get("generator")
        if given is not None and (kind := given.device.type) != "cuda":
            raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{kind}'")
        self._generator = given or torch.cuda.default_generators[device]
        self._library, self._steps, self._threads = storages.library, 1, 0
        self._seed = self._offset = 0
        if words := _words_for_each(signature.name, arguments):
            card, count = torch.cuda.get_device_properties(device), arguments["self"].numel()
            most = card.multi_processor_count * (card.max_threads_per_multi_processor // _BLOCK)
            self._threads = _BLOCK * min(math.ceil(count / _BLOCK), most)
            self._steps = math.ceil(count * words / (_WORDS * self._threads)) if count else 0

    def advance(self) -> None:
        self._seed, self._offset = self._generator.initial_seed(), self._generator.get_offset()
        self._generator.set_offset(self._offset + _WORDS * self._steps)

    def compute(self, signature: Signature, arguments: Arguments) -> Any:
        if not self._threads:
            return self._on_cpu(signature, arguments)
        tensor = arguments["self"]
        self._on_cpu(signature, arguments | {"self": tensor.new_empty(1)})  # for its checks
        words = np.empty((self._steps, _WORDS, self._threads), np.uint32)
        first = self._offset // _WORDS
        self._library.labkit_philox(
            self._seed, first, self._steps, self._threads, words.ctypes.data
        )
        values = _DISTRIBUTIONS[signature.name](words, arguments)
        in_memory = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
        in_memory.copy_(values.reshape(-1)[: tensor.numel()].view(in_memory.shape))
        return tensor

    def _on_cpu(self, signature: Signature, arguments: Arguments) -> Any:
        """Some of the CPU's operators take no generator, so its default one is borrowed."""
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(hash((self._seed, self._offset)))
        try:
            return precision.compute(signature, arguments)
        finally:
            torch.default_generator.set_state(state)


def _words_for_each(name: str, arguments: Arguments) -> int:
    """0 unless the values are to be the card's."""
    if name == "random_" and arguments.get("to") is not None:
        return 2 if arguments["to"] - arguments.get("from", 0) >= _WIDE_RANGE else 1
    if name in ("uniform_", "normal_") and arguments["self"].is_floating_point():
        return 2 if arguments["self"].dtype == torch.float64 else 1
    return 0


def _fractions(words: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """Over 0 and up to 1. A float64 is made from two words, and any other type as a float32."""
    if dtype == torch.float64:
        bits = words[:, 0::2] ^ words[:, 1::2].astype(np.uint64) << 21
        return torch.from_numpy(bits.astype(np.float64)).add_(0.5).mul_(2**-53)
    return torch.from_numpy(words.astype(np.float32)).add_(0.5).mul_(2**-32)


def _uniform(words: np.ndarray, arguments: Arguments) -> torch.Tensor:
    bounds = arguments.get("from", 0), arguments.get("to", 1)
    low, high = torch.tensor(bounds, dtype=(dtype := arguments["self"].dtype))
    values = torch.add(low.item(), _fractions(words, dtype), alpha=(high - low).item()).to(dtype)
    return values.masked_fill_(values == high, low)


def _normal(words: np.ndarray, arguments: Arguments) -> torch.Tensor:
    """By the Box-Muller transform, which makes two from each two fractions."""
    fractions = _fractions(words, arguments["self"].dtype)
    radii, angles = fractions[:, 0::2].log().mul_(-2).sqrt_(), fractions[:, 1::2] * math.tau
    values = torch.stack([angles.sin().mul_(radii), angles.cos().mul_(radii)], dim=2)
    return values.mul_(arguments.get("std", 1)).add_(arguments.get("mean", 0))


def _integers(words: np.ndarray, arguments: Arguments) -> torch.Tensor:
    low, bits = arguments.get("from", 0), words.astype(np.uint64)
    if (count := arguments["to"] - low) >= _WIDE_RANGE:
        bits = bits[:, 0::2] << np.uint64(32) | bits[:, 1::2]
    return torch.from_numpy((bits % count).astype(np.int64) + low)


_DISTRIBUTIONS = {"uniform_": _uniform, "normal_": _normal, "random_": _integers}
