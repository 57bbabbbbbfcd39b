"""`labkit bench` for a topic, whose `speed` module measures, and holds a recording."""

import importlib
import sys
from pathlib import Path

from labkit import gpu

_TOPICS = {"hardware": "probes"}  # every other subject has its topic's name


def report(subject: str, record: Path | None) -> int:
    speed = importlib.import_module(f"labkit.topics.{_TOPICS.get(subject, subject)}.speed")
    if not gpu.device():
        print(speed.table(speed.recorded()))
        print(f"\nNothing was measured, because {gpu.why_absent()}.", file=sys.stderr)
        return 1
    measurements = speed.measure()
    print(speed.table(measurements))
    if record:
        speed.FORMAT.write(measurements, record)
    return 0
