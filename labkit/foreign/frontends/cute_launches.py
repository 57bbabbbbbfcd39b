"""For `from_cute`: runs the host code that CuTe DSL compiled, and only notes its launches."""

import ctypes
from contextlib import suppress
from typing import Any

from cutlass._mlir.execution_engine import ExecutionEngine

from labkit.device.host import ThisProcess
from labkit.device.launches import Launch
from labkit.device.streams import Stream
from labkit.device.work import Task, nowhere
from labkit.foreign.frontends import cute_host
from labkit.foreign.frontends.cute_pointers import SpacedCopies
from labkit.foreign.observer import Observer
from labkit.foreign.runtime.card import Card
from labkit.foreign.runtime.context import Context, Process
from labkit.foreign.runtime.errors import Stopped
from labkit.foreign.runtime.in_process import CudaCalls
from labkit.foreign.settings import DEFAULT_TIMEOUT, Settings
from labkit.hardware.targets import Target
from labkit.job import Binary, Checking, Job


class _NotingContext(Context):
    def __init__(self, arch: str) -> None:
        self.binaries: dict[bytes, Binary] = {}
        self.jobs: list[Job] = []
        super().__init__(
            process=Process(),
            host=ThisProcess(),
            card=Card(Target.parse(arch)),
            binary_for=self.binaries.get,
            settings=Settings("emulator", {}, 0, DEFAULT_TIMEOUT, Checking()),
            observer=Observer(lambda text: None, Checking()),
            print=lambda text: None,
        )

    def stream(self, handle: int) -> Stream:
        """The handle can be a GPU's. The launches are made one after another anyway."""
        return self.device.default_stream

    def submit(self, handle: int, task: Task, after: object = ()) -> None:
        assert isinstance(task, Launch)
        self.jobs.append(task.job)


def launches_of(
    compiled: Any, arch: str, arguments: dict[str, Any], copies: SpacedCopies
) -> tuple[Binary, list[Job]]:
    context, engine = _NotingContext(arch), ExecutionEngine(compiled.ir_module, opt_level=0)
    calls = CudaCalls(context, lambda: nowhere)
    callbacks = cute_host.callbacks(calls, context.binaries)
    for name, callback in callbacks.items():
        engine.raw_register_runtime(name, ctypes.cast(callback, ctypes.c_void_p))

    def call(name: str, *addresses: int) -> None:
        """A function of the engine takes the address of each argument, and then the result's."""
        status = ctypes.c_int32()
        packed = (ctypes.c_void_p * (len(addresses) + 1))(*addresses, ctypes.addressof(status))
        with suppress(Stopped), calls.raising():
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(name))(packed)
        if status.value:
            reasons = [each.message for each in context.observer.findings]
            raise ValueError("; ".join(reasons) or f"the host code ends with error {status.value}")

    library, device = ctypes.c_void_p(), ctypes.c_int32(0)
    its_address = ctypes.c_void_p(ctypes.addressof(library))
    call("cuda_init", ctypes.addressof(its_address))
    call("cuda_load_to_device", ctypes.addressof(its_address), ctypes.addressof(device))
    pointers, _kept_alive = compiled.execution_args.generate_execution_args((), arguments)
    addresses = [getattr(each, "value", each) for each in pointers]
    if not all(addresses):
        raise TypeError("an argument is a placeholder that is only for compiling: give a real one")
    with copies.passed_in(addresses):
        call(compiled.function_name, *addresses)
    (binary,) = context.binaries.values()
    return binary, context.jobs
