"""Each launch's time on the GPU, and what ncu counts in it."""

import csv
import subprocess
import sys

import numpy as np

import labkit

_GLOBAL, _VERBS = "l1tex__t_{}_pipe_lsu_mem_global_op_{}.sum", ("ld", "st", "red", "atom")
# Each of the profiler's counts, with the metrics of ncu that add up to it.
METRICS = {
    "instructions": ["smsp__inst_executed.sum"],
    "fp32 and integer multiply": ["sm__inst_executed_pipe_fma.sum"],
    "integer and logic": ["sm__inst_executed_pipe_alu.sum"],
    "fp64": ["sm__inst_executed_pipe_fp64.sum"],
    "special functions": ["sm__inst_executed_pipe_xu.sum"],
    "active threads": ["smsp__thread_inst_executed_per_inst_executed.ratio"],
    "global requests": [_GLOBAL.format("requests", verb) for verb in _VERBS],
    "sectors": [_GLOBAL.format("sectors", verb) for verb in _VERBS],
    "shared passes": [
        f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{verb}.sum" for verb in ("ld", "st", "atom")
    ],
    "sectors at L2": ["lts__t_sectors_srcunit_tex.sum"],
    "bytes read from DRAM": ["dram__bytes_read.sum"],
    "registers": ["launch__registers_per_thread"],
    "waves": ["launch__waves_per_multiprocessor"],
}


def _on_gpu(launch):
    import cupy

    kernel = launch.kernel()

    def call(*arrays):
        kernel(launch.grid, launch.block, launch.arrange(*arrays), launch.shared_mem, backend="gpu")

    return call, [
        cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in launch.arrays()
    ]


def microseconds(launch):
    return round(labkit.benchmark(*_on_gpu(launch), samples=5, warmup=1).median * 1e6, 2)


def run_under_ncu(launches):
    import cupy

    for launch in launches:
        call, arrays = _on_gpu(launch)
        cupy.get_default_memory_pool().free_all_blocks()  # or ncu would save those too
        cupy.cuda.runtime.profilerStart()
        call(*arrays)
        cupy.cuda.runtime.profilerStop()


def counted_by_ncu(arguments):
    """`arguments` are those for Python that make it call `run_under_ncu`."""
    metrics = ",".join(metric for parts in METRICS.values() for metric in parts)
    command = ["ncu", "--csv", "--page=raw", "--print-units=base", "--clock-control=none"]
    command += ["--target-processes=application-only", "--profile-from-start=off"]
    command += [f"--metrics={metrics}", sys.executable, *arguments]
    lines = subprocess.check_output(command, text=True).splitlines()
    _units, *rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return [
        {
            name: sum(float(row[metric].replace(",", "")) for metric in parts)
            for name, parts in METRICS.items()
            if all(row.get(metric, "")[:1].isdigit() for metric in parts)
        }
        for row in rows
    ]
