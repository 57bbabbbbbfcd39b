"""What Triton's launcher asks for, and what `from_triton` or an emulated device must do for it."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from labkit.core.launch import Entry
from labkit.emulator import Region
from labkit.foreign.frontends.triton_arguments import Parameter
from labkit.hardware.targets import Target
from labkit.results import Finding
from labkit.results.findings import Dim3


@dataclass(frozen=True)
class TritonLaunch:
    name: str
    entry: Entry
    grid: Dim3  # in blocks, of which it may have none
    threads: int
    shared_mem: int
    options: dict[str, Any]  # `cluster`, `cooperative` and `overlap`, as any launch takes them
    stream: Any
    parameters: list[Parameter]
    casts_to_pointers: bool  # whether the kernel makes pointers from integers


class Backend(ABC):
    target: Target
    each_config = False  # whether autotuning runs every configuration, and not only the first
    configuration = ""  # the autotuner's, while it launches a kernel

    @abstractmethod
    def device(self) -> Any:
        """Triton keeps its compiled kernels by this."""

    @abstractmethod
    def stream(self, device: Any) -> Any: ...

    @abstractmethod
    def launch(self, launch: TritonLaunch) -> None: ...

    @abstractmethod
    def memory_of(self, arrays: dict[str, Any]) -> AbstractContextManager[dict[str, Region]]:
        """The bytes behind these arguments, to be read or written, under an argument's name."""

    @abstractmethod
    def repeating(self) -> AbstractContextManager[None]:
        """Inside, a launch is repeated for a check. It is not counted, and prints nothing."""

    @abstractmethod
    def report(self, finding: Finding) -> None:
        """A mistake in the use of the autotuner."""

    def pass_over(self, name: str, why: Exception) -> None:  # noqa: B027
        """The autotuner has met a configuration that does not fit."""
