"""The one way to begin, write and read a recording, whatever it measures."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labkit import gpu
from labkit.views.picture import BadInput

Measurements = dict[str, Any]
LARGEST_FILE = 2**20
_HEADING = {"card": str, "driver": str, "command": str}
_KINDS = {
    dict: "a JSON object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
}


@dataclass(frozen=True)
class Format:
    command: str  # that makes such a recording
    shipped: Path
    fields: Mapping[str, type]  # those that it must have, besides its heading
    version: int = 1
    # By an older version: what turns its measurements into those of the next.
    upgrades: Mapping[int, Callable[[Measurements], Measurements]] = field(default_factory=dict)
    check: Callable[[Measurements], object] | None = None  # raises ValueError for a damaged file

    def heading(self) -> Measurements:
        """The start of a set of measurements, which says where they are made."""
        device = gpu.device()
        if not device:
            raise RuntimeError(f"timing needs a GPU, but {gpu.why_absent()}")
        return {"format_version": self.version, "card": device.name, "driver": gpu.driver_version()}

    def write(self, measurements: Measurements, path: Path) -> None:
        text = json.dumps(measurements | {"command": self.command}, indent=1) + "\n"
        path.write_text(text, encoding="utf-8")

    def recorded(self) -> Measurements:
        """The measurements that ship with labkit."""
        return self.read(self.shipped)

    def read(self, path: str | Path) -> Measurements:
        """A recording from any release so far. `BadInput` says what is wrong with another file."""
        path = Path(path).expanduser()
        try:
            with path.open("rb") as file:
                text = file.read(LARGEST_FILE + 1)
            if len(text) > LARGEST_FILE:
                raise ValueError(f"it is over the limit of {LARGEST_FILE:,} bytes")
            return self._checked(expect(json.loads(text), dict, "the file"))
        except (OSError, ValueError, RecursionError) as error:
            advice = f"`{self.command} --record FILE` makes one"
            raise BadInput(f"{path} cannot be read as a recording: {error}. {advice}") from None

    def upgraded(self, measurements: Measurements) -> Measurements:
        while (version := measurements["format_version"]) != self.version:
            measurements = self.upgrades[version](measurements) | {"format_version": version + 1}
        return measurements

    def _checked(self, measurements: Measurements) -> Measurements:
        if (version := measurements.get("format_version")) not in (self.version, *self.upgrades):
            raise ValueError(
                f"its format_version is {version!r}, and this labkit reads up to {self.version}"
            )
        for name, kind in {**_HEADING, **self.fields}.items():
            expect(measurements.get(name), kind, repr(name))
        try:
            measurements = self.upgraded(measurements)
            if self.check:
                self.check(measurements)
        except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise ValueError(f"a figure is missing or damaged ({error!r})") from None
        return measurements


def expect(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, (int, float) if kind is float else kind):
        raise ValueError(f"{name} is missing, or is not {_KINDS[kind]}")
    return value


def origin(measurements: Measurements) -> str:
    card = "{card}, driver {driver}".format(**measurements)
    if "command" in measurements:
        return f"Recorded on {card}, by `{measurements['command']}`"
    return f"Measured just now on {card}"
