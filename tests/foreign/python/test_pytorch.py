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

# As in a notebook. PyTorch's headers are left out, since they take so long.
EDITED = """
import torch
from torch.utils.cpp_extension import load_inline

def built(value):
    binding = '''#include <pybind11/pybind11.h>
        void launch(long);
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("launch", launch); }'''
    kernel = f'''template <class T> __global__ void set(T* p) {{ *p = {value}; }}
        void launch(long p) {{ set<<<1, 1>>>((int*)p); }}'''
    return load_inline("edited", binding, kernel, no_implicit_headers=True)

x = torch.zeros(1, dtype=torch.int32, device="cuda")
for module in [built(value) for value in (1, 2, 1)]:
    module.launch(x.data_ptr())
    print(x.item())
built("misspelt")
"""


def labkit_exec(folder, code, *options):
    (script := folder / "main.py").write_text(code)
    command = [sys.executable, "-m", "labkit", "exec", *options, script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert "error [" not in done.stderr, done.stderr
    return done


def test_operators():
    sparse, attention, snapshot, sharing = other_output("with_torch.py")
    assert "has only dense tensors" in sparse
    assert "aten::_scaled_dot_product_flash_attention has no version" in attention
    assert snapshot == "labkit's emulated device lacks torch._C._cuda_memorySnapshot"
    assert "move the tensor to the CPU to send it" in sharing


def test_an_extension():
    assert other_output("with_extension.py") == [
        "if (i < count) y[i] = x[i] * factor;",
        "the debugger stands there: True",
    ]


def test_an_extension_that_is_edited_runs_its_new_kernel(tmp_path):
    done = labkit_exec(tmp_path, EDITED)
    assert done.stdout.split() == ["1", "2", "1"], done.stderr
    assert "Error building extension 'edited'" in done.stderr
    assert 'identifier "misspelt" is undefined' in done.stderr


def test_two_devices(tmp_path):
    done = labkit_exec(tmp_path, TWO_DEVICES, "--devices", "2")
    assert done.stdout == "cuda:1 cuda:1\n", done.stderr
    assert "found at least two devices, cuda:0 and cuda:1!" in done.stderr
