"""What a run remembers of its launch, so that it can be profiled afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit import emulator
from labkit.emulator import DeviceMemory, Plan
from labkit.job import Binary, Job


class PastLaunch:
    """It keeps no array alive and copies none, so it knows only what they hold now."""

    def __init__(self, binary: Binary, job: Job, seed: int, memory: DeviceMemory) -> None:
        self._binary, self._seed, self._memory = binary, seed, memory
        self._addresses = [memory.map(each, job.name).base for each in job.buffers]
        buffers = [replace(each, host=None, owner=None) for each in job.buffers]
        self._job = replace(job, buffers=buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        """A run can be pickled, but this belongs to one process, and comes back as None."""
        return type(None), ()

    def plan(self) -> Plan | None:
        """None if one of its arrays is gone."""
        buffers = []
        for buffer, address in zip(self._job.buffers, self._addresses, strict=True):
            if buffer.table:  # which each launch fills in
                buffers.append(replace(buffer, host=np.zeros(buffer.size, np.uint8)))
            elif region := self._memory.find(address):
                buffers.append(replace(buffer, host=region.data))
            else:
                return None
        return emulator.plan(
            self._binary, replace(self._job, buffers=buffers), self._seed, self._memory
        )
