"""The runtime's calls through cuda.bindings."""

import numpy as np
from cuda.bindings import runtime

Kind = runtime.cudaMemcpyKind


def checked(returned):
    status, *results = returned
    assert not status, status
    return results[0] if len(results) == 1 else results


properties = checked(runtime.cudaGetDeviceProperties(0))
print("device", properties.major, properties.maxThreadsDim, runtime.cudaSetDevice(99)[0].name)
print("last error", runtime.cudaGetLastError()[0].name, runtime.cudaGetLastError()[0].name)
print("too much", [str(each) for each in runtime.cudaMalloc(2**50)])

x, pointer = np.arange(4, dtype=np.uint8), checked(runtime.cudaMalloc(size=4))
stream, event = checked(runtime.cudaStreamCreate()), checked(runtime.cudaEventCreate())
print("handles", type(pointer).__name__, type(stream).__name__, type(event).__name__)
checked(runtime.cudaMemcpy(pointer, x, x.nbytes, Kind.cudaMemcpyHostToDevice))

mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal
checked(runtime.cudaStreamBeginCapture(stream, mode))
checked(runtime.cudaMemsetAsync(pointer + 1, 9, np.int64(2), stream))
print("capturing", checked(runtime.cudaStreamIsCapturing(stream)).name)
graph = checked(runtime.cudaGraphInstantiate(checked(runtime.cudaStreamEndCapture(stream)), 0))
checked(runtime.cudaGraphLaunch(graph, stream))
checked(runtime.cudaEventRecord(event, stream))
checked(runtime.cudaEventSynchronize(event))
checked(runtime.cudaMemcpy(x.ctypes.data, pointer, 4, kind=Kind.cudaMemcpyDeviceToHost))
print("after a graph", x.tolist(), runtime.cudaStreamQuery(stream)[0].name)
checked(runtime.cudaFree(pointer))
