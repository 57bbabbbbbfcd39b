"""The mistakes that are found in PyTorch's programs. test_recorded.py runs the correct ones."""

import subprocess
import sys

import pytest

from tests.foreign import needs_compiler, needs_torch
from tests.foreign.python.test_array_libraries import other_output

pytestmark = [needs_compiler, needs_torch, pytest.mark.slow]

TWO_DEVICES = """
import torch

torch.manual_seed(0)
layer, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
layer(x).square().sum().backward()
expected, layer.weight.grad = layer.weight.grad, None
torch.nn.DataParallel(layer.cuda())(x.cuda()).square().sum().backward()
torch.testing.assert_close(layer.weight.grad.cpu(), expected)
with torch.cuda.device(1):
    print((x.cuda(0).cuda() + 1).device, torch.cuda.current_stream().device)
x.cuda(0) + x.cuda(1)
"""


def test_operators():
    sparse, attention, snapshot = other_output("with_torch.py")
    assert "has only dense tensors" in sparse
    assert "aten::_scaled_dot_product_flash_attention has no version" in attention
    assert snapshot == "labkit's emulated device lacks torch._C._cuda_memorySnapshot"


def test_an_extension():
    assert other_output("with_extension.py") == [
        "if (i < count) y[i] = x[i] * factor;",
        "the debugger stands there: True",
    ]


def test_two_devices(tmp_path):
    (script := tmp_path / "main.py").write_text(TWO_DEVICES)
    command = [sys.executable, "-m", "labkit", "exec", "--devices", "2", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stdout == "cuda:1 cuda:1\n" and "error [" not in done.stderr, done.stderr
    assert "found at least two devices, cuda:0 and cuda:1!" in done.stderr
