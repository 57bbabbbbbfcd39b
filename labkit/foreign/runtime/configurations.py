"""The shape of a launch, as a program asks for it."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

from labkit.foreign.runtime.errors import Lacking, require
from labkit.results.findings import Dim3

_FIELDS = struct.Struct("7IQQI")
_ATTRIBUTE = struct.Struct("i4x3I52x")
_COOPERATIVE, _CLUSTER, _OVERLAP, _CARVEOUT = 2, 4, 6, 14
_TIMING = (0, 1, 5, 8, 9, 10, 11, _CARVEOUT, 16)  # priorities, caching and placement
_LACKING = {
    7: "the launch attribute ProgrammaticEvent",
    12: "the launch attribute LaunchCompletionEvent",
    13: "a launch that the device can update",
}


@dataclass(frozen=True)
class Configuration:
    grid: Dim3
    block: Dim3
    shared_bytes: int
    stream: int = 0
    cluster: Dim3 | None = None
    cooperative: bool = False
    overlap: bool = False  # it may begin before the launch in front of it has ended

    @classmethod
    def read(cls, read: Callable[[int, int], bytes | bytearray], address: int) -> "Configuration":
        """A cudaLaunchConfig_t or a CUlaunchConfig."""
        require(address, "its configuration is a null pointer")
        fields = _FIELDS.unpack(read(address, _FIELDS.size))
        shared_bytes, stream, start, count = fields[6:]
        listed = _ATTRIBUTE.iter_unpack(read(start, count * _ATTRIBUTE.size))
        asked = cls(fields[:3], fields[3:6], shared_bytes, stream)
        for number, x, y, z in listed:
            asked = asked.with_attribute(number, (x, y, z))
        return asked

    def with_attribute(self, number: int, value: Dim3) -> "Configuration":
        if number == _CLUSTER:
            return replace(self, cluster=value if any(value) else None)
        if number == _COOPERATIVE:
            return replace(self, cooperative=bool(value[0]))
        if number == _OVERLAP:
            return replace(self, overlap=bool(value[0]))
        if number in _LACKING and value[0]:
            raise Lacking(_LACKING[number])
        require(number in (*_TIMING, *_LACKING), f"a launch has no attribute {number}")
        is_percentage = value[0] <= 100 or value[0] == 2**32 - 1
        require(number != _CARVEOUT or is_percentage, "its carveout is not a percentage")
        return self
