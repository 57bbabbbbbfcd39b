from marked import found

# isort: split
import sys
from pathlib import Path

import torch

import labkit

sys.path.append(str(Path(__file__).parents[1] / "programs"))
from torch_extension import kernels


def ones():
    return torch.ones(6, device="cuda")


@found("out-of-bounds")
def overrun(mended):
    kernels.scale(ones(), 2, 6 if mended else 7, 4)  # overrun


@found("out-of-bounds")
def overrun_in_an_operator(mended):
    x = ones()
    torch.ops.small_kernels.scale(x, 2, 6 if mended else 7, 4)  # overrun_in_an_operator


@found("uninitialized")
def grid_too_small(mended):
    y = kernels.scale(ones(), 2, 6 if mended else 4, 4)  # grid_too_small
    y.sum().item()  # grid_too_small


@found("race")
def default_stream(mended):
    x = ones().view(2, 3)
    with torch.cuda.stream(None if mended else torch.cuda.Stream()):
        kernels.row_sums(x)  # default_stream


try:
    torch.ops.small_kernels.scale(ones(), 2, 7, 4)
except labkit.KernelError as error:
    print(error.findings[0].sites[0].source)
    print("the debugger stands there:", labkit.debug(error).line == error.findings[0].sites[0].line)
