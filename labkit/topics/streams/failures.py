"""How often each program's missing wait really gives a wrong answer on a GPU."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

from labkit import gpu
from labkit.topics.streams.programs import BATCHES, UPLOAD, Example
from labkit.views.picture import Picture, table

RECORDING = Path(__file__).with_name("data") / "failures.json"
TRIES = 1000
_SIZES = {UPLOAD: (32, 1024, 32_768, 262_144), BATCHES: (10, 1000, 10_000, 100_000)}


def measure() -> dict[str, Any]:
    """On this machine's GPU, which must be a Hopper."""
    programs = {
        example.path.name: [
            {
                "size": size,
                "wrong": _wrong(example, size),
                "wrong_if_repaired": _wrong(example.repaired(), size),
            }
            for size in sizes
        ]
        for example, sizes in _SIZES.items()
    }
    card = str(gpu.device())
    return {
        "format_version": 1,
        "card": card,
        "driver": gpu.driver_version(),
        "tries": TRIES,
        "programs": programs,
    }


def _wrong(example: Example, size: int) -> int:
    with redirect_stdout(StringIO()):
        _, _, wrong, *_ = example.run(size, TRIES, backend="gpu").stdout.split()
    return int(wrong)


def recorded(example: Example) -> list[dict[str, int]]:
    return list(json.loads(RECORDING.read_bytes())["programs"][example.path.name])


def draw_failures(example: Example) -> Picture:
    recording = json.loads(RECORDING.read_bytes())
    rows: list[list[object]] = [
        [f"{row['size']:,}", f"{row['wrong']:,}", f"{row['wrong_if_repaired']:,}"]
        for row in recorded(example)
    ]
    return Picture(
        f"{example.path.name} on a real GPU: wrong answers in {recording['tries']:,} tries",
        table([example.size_name, "without the wait", "with the wait"], rows),
        origin=(
            f"Recorded on {recording['card']}, driver {recording['driver']}, by "
            "python -m tools.record_stream_failures."
        ),
    )
