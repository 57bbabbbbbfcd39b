"""A copy of the notebooks, kernels and docs for a reader, whose edits are never replaced."""

import hashlib
import json
from pathlib import Path

from labkit.support import paths
from labkit.support.files import replacing
from labkit.support.words import counted
from labkit.topics.lessons import lessons

FORMAT_VERSION = 1
DEFAULT = Path("labkit-workspace")


def existing() -> Path | None:
    """The one that we are in, or the one in the default place."""
    nearby = DEFAULT.resolve() if (DEFAULT / paths.WORKSPACE_MARKER).is_file() else None
    return paths.enclosing_workspace() or nearby


def _shipped() -> list[Path]:
    others = [*paths.ROOT.glob("kernels/**/*.cu*"), *paths.ROOT.glob("docs/*.*")]
    files = filter(Path.is_file, [*lessons(paths.ROOT / "notebooks"), *sorted(others)])
    return [file for file in files if file.parent.name != ".ipynb_checkpoints"]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _write(path: Path, data: bytes) -> None:
    """Half a file, left by an interrupt, would count as the reader's edit for ever."""
    with replacing(path) as draft:
        draft.write_bytes(data)


def _copied_before(marker: Path) -> dict[str, str]:
    """The digest that each file had when it was copied."""
    if not marker.exists():
        return {}
    try:
        record = json.loads(marker.read_bytes())
        version, files = record["format_version"], dict(record["files"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{marker} is damaged. Delete it: your files will be kept") from None
    if version != FORMAT_VERSION:
        raise ValueError(f"{marker} has format {version}, which needs a newer labkit")
    return files


def update(folder: Path) -> None:
    """Add what is missing, and renew the files that are still as they were copied."""
    if folder.resolve().is_relative_to(paths.ROOT) and not paths.IS_INSTALLED:
        raise ValueError(f"{folder} is inside the checkout, whose own files can be edited")
    marker, count = folder / paths.WORKSPACE_MARKER, 0
    copied = _copied_before(marker)
    for shipped in _shipped():
        name, latest = shipped.relative_to(paths.ROOT).as_posix(), _digest(shipped)
        present = _digest(folder / name) if (folder / name).exists() else None
        if present in (None, copied.get(name), latest):
            if present != latest:
                _write(folder / name, shipped.read_bytes())
                count += 1
            copied[name] = latest
        elif copied.get(name) != latest:
            print(f"Kept your {name}. This release has another: rename yours to get it.")
    record = {"format_version": FORMAT_VERSION, "files": copied}
    _write(marker, json.dumps(record, indent=1).encode())
    if count:
        print(f"Copied {counted(count, 'file')} to {folder.resolve()}, for you to edit.")
