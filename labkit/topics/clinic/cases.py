"""The clinic's patients. Each one's source is the file of its name in `kernels/clinic/`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.core.tensor_maps import tensor_map
from labkit.topics.clinic.patient import Patient


def _plain(numbers: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    return numbers, out


def _mapped(box: tuple[int, int], swizzle: int = 0) -> Callable[..., tuple[Any, ...]]:
    return lambda numbers, out: (tensor_map(numbers, box, swizzle=swizzle), out)


def _before(line: str, new: str) -> tuple[str, str]:
    """The edit that puts a new line ahead of this one, at its indentation."""
    return line, f"{line[: -len(line.lstrip())]}{new}\n{line}"


_PATIENTS = [
    Patient(
        "missing_barrier",
        8,
        256,
        _plain,
        lambda x: x[:, ::-1],
        _before("  out[i]", "__syncthreads();"),
    ),
    Patient(
        "reused_tile",
        1,
        256,
        _plain,
        lambda x: x.sum(axis=0)[::-1],
        ("  }", "    __syncthreads();\n  }"),
    ),
    Patient(
        "warp_lockstep",
        1,
        32,
        _plain,
        lambda x: x[:1, :64].sum(axis=1),
        _before("    if (t < half)", "__syncwarp();"),
    ),
    Patient(
        "dirty_histogram",
        8,
        256,
        _plain,
        lambda x: np.bincount(x.ravel(), minlength=256),
        _before("  atomicAdd(&counts", "counts[threadIdx.x] = 0;\n  __syncthreads();"),
    ),
    Patient(
        "missing_guard",
        2,
        128,
        lambda x, out: (x[0, :200].copy(), out, 200),
        lambda x: 2 * x[0, :200],
        ("out[i] =", "if (i < n) out[i] ="),
    ),
    Patient(
        "unset_best",
        1,
        256,
        _plain,
        lambda x: np.where(x > 200, np.arange(8)[:, None], -1).max(axis=0),
        ("int found;", "int found = -1;"),
    ),
    Patient(
        "overflowed_index",
        1,
        256,
        lambda x, out: (x, out, 10_000_003, 10_000_000),
        lambda x: x[3],
        ("int start = row * 256", "long long start = row * 256LL"),
    ),
    Patient(
        "shared_neighbour",
        1,
        256,
        _plain,
        lambda x: (np.append(0, x[0, :-1]) + 1) * x[1],
        ("padded[256]", "padded[257]"),
    ),
    Patient(
        "lost_update",
        64,
        32,
        _plain,
        lambda x: x[:1, :64].sum(axis=1),
        ("*out += in[blockIdx.x]", "atomicAdd(out, in[blockIdx.x])"),
    ),
    Patient(
        "unfenced_flag",
        64,
        1,
        lambda x, out: (x, out, np.zeros(64, np.int32), np.zeros(1, np.uint32)),
        lambda x: (x[:1, :64] ** 2).sum(axis=1),
        _before("  if (atomicAdd", "__threadfence();"),
    ),
    Patient(
        "early_copy",
        1,
        64,
        _plain,
        lambda x: x[:2, ::4].sum(axis=0),
        ("async::wait<1>();", "r == 0 ? async::wait<1>() : async::wait<0>();"),
    ),
    Patient(
        "wrong_byte_count",
        1,
        256,
        _mapped((8, 32)),
        lambda x: x[:, :32],
        ("8 * 32 * 8", "sizeof tile"),
    ),
    Patient(
        "misaligned_slot", 1, 16, _mapped((1, 16)), lambda x: x[0, :16], ("[2][16]", "[2][32]")
    ),
    Patient(
        "shifted_swizzle",
        1,
        256,
        _mapped((8, 32), 128),
        lambda x: x[:, :32],
        ("alignas(128) int", "alignas(1024) int"),
    ),
    Patient(
        "missing_proxy_fence",
        1,
        256,
        lambda x, out: (x, tensor_map(out, (8, 32))),
        lambda x: 2 * x[0].reshape(8, 32),
        _before("  __syncthreads", 'asm volatile("fence.proxy.async.shared::cta;" ::: "memory");'),
    ),
    Patient(
        "column_conflicts",
        1,
        1024,
        _plain,
        lambda x: x[:4].reshape(32, 32).T,
        ("[32][32]", "[32][33]"),
    ),
    Patient(
        "stale_accumulator",
        1,
        128,
        lambda _, out: (out,),
        lambda _: np.full(128, 64),
        ("=*/true", "=*/k > 0"),
        "sm_100a",
    ),
    Patient(
        "unfinished_mma",
        1,
        128,
        lambda _, out: (out,),
        lambda _: np.full(128, 64),
        ("tmem::sync_block();", "umma::wait(done, 0);"),
        "sm_100a",
    ),
]
CASES = {patient.name: patient for patient in _PATIENTS}
