"""Where the kernels and notebooks are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent
KERNELS = ROOT / "kernels"
NOTEBOOKS = ROOT / "notebooks"
