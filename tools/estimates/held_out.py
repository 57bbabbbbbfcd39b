"""The launches that only test the model. Their times stay unread until the model is finished."""

import numpy as np

from tools.estimates.launches import HERE, M, Random, ints, launches_of

one = launches_of(HERE / "held_out.cu")


def _copies():
    for width in (6016, 6001):
        args = Random(6100 * 4096), Random(width * 4096), 6100, width
        yield one(f"crop to {width}", "crop", (47, 2048), (128, 2), *args)
    n = 6 * M
    args = Random(6 * n), Random(6 * n), n
    yield one("split records", "split_fields", n // 256, 256, *args)
    yield one("split records", "split_by_field", (n // 256, 6), 256, *args)
    for kernel in ("join_fields", "join_in_shared"):
        yield one("join records", kernel, n // 256, 256, *args)
    matrix = Random(3840**2, np.float64)
    for block in (128, 1), (16, 16):
        grid = 3840 // block[0], 3840 // block[1]
        yield one("transpose in f64", "flip", grid, block, matrix, matrix, 3840, note=f"{block}")


def _sums():
    n = 24 * M
    args = ints(n, 2**16), Random(32 * 2048, np.uint32)
    for kernel in ("bins_directly", "bins_in_copies"):
        yield one("2,048 bins", kernel, n // 512, 512, *args)
    yield one("2,048 bins", "bins_by_block", 528, 512, *args, n // 4)
    vector, total = Random(n, np.float64), Random(1, np.float64)
    for each in (1, 4, 32):
        yield one("dot in f64", f"dot<{each}>", n // 256 // each, 256, vector, vector, total)


def _stencils():
    cells = Random(64 * M, np.uint8, 2)
    for block in (64, 4), (4, 64):
        grid = 8192 // block[0], 8192 // block[1]
        yield one("life", "life", grid, block, cells, cells, 8192, note=f"{block}")
    args = Random(4104**2, np.float64), Random(4096**2, np.float64), 4096
    for kernel in ("wave<false>", "wave<true>"):
        yield one("wave in f64", kernel, (128, 256), (32, 16), *args)


def _arithmetic():
    n = 8 * M
    for run in (1, 32):
        yield one("four ways", f"four_ways<{run}>", n // 256, 256, Random(n))
    yield one("least factor", "least_factor", n // 256, 256, ints(n, 1))
    for real, dtype in ("float", np.float32), ("double", np.float64):
        yield one("kepler", f"kepler<{real}>", n // 128, 128, Random(n, dtype), Random(n, dtype))


def launches():
    return [*_copies(), *_sums(), *_stencils(), *_arithmetic()]
