"""The shape of a launch, as a program asks for it."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from labkit.foreign.runtime.errors import Lacking
from labkit.results.findings import Dim3

_FIELDS = struct.Struct("7IQQI")
_ATTRIBUTE = struct.Struct("i4x3I52x")
_COOPERATIVE, _CLUSTER, _OVERLAP, _UPDATABLE_FROM_DEVICE = 2, 4, 6, 13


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
        """A cudaLaunchConfig_t or a CUlaunchConfig. The other attributes only change the timing."""
        fields = _FIELDS.unpack(read(address, _FIELDS.size))
        shared_bytes, stream, start, count = fields[6:]
        listed = _ATTRIBUTE.iter_unpack(read(start, count * _ATTRIBUTE.size))
        given = {number: (x, y, z) for number, x, y, z in listed}
        if given.get(_UPDATABLE_FROM_DEVICE, (0,))[0]:
            raise Lacking("a launch that the device can update")
        cooperative = bool(given.get(_COOPERATIVE, (0,))[0])
        overlap, cluster = bool(given.get(_OVERLAP, (0,))[0]), given.get(_CLUSTER)
        return cls(fields[:3], fields[3:6], shared_bytes, stream, cluster, cooperative, overlap)
