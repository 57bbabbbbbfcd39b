"""The launches whose times and counts were in view while the model was written."""

import numpy as np

from labkit.hardware.numbers import BF16
from labkit.support.paths import KERNELS
from labkit.topics.qk import batched
from tools.estimates.launches import HERE, Launch, M, Random, ints, launches_of


def _memory():
    one, n = launches_of(HERE / "fitted_units.cu"), 32 * M
    big, quarter = Random(n), Random(n // 4)
    for block in (32, 64, 256, 1024):
        yield one("scale", "scale", n // block, block, big, big, 1, 1, note=f"in blocks of {block}")
    for blocks in (132, 528, 1056):
        yield one("scale", "scale_in_loop", blocks, 256, big, big, n, note=f"in {blocks} blocks")
    for size in (2**16, M):
        yield one(f"scale {size}", "scale", size // 256, 256, Random(size), Random(size), 1, 1)
    for step in (2, 8, 32):
        wide, narrow, blocks = Random(2 * n), Random(2 * n // step), 2 * n // step // 256
        yield one(f"read every {step}", "scale", blocks, 256, wide, narrow, step, 1)
        yield one(f"write every {step}", "scale", blocks, 256, narrow, wide, 1, step)
    yield one("triad", "triad", n // 1024, 256, big, big, big)
    yield one("fill", "fill", n // 512, 256, Random(2 * n))
    for size in (M // 4, 4 * M, 64 * M):
        args = n // 1024, 256, Random(size), ints(n // 4, size), quarter
        yield one(f"gather from {size}", "gather", *args)
        yield one(f"scatter to {size}", "scatter", *args)
    yield one("chase", "chase", 132, 32, ints(n, n), ints(132 * 32, 1), 200)
    rows = big, Random(1024), Random(n // 1024), 1024
    yield one("matrix by vector", "rows_by_thread", n // 1024 // 128, 128, *rows)
    yield one("matrix by vector", "rows_by_warp", n // 1024 // 4, 128, *rows)
    for width, block in (512, 128), (4096, 256), (65536, 1024):
        yield one(f"rows of {width}", "normalise_rows", n // width, block, big, big, width)
    for block in (128, 1024):
        yield one(f"prefix sums of {block}", "prefix_sums", n // block, block, big, big)
    for block in (32, 8), (8, 32):
        grid, padded = (4096 // block[0], 4096 // block[1]), Random(4100 * 4128)
        yield one("blur", "blur", grid, block, padded, Random(16 * M), 4096, note=f"{block}")
    yield one("local", "local_table", 4 * M // 256, 256, ints(4 * M, 32), Random(4 * M))
    for stages in (1, 4):
        yield one("staged sum", f"staged_sum<{stages}>", 512, 128, big, Random(2**16), 128)


def _arithmetic():
    one, n = launches_of(HERE / "fitted_units.cu"), 4 * M
    grid, values = (n // 256, 256), Random(n)
    yield one("polynomial", "polynomial<float>", *grid, Random(n, limit=0.5), 512)
    yield one("polynomial", "polynomial<double>", *grid, Random(n, np.float64, 0.5), 512)
    yield one("one long polynomial", "polynomial<float>", 132, 64, Random(8448, limit=0.5), 8192)
    yield one("waves", "waves", *grid, values, values)
    yield one("library", "library_math", *grid, values, values)
    yield one("hash", "hash", *grid, Random(n, np.uint32), 128)
    yield one("digits", "digits", *grid, Random(n, np.int64), 10)
    yield one("uneven", "uneven", *grid, ints(n, 100), values)
    for size in (1, 64, 4096, M):
        yield one(f"add at {size}", "add_at", M // 256, 256, Random(size), ints(M, size), Random(M))
    for width in (1024, M):
        yield one(
            f"add rows of {width}",
            "add_rows",
            4 * n // 256,
            256,
            Random(width),
            Random(4 * n),
            width,
        )
    yield one("total", "add_by_warp", *grid, Random(1), values)
    for number, dtype in ("int", np.int32), ("float", np.float32):
        for size in (4, 1024):
            args = Random(1056 * 256, dtype), ints(4 * n, size), 4 * n
            yield one(f"add at {size} in shared", f"add_in_shared<{number}>", 1056, 256, *args)
    halves = Random(4096 * 256, np.float16)
    for tiles in (1, 4):
        grid, args = (256 // tiles, 64 // tiles), (halves, halves, Random(16 * M), 4096, 256)
        yield one("half matmul", f"warp_tiles<{tiles}>", grid, 128, *args)


def _lesson():
    one, matrix = launches_of(KERNELS / "tuning/transpose.cu"), Random(16 * M)
    for kernel, rows in (
        ("direct", 32),
        ("tiled<32, 32>", 32),
        ("tiled<33, 32>", 32),
        ("tiled<33, 8>", 8),
    ):
        yield one("lesson's transpose", kernel, (128, 128), (32, rows), matrix, matrix, 4096)
    one, args = (
        launches_of(KERNELS / "tuning/matmul.cu"),
        (Random(M), Random(M), Random(4 * M), 2048, 512),
    )
    sides = {
        "direct<false>": 16,
        "direct<true>": 16,
        "tiled<1>": 16,
        "tiled<2>": 32,
        "tiled<4>": 64,
        "tiled<8>": 128,
    }
    for kernel, side in sides.items():
        yield one("lesson's matmul", kernel, (2048 // side, 2048 // side), (16, 16), *args)
    one = launches_of(KERNELS / "tuning/divide.cu")
    for limit in (1, 1e-39):
        yield one(
            f"divide below {limit}",
            "divide",
            4 * M // 256,
            256,
            Random(4 * M, limit=limit),
            Random(4 * M),
        )


def _scores(step):
    """Lesson 07's pipeline, which has the TMA and wgmma."""
    batches, queries, keys, head = 64, 128, 4096, 64
    kernel, shared_mem = batched._compiled(head, "sm_90a", step, ())

    def call(q, k, s):
        q, k = (each.view(BF16.dtype).reshape(batches, -1, head) for each in (q, k))
        arrays = [q, k, s.reshape(batches, queries, keys)]
        return batched._pipeline(lambda *launch: launch, shared_mem, arrays, 1.0, step, 2, {})

    q, k = (Random(batches * rows * head, np.float16) for rows in (queries, keys))
    args = q, k, Random(batches * queries * keys)
    grid, block, *_ = call(*(np.empty(each.count, each.dtype) for each in args))
    name = f"scores: {batched.STEPS[step]}"
    return Launch(
        "scores",
        name,
        lambda: kernel,
        grid,
        block,
        args,
        shared_mem,
        arrange=lambda *arrays: call(*arrays)[2],
    )


def _jobs():
    one, n = launches_of(HERE / "fitted_jobs.cu"), 128 * M
    data = Random(n + 64, np.uint8, 256), Random(n, np.uint8, 1)
    for piece, size, skip in (
        ("unsigned char", 1, 0),
        ("short", 2, 0),
        ("int", 4, 3),
        ("int4", 16, 0),
    ):
        yield one("copy", f"copy<{piece}>", n // size // 256, 256, *data, skip)
    yield one("copy", "copy_in_runs", n // 64 // 256, 256, Random(n // 4), Random(n // 4))
    for kernel in ("count_in_global", "count_in_shared"):
        for job, values in ("histogram", 256), ("skewed histogram", 3):
            yield one(
                job,
                kernel,
                1056,
                256,
                Random(16 * M, np.uint8, values),
                Random(256, np.uint32),
                16 * M,
            )
    cube, wide_cube = Random(320**3), Random(320**3, np.float64)
    yield one("stencil", "heat<float>", (10, 40, 320), (32, 8), cube, cube, 320)
    yield one(
        "stencil", "heat<float>", (80, 10, 320), (4, 32), cube, cube, 320, note="in narrow blocks"
    )
    yield one("stencil", "heat_by_columns", (10, 40), (32, 8), cube, cube, 320)
    yield one("stencil in f64", "heat<double>", (10, 40, 320), (32, 8), wide_cube, wide_cube, 320)
    for real in ("float", "double"):
        yield one("mandelbrot", f"mandelbrot<{real}>", (256, 256), (16, 16), ints(16 * M, 1), 4096)
    yield one("collatz", "collatz", 4 * M // 128, 128, ints(4 * M, 1))
    yield one("bodies", "attract", 256, 256, Random(2**18), Random(2**18), 4096)
    rows = M // 2
    args = (
        Random(32 * rows, np.float64),
        ints(32 * rows, rows),
        Random(rows, np.float64),
        Random(rows, np.float64),
    )
    for threads in (1, 32):
        yield one(
            "sparse matrix by vector", f"sparse_rows<{threads}>", rows * threads // 256, 256, *args
        )
    square = Random(1536**2, np.float64)
    for each in (1, 8):
        yield one(
            "dgemm", f"dgemm<{each}>", (48, 48), (32, 32 // each), square, square, square, 1536
        )


def launches():
    return [*_memory(), *_arithmetic(), *_lesson(), *map(_scores, (1, 2, 3, 5)), *_jobs()]
