"""PyTorch's `cuda` device, on the emulator.

backend.cpp registers the device itself. streams.py and storages.py answer its questions,
dispatch.py gives it operators, and queries.py and classes.py supply the compiled half of
`torch.cuda`. extensions.py builds the program's own C++ and CUDA, and inductor.py serves
`torch.compile`.
"""

import os
import warnings
from typing import Any

import torch

from labkit.compiler import cache
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.python.pytorch import classes, dispatch, native, queries
from labkit.foreign.python.pytorch.storages import Storages
from labkit.foreign.python.pytorch.streams import Streams

_LIBRARIES: list[Any] = []  # what they have registered lasts only as long as they do


def install(emulation: Emulation) -> None:
    library = native.load()
    streams = Streams(emulation, library)
    storages = Storages(streams, library)

    def answer(name: str, numbers: list[int]) -> float:
        method = getattr(streams, name, None) or getattr(storages, name)
        return method(*numbers) or 0

    own, aten = torch.library.Library("labkit", "FRAGMENT"), torch.library.Library("aten", "IMPL")
    _LIBRARIES.extend([own, aten])
    own.define("ask(str name, int[] numbers) -> Scalar")
    own.impl("ask", answer, "CPU")
    with warnings.catch_warnings(action="ignore"):  # about replacing a CUDA build's own kernels
        library.labkit_install(len(emulation.machine.devices))
        dispatch.register(aten, storages)
    queries.install(storages)
    classes.install(storages)
    # What torch.compile chooses without timing is not to be reused on a real card.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache.directory() / "inductor"))
    # Otherwise, a backward pass runs on a thread that has none of the program's lines.
    torch.autograd.set_multithreading_enabled(False)
