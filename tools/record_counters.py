"""Access patterns, and what ncu counted. To record: `python -m tools.record_counters`."""

import csv
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import labkit
from labkit.conformance import inputs
from labkit.recordings.formats import Format
from labkit.support.paths import KERNELS

RECORDING = Path(__file__).parents[1] / "tests/conformance/h100_counters.json"
FORMAT = Format("python -m tools.record_counters", RECORDING, {"counts": dict})
TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
METRICS = {
    "passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{}.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{}.sum",
    "sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_{}.sum",
}
LANE = np.arange(32)
INDICES = {
    **{f"stride {n}": LANE * n for n in (0, 1, 2, 3, 8, 17, 32)},
    "offset 1": LANE + 1,
    "pairs": LANE // 2,
    "alternate pairs": LANE // 4 * 2 + LANE % 2,
    "pairs, stride 2": LANE // 2 * 2,
    "quads, stride 8": LANE // 4 * 8,
    "halves alike": LANE % 16,
    "quarters alike": LANE % 8,
    "mixed pairs": np.where(LANE < 16, LANE // 2, LANE // 4 * 2 + LANE % 2),
    "first half": np.where(LANE < 16, LANE * 2, -1),
    "even threads": np.where(LANE % 2, -1, LANE // 2),
    "one thread": np.where(LANE == 5, 9, -1),
    **{f"random {n}": inputs.generator(f"{n}").randint(n, size=32) for n in (6, 64, 1000)},
}
# Rows of 128 halves, in units of 16 bytes: plain, and under two of CuTe's swizzles.
_ROWS = LANE * 16
MATRIX_ROWS = {
    "dense": LANE,
    "no swizzle": _ROWS,
    "Swizzle<3,3,3>": _ROWS ^ _ROWS >> 3 & 7,
    "Swizzle<3,3,4>": _ROWS ^ _ROWS >> 4 & 7,
}
PATTERNS = [
    (space, access, size, name)
    for space in ("shared", "global")
    for access in ("ld", "st")
    for size in (TYPES if (space, access) == ("shared", "ld") else (4, 8, 16))
    for name in INDICES
] + [("shared", "ldsm", 16, name) for name in MATRIX_ROWS]


def _kernel_name(space, access, size, _):
    flags = f"{space == 'shared'}, {access == 'st'}".lower()
    return "load_matrices" if access == "ldsm" else f"request<{TYPES[size]}, {flags}>"


@functools.cache
def _module():
    names = sorted({_kernel_name(*pattern) for pattern in PATTERNS})
    return labkit.compile(KERNELS / "conformance/counters.cu", "sm_90", instantiate=names)


def launch(pattern, xp=np, **options):
    _, access, size, name = pattern
    indices = np.int32((MATRIX_ROWS if access == "ldsm" else INDICES)[name]).view("V128")[0]
    value = np.full(size, 7, np.uint8).view(f"u{size}" if size < 8 else f"V{size}")[0]
    data = xp.zeros(4096 * size, np.uint8).view(f"u{min(size, 4)}")
    args = (indices, data, *[value] * (access != "ldsm"), False)
    return _module()[_kernel_name(*pattern)](1, 32, args, 16384, **options)


def record(path):
    wanted = [metric.format(op) for metric in METRICS.values() for op in ("ld", "st")]
    command = [
        "ncu",
        "--csv",
        "--page=raw",
        "--clock-control=none",
        "-k=regex:request|load_matrices",
    ]
    command += [f"--metrics={','.join(wanted)}", sys.executable, "-m", __spec__.name, "--launch"]
    lines = subprocess.check_output(command, text=True).splitlines()
    _units, *rows = csv.DictReader(line for line in lines if line.startswith('"'))
    counts = {}  # ncu counts ldsm under ld
    for pattern, row in zip(PATTERNS, rows, strict=True):
        names = ["sectors"] if pattern[0] == "global" else ["passes", "bank_conflicts"]
        counts[key(pattern)] = {
            n: int(float(row[METRICS[n].format(pattern[1][:2])])) for n in names
        }
    about = FORMAT.heading() | {"command": f"python -m {__spec__.name}"}
    listed = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in counts.items())
    Path(path).write_text(f'{json.dumps(about)[:-1]}, "counts": {{\n{listed}\n}}}}\n')


def key(pattern):
    return "{} {} of {} bytes, {}".format(*pattern)


def recorded():
    return FORMAT.recorded()["counts"]


if __name__ == "__main__":
    if "--launch" in sys.argv:
        import cupy

        for each in PATTERNS:
            launch(each, cupy, backend="gpu")
    else:
        record(sys.argv[1] if len(sys.argv) > 1 else RECORDING)
