"""Compilation targets such as `sm_90a`, the GPUs that can run each, and their launch limits."""

import re
from dataclasses import dataclass

WARP = 32
WARPGROUP = 4 * WARP
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)

# The most shared memory that one block can opt in to, in KiB, by compute capability.
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_SHARED_KIB_ELSEWHERE = 99
PORTABLE_CLUSTER = 8  # blocks. Hopper and the large Blackwells can be asked for twice as many
# The card that the emulator stands for where a limit depends on that, and its SMs.
_CARDS = {
    75: ("T4", 40),
    80: ("A100", 108),
    86: ("RTX 3090", 82),
    89: ("RTX 4090", 128),
    90: ("H100", 132),
    100: ("B200", 148),
    120: ("RTX 5090", 170),
}


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


@dataclass(frozen=True)
class Target:
    capability: int  # 90 is compute capability 9.0
    suffix: str = ""  # "a": this chip alone; "f": its family; "": this chip and all later ones

    @classmethod
    def parse(cls, arch: str) -> "Target":
        match = re.fullmatch(r"sm_(\d{2,3})([af]?)", str(arch))
        if not match:
            raise ValueError(f"arch must look like 'sm_80', 'sm_90a' or 'sm_100a', not {arch!r}")
        return cls(int(match[1]), match[2])

    def __str__(self) -> str:
        return f"sm_{self.capability}{self.suffix}"

    @property
    def max_shared_bytes(self) -> int:
        return 1024 * _SHARED_KIB.get(self.capability, _SHARED_KIB_ELSEWHERE)

    @property
    def max_cluster(self) -> int:
        if self.capability < 90:
            return 1
        return PORTABLE_CLUSTER * (2 if self.capability < 110 else 1)

    @property
    def typical_card(self) -> tuple[str, int]:
        return _CARDS[max(each for each in _CARDS if each <= max(self.capability, 75))]

    def runs_on(self, chip: "Target") -> bool:
        """Whether PTX written for this target can be assembled for `chip`."""
        if self.suffix == "a":
            return chip.capability == self.capability
        if self.suffix == "f" and chip.capability // 10 != self.capability // 10:
            return False
        return chip.capability >= self.capability


OLDEST = Target(75)  # that CUDA 13 compiles for
