"""CuPy's arrays: their types, layouts and views, and what they refuse."""

import cupy as cp
import numpy as np


def show(what, array):
    print(what, type(array).__name__, array.dtype, array.shape, array.strides, array.tolist())


def refused(what, action):
    try:
        action()
    except Exception as error:
        print(what, TypeError.__name__ if isinstance(error, TypeError) else type(error).__name__)
    else:
        print(what, "is allowed")


x = cp.arange(12, dtype=cp.float32).reshape(3, 4)
show("sum", x.sum())
show("element", x[1, 2])
show("mean of rows", x.mean(axis=1))
show("with a number", x[0] * 2.5 + 1)
show("with a double", x[0] + cp.ones(4))
show("integers", cp.arange(4, dtype=cp.int32) / 2)
show("sum of bytes", cp.ones(3, cp.int8).sum())
show("comparison", x[0] >= 2)
show("product", x @ x.T)
show("transposed", x.T)
show("arithmetic on that", x.T + 1)
show("its copy", x.T.copy())
show("its conversion", x.T.astype(cp.int16))
show("one like it", cp.zeros_like(x.T))
show("reshaped", x.T.reshape(-1))
show("from the host", cp.asarray(np.asfortranarray(np.eye(2, 3))))
show("backwards", x[::-2, 1::2])
show("by indices", x[cp.array([2, 0]), 1])
show("by a mask", x[x > 8])
show("joined", cp.concatenate([x[0], x[2]]))
show("through NumPy", np.sum(np.sqrt(x[:1] * x[:1]), axis=0))
show("all close", cp.allclose(x, x))
show("as bits", x[0].view(cp.uint32))
show("nothing", cp.empty((0, 3)).sum())
show("indices that wrap", x[cp.array([4, -4]), None, [5, 0]])
show("taken", x.take([1, 5], axis=1))
show("halves", cp.ones((3000, 2), cp.float16).sum(axis=0))
show("a long sum", cp.full((300_000, 2), 0.1, cp.float32).sum(axis=0).round(-1))
show("ties", cp.argsort(cp.arange(20) % 2))
for dtype in cp.int32, cp.uint32, cp.uint8:
    show("past the limits", cp.array([np.nan, 5e9, -3e9, -1.5, 300], cp.float32).astype(dtype))
show("nested", cp.array([[x[0, 1], x[0, 2]]], ndmin=3))
show("in Fortran's order", x.reshape(2, -1, order="F"))
show("close to the host's", cp.isclose(x[0], np.arange(4)))
show("like the host's", cp.zeros_like(np.ones(2)))
show("transformed", cp.fft.fft(x[0]))
copy = x + 0j
copy.shape, copy.imag = (2, 6), 1
cp.copyto(copy, 7, where=copy.real > 8)
show("changed in place", copy)

column = x[:, 1]
column += 100
x[0, 2:] = -1
x[cp.array([1, 2]), 3] = cp.array([7, 8], cp.float32)
cp.negative(x[2], out=x[2])
show("written through views", x)
print("pointer", column.data.ptr - x.data.ptr, column.base is x.base, cp.asarray(x) is x)
interface = column.__cuda_array_interface__
print("interface", [interface[key] for key in ("shape", "strides", "typestr", "version", "stream")])
print("on the host", repr(x[0]), float(x[0, 1]), f"{x[0, 1]:.1f}", bool(x.any()), len(x))
print("get", x.T.get().strides, x.T.get(order="F").strides, type(cp.asnumpy(x)).__module__)
print("random", cp.random.rand(2, 3, dtype=cp.float32).dtype, cp.random.randint(0, 5, 3).dtype)

refused("conversion", lambda: np.asarray(x))
refused("a host operand", lambda: x + np.ones(4))
refused("a host operand first", lambda: np.ones(4) + x)
refused("a row from the host", lambda: x.__setitem__(0, np.ones(4)))
refused("a list", lambda: x[0] + [1, 2, 3, 4])
refused("a row for fill", lambda: x.fill(x[0]))
refused("a cast in copyto", lambda: cp.copyto(cp.arange(4), x[0]))
refused("a copy that is needed", lambda: cp.array(x, cp.int8, copy=False))
refused("as an index", lambda: [1, 2][cp.array(0)])
refused("text", lambda: cp.zeros(2, "U2"))
refused("truth", lambda: bool(x))
refused("an index past the end", lambda: x[3])
refused("shapes", lambda: x + x.T)
refused("a cast in place", lambda: cp.arange(3).__iadd__(0.5))
refused("set", lambda: x.set(np.ones((3, 4))))
refused("a length", lambda: len(x.sum()))

first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
with first:
    squares = cp.arange(5) ** 2
    print("current", cp.cuda.get_current_stream() == first)
second.wait_event(first.record())
with second:
    show("after a wait", squares.sum())
second.launch_host_func(print, "a host function")
second.synchronize()
print("afterwards", cp.cuda.get_current_stream().ptr, second.done)
