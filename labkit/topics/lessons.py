"""The notebooks, and where each part of them will run on this machine."""

import json
from pathlib import Path

from labkit import gpu
from labkit.core.launch import gpu_for
from labkit.core.options import default_backend
from labkit.support.paths import NOTEBOOKS
from labkit.views.picture import Picture, table


def lessons(folder: Path = NOTEBOOKS) -> list[Path]:
    """The project's lessons, or those of a reader's copy."""
    return [folder / path.name for path in sorted(NOTEBOOKS.glob("*.ipynb"))]


def parts(lesson: Path) -> list[tuple[str, str, bool]]:
    """Each group of launches: its name, its target, and whether it is traced."""
    launches = json.loads(lesson.read_text(encoding="utf-8"))["metadata"]["labkit"]["launches"]
    return [(part["name"], part["arch"], part["traced"]) for part in launches]


def place(arch: str, traced: bool) -> str:
    return str((None if traced else gpu_for(arch, default_backend())) or "CPU emulator")


def draw_machine() -> Picture:
    rows: list[list[object]] = [
        [lesson.stem * (n == 0), name, place(arch, traced)]
        for lesson in lessons()
        for n, (name, arch, traced) in enumerate(parts(lesson))
    ]
    device = gpu.device()
    title = f"This machine has {device}" if device else "This machine has no usable NVIDIA GPU"
    return Picture(title, table(["notebook", "part", "runs on"], rows))
