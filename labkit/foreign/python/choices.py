"""What a user can choose about the emulation of a Python program."""

from dataclasses import dataclass, field

from labkit.core.options import checked_checking
from labkit.foreign.settings import Settings, Traced
from labkit.hardware.targets import OLDEST, Target

# Not this machine's GPU: to ask for that would load the real driver, which labkit has to replace.
DEFAULT_ARCH = "sm_100a"


@dataclass(frozen=True)
class Choices:
    """These are plain values, so that child processes can inherit them as JSON."""

    arch: str = DEFAULT_ARCH
    devices: int = 1
    seed: int = 0
    timeout: float | None = None  # of each launch
    keep_going: bool = False
    ignore: list[str] = field(default_factory=list)
    schedules: int = 1
    each_config: bool = False  # whether autotuning checks every configuration

    def settings(self, trace: Traced = False) -> Settings:
        """It raises ValueError or TypeError for a bad choice."""
        if Target.parse(self.arch).capability < OLDEST.capability:
            raise ValueError(f"arch must be {OLDEST} or later, not {self.arch}")
        checking = checked_checking(self.keep_going, self.ignore, self.schedules)
        return Settings.checked(
            "emulator", True, trace, self.seed, self.timeout, checking, self.devices
        )
