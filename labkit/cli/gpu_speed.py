"""`labkit bench escha`."""

import json
import sys
from pathlib import Path

from labkit import gpu
from labkit.topics.escha import speed


def report(record: Path | None) -> int:
    if not gpu.device():
        print(speed.table(speed.recorded()))
        print(f"\nNothing was measured, because {gpu.why_absent()}.", file=sys.stderr)
        return 1
    measurements = speed.measure()
    print(speed.table(measurements))
    if record:
        recording = measurements | {"command": "labkit bench escha"}
        record.write_text(json.dumps(recording, indent=1) + "\n", encoding="utf-8")
    return 0
