from marked import found

# isort: split
import cutlass
import torch
from cuda.bindings.driver import CUstream
from cutlass import cute, testing
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def add_one(x: cute.Tensor):
    thread = cute.arch.thread_idx()[0]
    x[thread] = x[thread] + 1  # overrun unwritten streams on_the_host tuned


@cute.jit
def increment(x: cute.Tensor, threads: cutlass.Int32, stream: CUstream):
    add_one(x).launch(grid=(1, 1, 1), block=(threads, 1, 1), stream=stream)


x, DEFAULT = torch.arange(8.0, device="cuda"), CUstream(0)
compiled = cute.compile(increment, from_dlpack(x), 8, DEFAULT)
increment(from_dlpack(x), 2, DEFAULT)
arguments = testing.JitArguments(from_dlpack(x), 4, DEFAULT)
print("benchmark", testing.benchmark(compiled, kernel_arguments=arguments), x.tolist())


@found("out-of-bounds")
def overrun(mended):
    compiled(from_dlpack(x), 8 if mended else 9, DEFAULT)  # overrun


@found("out-of-bounds")
def on_the_host(mended):
    compiled(from_dlpack(x if mended else x.cpu()), 8, DEFAULT)  # on_the_host


@found("uninitialized")
def unwritten(mended):
    out = (torch.zeros if mended else torch.empty)(8, device="cuda")
    compiled(from_dlpack(out), 8, DEFAULT)  # unwritten
    out.tolist()


@found("race")
def streams(mended):
    side = torch.cuda.Stream()
    out = torch.ones(8, device="cuda")  # streams
    if mended:
        side.wait_stream(torch.cuda.current_stream())
    compiled(from_dlpack(out), 8, CUstream(side.cuda_stream))  # streams
    side.synchronize()


@found("out-of-bounds")
def tuned(mended):
    def prepare(threads):
        return lambda: compiled(from_dlpack(x), threads, DEFAULT)  # tuned

    choices = {"threads": [4, 8 if mended else 9]}
    assert testing.tune(prepare, choices) == {"threads": 4}
