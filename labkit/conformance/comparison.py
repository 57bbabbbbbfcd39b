"""Where the emulator and a GPU disagree. Only approximate instructions may differ at all."""

import re
from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from labkit.conformance import inputs
from labkit.conformance.outcome import Outcome

# The PTX ISA's largest errors, as (relative, absolute). One ulp is at most 2**-23.
ISA_BOUNDS = {
    r"(rcp|sqrt)\..*f32": (2**-23, 0),
    r"rsqrt\..*f32": (2**-22.9, 0),
    r"(ex2|div)\..*f32": (2 * 2**-23, 0),
    r"lg2\..*f32": (2**-22, 2**-22),
    r"(sin|cos)\..*f32": (0, 2**-20.5),
    r"tanh\..*f32": (2**-11, 0),
    r"tanh\..*\.f16": (0, 2**-10.987),
    r"tanh\..*bf16": (0, 2**-8),
    r"ex2\..*\.f16": (2**-9.9, 0),
    r"ex2\..*bf16": (2**-7, 0),
}
# The CUDA Programming Guide's largest errors in units in the last place, in the kernel's order.
LIBRARY_ULPS = [
    *(ulps * 2.0**-23 for ulps in (2, 2, 4, 2, 3, 2, 1)),
    *(n * 2.0**-52 for n in (1, 2, 2, 1)),
]


def _within_isa_bound(form: str, emulated: np.ndarray, hardware: np.ndarray) -> np.ndarray:
    """The emulator rounds the true value, so it adds half a unit in the last place to the bound."""
    ((relative, absolute),) = [b for name, b in ISA_BOUNDS.items() if re.fullmatch(name, form)]
    dtype = inputs.FLOAT_DTYPES[form.rpartition(".")[2]]
    ours, theirs = (bits.view(dtype).astype(np.float64) for bits in (emulated, hardware))
    spacing = np.abs(np.spacing(emulated.view(dtype)).astype(np.float64))
    # A subnormal has less precision than a relative bound assumes.
    is_subnormal = np.abs(ours) < float(ml_dtypes.finfo(dtype).tiny)
    rounding = spacing * np.where(is_subnormal, 1, 0.5)
    return np.abs(ours - theirs) <= np.maximum(relative * np.abs(ours), absolute) + rounding


def _within_library_bound(emulated: np.ndarray, hardware: np.ndarray) -> np.ndarray:
    """Each side is within the bound of the true value."""
    bounds = 2 * np.array(LIBRARY_ULPS)[:, None]
    return np.isclose(emulated.view("f8"), hardware.view("f8"), bounds, atol=0, equal_nan=True)


def differences(case: str, emulated: Outcome, hardware: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A line for each value that differs."""
    for name in {**emulated.results, **hardware}:
        ours, theirs = (each.get(name, np.zeros(0)) for each in (emulated.results, hardware))
        if ours.shape != theirs.shape:
            yield f"{name}: the GPU gives the shape {theirs.shape}, the emulator {ours.shape}"
            continue
        agrees = ours == theirs
        with np.errstate(all="ignore"):
            if case == "approximate":
                agrees |= _within_isa_bound(name, ours, theirs)
            elif case == "approximate_functions":
                agrees |= _within_library_bound(ours, theirs)
        for index in map(tuple, np.argwhere(~agrees).tolist()):
            values = f"GPU {theirs[index]:#x}, emulator {ours[index]:#x}"
            yield f"{name}: {emulated.place(name, index)}: {values}"
