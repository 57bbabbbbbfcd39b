"""The PEs behind a heap: processes on GPUs, or emulated devices."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.launch import Entry, launch_task
from labkit.core.options import Options
from labkit.device.launches import result_of
from labkit.device.machine import Machine
from labkit.device.wording import Advice
from labkit.device.work import Work
from labkit.gpu import ipc, worker
from labkit.job import Job
from labkit.results import Device, Run
from labkit.support.child import Answer, Child, ChildDied

Launches = Mapping[int, tuple[Entry, Job]]  # by PE
PATIENCE = 120.0  # seconds for a PE to answer, beyond its kernel's time-out
_ADVICE = Advice(
    streams="have the one PE raise a signal after its access, and the other wait for that signal",
)


class PEFailed(RuntimeError):
    """A PE's process died, or stopped answering."""


def _conclude(work: Work) -> None:
    if work.run:
        work.run = result_of(work)


class EmulatedPEs:
    def __init__(self, count: int, size: int) -> None:
        self._heaps = [np.zeros(size, np.uint8) for _ in range(count)]
        self._machine = Machine(count, advice=_ADVICE, on_done=_conclude)
        for device in self._machine.devices:
            device.default_stream.name = f"PE {device.number}"

    def __str__(self) -> str:
        return f"{len(self._heaps)} separate heaps on the CPU emulator, in one process"

    def memory(self, seen_from: int, pe: int, offset: int, count: int, dtype: np.dtype) -> Any:
        return np.ndarray(count, dtype, self._heaps[pe], offset)

    def read(self, pe: int, offset: int, size: int) -> np.ndarray:
        return self._heaps[pe][offset : offset + size].copy()

    def write(self, pe: int, offset: int, data: np.ndarray) -> None:
        self._heaps[pe][offset : offset + data.size] = data

    def clear(self, offset: int, size: int) -> None:
        for heap in self._heaps:
            heap[offset : offset + size] = 0

    def run(self, launches: Launches, options: Options) -> list[Run]:
        machine, submitted = self._machine, []
        for pe, (entry, job) in launches.items():
            launch = launch_task(machine, entry.binary, job, options)
            submitted.append(machine.submit(machine.devices[pe].default_stream, launch))
        machine.wait(submitted)
        return [work.run for work in submitted if work.run]

    def close(self) -> None:
        self._heaps.clear()


@dataclass(frozen=True)
class _RemoteArray:
    """Device memory by its address in a PE's process, which means nothing in this one."""

    __cuda_array_interface__: dict[str, Any]
    dtype: np.dtype


@contextmanager
def _naming(pe: int) -> Iterator[None]:
    try:
        yield
    except ChildDied as death:
        raise PEFailed(f"PE {pe} died ({death})") from None


class ProcessPEs:
    def __init__(self, count: int, size: int, device: Device) -> None:
        self.device, self.children = device, [Child() for _ in range(count)]
        try:
            for child in self.children:
                child.start()
            made = self.call({pe: (ipc.allocate, pe, size) for pe in range(count)})
            own, handles, self.gpus = map(list, zip(*made, strict=True))
            # addresses[a][b] is where b's heap lies in a's process.
            self.addresses = self.call(
                {pe: (ipc.map_others, handles, pe, own[pe]) for pe in range(count)}
            )
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        gpus = len(set(self.gpus))
        where = f"{gpus} GPUs" if gpus > 1 else "one GPU"
        return f"{len(self.gpus)} processes on {where}, {self.device.name}, joined by CUDA IPC"

    def call(self, calls: Mapping[int, Sequence[Any]], patience: float = PATIENCE) -> list[Any]:
        """For each PE, the result of its (function, *args). They run at the same time."""
        deadline = time.monotonic() + patience
        answers = self._arrived()  # nothing was asked yet, but a death shows here too
        for pe, call in calls.items():
            with _naming(pe):
                self.children[pe].send(*call)
        while late := [pe for pe in calls if pe not in answers]:
            if time.monotonic() > deadline:
                raise PEFailed(f"PE {late[0]} did not answer within {patience:g} s")
            self.children[late[0]].has_answered(0.05)
            answers |= self._arrived()
        return [answers[pe].result() for pe in calls]

    def _arrived(self) -> dict[int, Answer]:
        answers = {}
        for pe, child in enumerate(self.children):
            if child.has_answered(0):
                with _naming(pe):
                    answers[pe] = child.receive()
        return answers

    def memory(self, seen_from: int, pe: int, offset: int, count: int, dtype: np.dtype) -> Any:
        address = self.addresses[seen_from][pe] + offset
        layout = {"shape": (count,), "typestr": f"|V{dtype.itemsize}", "data": (address, False)}
        return _RemoteArray(layout, dtype)

    def read(self, pe: int, offset: int, size: int) -> np.ndarray:
        return self.call({pe: (ipc.read, self.addresses[pe][pe] + offset, size)})[0]

    def write(self, pe: int, offset: int, data: np.ndarray) -> None:
        self.call({pe: (ipc.write, self.addresses[pe][pe] + offset, data)})

    def clear(self, offset: int, size: int) -> None:
        self.call({n: (ipc.clear, seen[n] + offset, size) for n, seen in enumerate(self.addresses)})

    def run(self, launches: Launches, options: Options) -> list[Run]:
        requests = {
            pe: worker.request(entry.binary.identity, entry.cubin_for(self.device), job)
            for pe, (entry, job) in launches.items()
        }
        answers, runs = self.call(requests, options.timeout + PATIENCE), []
        for (_, job), (outcome, contents) in zip(launches.values(), answers, strict=True):
            if not outcome.findings:
                worker.write_back(job, contents)
            runs.append(Run(job.name, self.device, outcome.stdout, outcome.findings))
        return runs

    def close(self) -> None:
        """Ending the processes unmaps and frees all that they held, whatever they were doing."""
        for child in self.children:
            child.stop()
