"""`torch.compile`. Its compiler, Inductor, writes Triton kernels, which run like any others."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config
from torch._inductor.runtime import benchmarking

from labkit.foreign.python.emulation import Emulation

_MILLISECONDS = 1.0  # that each candidate is said to take, so that Inductor takes the first


def install(emulation: Emulation) -> None:
    if CudaInterface.exchange_device is not torch.cuda._exchange_device:
        raise RuntimeError(
            "torch.compile was imported before labkit could take it over, so restart Python, and "
            "start labkit's emulation before PyTorch is imported"
        )
    config.use_static_cuda_launcher = False  # which would go round Triton's driver
    config.compile_threads = 1  # since each worker would start an emulation of its own
    # It would manage the memory of its CUDA graphs itself, and they only save time.
    compile_fx.cudagraphify = lambda model, *arguments, **options: model
    benchmarking.benchmarker.benchmark_gpu = _run_once
    torch._C._dynamo.guards._empty_strided_cuda = _empty_strided


def _run_once(function: Callable[[], Any], *_: Any, **__: Any) -> float:
    function()
    return _MILLISECONDS


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
