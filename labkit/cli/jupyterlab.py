"""`labkit lab`: JupyterLab, with our extension and settings, open at a notebook."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from labkit.cli import workspace
from labkit.support import paths

_OURS = Path(__file__).resolve().parents[1] / "jupyter"
_FIRST_LESSON = "notebooks/00_start_here.ipynb"


def jupyter_command(options: Sequence[str]) -> list[str]:
    # GPU containers usually have no user but root. The token and loopback stay as they are.
    # A browser that did not ask again would keep an old extension after an upgrade.
    command = [sys.executable, "-m", "jupyterlab", "--allow-root", "--LabApp.cache_files=False"]
    if any("root_dir" in text or "notebook-dir" in text for text in options):
        return [*command, *options]
    name = _path_among(options)
    if name and Path(name).is_file():
        options = [text for text in options if text != name]
        file = Path(name).resolve()
        root = _root_for(file)
    elif any(Path(text).exists() for text in options):
        return [*command, *options]
    else:
        root = workspace.existing() or (workspace.DEFAULT if paths.IS_INSTALLED else paths.ROOT)
        root = root.resolve()
        if root != paths.ROOT:
            workspace.update(root)
        file = root / _FIRST_LESSON
    return [
        *command,
        *options,
        f"--ServerApp.root_dir={root}",
        f"--LabApp.default_url=/lab/tree/{quote(file.relative_to(root).as_posix())}",
    ]


def _path_among(options: Sequence[str]) -> str | None:
    """The first word, or a notebook anywhere. Any other word could be an option's value."""
    for position, text in enumerate(options):
        if not text.startswith("-") and (position == 0 or text.endswith(".ipynb")):
            if not Path(text).exists():
                raise ValueError(f"there is no file or folder {Path(text).absolute()}")
            return text
    return None


def _root_for(file: Path) -> Path:
    """A lesson is served from above the notebooks, so that its kernels and docs can be opened."""
    for folder in file.parents:
        if (folder / paths.WORKSPACE_MARKER).is_file():
            workspace.update(folder)
            return folder
        if folder == paths.ROOT:
            return folder
    return file.parent


def become(command: Sequence[str]) -> NoReturn:
    for name in ("JUPYTER_PATH", "JUPYTER_CONFIG_PATH"):
        os.environ[name] = os.pathsep.join(filter(None, (os.environ.get(name), str(_OURS))))
    sys.stdout.flush()
    os.execv(sys.executable, list(command))
