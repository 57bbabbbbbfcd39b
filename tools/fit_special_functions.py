"""Fits the special function unit's tables to a GPU, and checks the model on all 2**32 inputs.

`python -m tools.fit_special_functions` rewrites `labkit/hardware/special_functions.json`. With
`--check`, it only compares. It exits with 1 if any result differs.
"""

import itertools
import json
import sys

import numpy as np

import labkit
from labkit import gpu
from labkit.hardware import special_functions as unit
from labkit.hardware.numbers import F32

SOURCE = """__global__ void apply(const float* in, float* out, int count) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < count) asm(INSTRUCTION " %0, %1;" : "=f"(out[i]) : "f"(in[i]));
}"""
CHUNK = 2**27


def instruction(name):
    form = "tanh.approx.f32" if name == "tanh" else f"{name}.approx.ftz.f32"
    module = labkit.compile(SOURCE, "sm_90", defines={"INSTRUCTION": f'"{form}"'})

    def apply(inputs):
        results = np.empty_like(inputs)
        module["apply"](-(-len(inputs) // 256), 256, (inputs, results, len(inputs)), backend="gpu")
        return results

    return apply


def singles(low, high, step=1):
    first, last = np.array([low, high], np.float32).view(np.uint32)
    return np.arange(first, last, step, dtype=np.uint32).view(np.float32)


def samples(name):
    """Inputs that reach every x of every row, their places, and their results' bits of fraction."""
    if name == "sin":
        inputs = ((np.arange(2**23) + 0.5) / 2**25 * 2 * np.pi).astype(np.float32)
        places = unit.phase_of(inputs.astype(float))
        return inputs[places < 2**23], places[places < 2**23], 40
    if name == "tanh":
        inputs = singles(2**unit.TANH_FIRST_EXPONENT, 8, step=4)
        places, first = np.unique(unit.tanh_place(inputs.astype(float)), return_index=True)
        return inputs[first], places, 40
    inputs = singles(1, 4 if "sqrt" in name else 2)
    places = np.arange(len(inputs)) * (2 if name == "rcp" else 1)
    start = 1 if name in ("rsqrt", "lg2") else 0  # their results for 1 are not the table's
    return inputs[start:], places[start:], {"rcp": 41, "rsqrt": 41, "ex2": 39}.get(name, 40)


def bounds(name, measure):
    """For each place, the lowest and the highest sum that is cut to what the GPU gave."""
    inputs, places, fraction_bits = samples(name)

    def cut_to(results, bits):
        low, above = (np.ldexp(x.astype(float), bits) for x in (results, np.nextafter(results, 9)))
        return low.astype(np.int64), np.ceil(above).astype(np.int64) - 1

    if name != "lg2":
        return places, *cut_to(measure(inputs), fraction_bits)
    # Just under 1, the results show the low bits of the last rows.
    low, high = cut_to(measure(inputs), 36)
    least, most = cut_to(-measure(inputs / 2), 36)
    return (
        places,
        np.maximum(low, 2**36 - 1 - most) << 4,
        np.minimum(high, 2**36 - 1 - least) << 4 | 15,
    )


def fitted_row(x, low, high):
    """Least squares finds c1 and c2 to within a unit or two. Then the bounds decide."""
    square, weights = unit.squares()[x].astype(np.int64), 1 / (high - low + 2**10)
    terms = np.stack([np.ones_like(x), x, square], axis=1) * weights[:, None]
    _, *estimates = np.linalg.lstsq(terms, (low + high) / 2 * weights, rcond=None)[0]
    for steps in itertools.product((0, -1, 1, -2, 2), repeat=2):
        c1, c2 = (round(each) + step for each, step in zip(estimates, steps, strict=True))
        rest = c1 * x + c2 * square
        if (c0 := int((low - rest).max())) <= (high - rest).min():
            return [c0, c1, c2]
    raise ValueError("no parabola gives all of a row's results")


def fitted(name, measure):
    places, low, high = bounds(name, measure)
    starts = np.flatnonzero(np.diff(places >> unit.X_BITS)) + 1
    rows = (np.split(each, starts) for each in (places % 2**unit.X_BITS, low, high))
    return [fitted_row(*row) for row in zip(*rows, strict=True)]


def write(rows, card):
    about = {
        "format_version": unit.FORMAT_VERSION,
        "card": card,
        "driver": gpu.driver_version(),
        "command": "python -m tools.fit_special_functions",
        "rows": rows,
    }
    unit.TABLES.write_text(json.dumps(about).replace("], ", "],\n") + "\n", encoding="utf-8")


def widened(bits):
    """float32 bits as float64. CuPy's own conversion would flush the subnormals."""
    tiny = (bits & 0x7FFFFF) * 2.0**-149 * np.where(bits >> 31, -1, 1)
    return np.where(bits >> 23 & 0xFF, bits.view(np.float32).astype(float), tiny)


def differences(name):
    """The model runs on the GPU too, since NumPy hands CuPy's arrays over to CuPy."""
    import cupy

    apply, count = instruction(name), 0
    flush = (lambda values: values) if name == "tanh" else F32.flush
    for start in range(0, 2**32, CHUNK):
        bits = cupy.arange(CHUNK, dtype=np.uint32) + np.uint32(start)
        theirs = widened(apply(bits.view(np.float32)).view(np.uint32))
        ours = flush(unit.FUNCTIONS[name](flush(widened(bits))))
        ours = np.where(np.abs(ours) > F32.largest, ours * np.inf, ours)
        agrees = (ours.view(np.int64) == theirs.view(np.int64)) | np.isnan(ours) & np.isnan(theirs)
        count += int(np.count_nonzero(~agrees))
    return count


if __name__ == "__main__":
    if "--check" not in sys.argv:
        names = [name for name in unit.FUNCTIONS if name != "cos"]
        write({name: fitted(name, instruction(name)) for name in names}, gpu.device().name)
    counts = {name: differences(name) for name in unit.FUNCTIONS}
    print(
        *(f"{name}: {count:,} of 2**32 results differ" for name, count in counts.items()), sep="\n"
    )
    sys.exit(any(counts.values()))
