"""The notebooks, and where each part of them will run on this machine."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from labkit import gpu
from labkit.core.launch import gpu_for
from labkit.core.options import default_backend
from labkit.support.paths import NOTEBOOKS

if TYPE_CHECKING:
    from labkit.views.picture import Picture

# Named here, because a reader's own notebooks lie in the same folder.
_LESSONS = (
    "00_start_here",
    "01_tmem_lane_mapping",
    "02_umma_qk_gemm",
    "03_escha_decode",
    "04_muh_policies",
    "05_tile_rma",
    "06_debugging_clinic",
    "07_qk_pipeline",
    "08_clusters_and_pairs",
    "09_block_scaled_mma",
    "10_your_own_code",
    "11_measuring_a_gpu",
    "12_streams_and_waits",
    "13_why_is_it_slow",
)
CLAIMS_TAG = "claims"  # on a cell of asserts, which tests what a lesson says
UNREADABLE = "its file is missing or damaged"


def lessons(folder: Path = NOTEBOOKS) -> list[Path]:
    """The project's lessons, or those of a reader's copy."""
    return [folder / f"{name}.ipynb" for name in _LESSONS]


def parts(lesson: Path) -> list[tuple[str, str, bool]]:
    """Each group of launches: its name, its target, and whether it is traced.

    There are none if the reader has moved or damaged the lesson, which must not stop another.
    """
    try:
        launches = json.loads(lesson.read_bytes())["metadata"]["labkit"]["launches"]
        return [(part["name"], part["arch"], part["traced"]) for part in launches]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def place(arch: str, traced: bool) -> str:
    return str((None if traced else gpu_for(arch, default_backend())) or "CPU emulator")


def draw_machine() -> "Picture":
    from labkit.views.picture import Picture, table  # which would slow every command's start

    rows: list[list[object]] = []
    for lesson in lessons():
        found = [[name, place(arch, traced)] for name, arch, traced in parts(lesson)]
        for n, part in enumerate(found or [[UNREADABLE, ""]]):
            rows.append([lesson.stem * (n == 0), *part])
    device = gpu.device()
    title = f"This machine has {device}" if device else "This machine has no usable NVIDIA GPU"
    return Picture(title, table(["notebook", "part", "runs on"], rows))
