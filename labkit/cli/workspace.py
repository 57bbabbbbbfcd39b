"""A copy of the notebooks, kernels and docs for a reader, whose edits are never replaced."""

import hashlib
import json
import re
from pathlib import Path

from labkit.compiler import headers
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


def _needing(old_kernels: set[Path]) -> set[Path]:
    """The shipped files that may fail beside an earlier release's copy of these.

    A new header still serves the kernels of an earlier release, but not the other way round.
    """
    kernels = paths.ROOT / "kernels"

    def with_its_headers(file: Path) -> set[Path]:
        text = file.read_text("utf-8")
        return set(map(Path, headers.gather(str(file), text, [file.parent, kernels])))

    sources = (each for each in _shipped() if each.is_relative_to(kernels))
    found = {each for each in sources if with_its_headers(each) & old_kernels}
    topics = "|".join({re.escape(each.parent.name) for each in found})
    uses_one = re.compile(rf"from labkit\.topics import .*\b({topics})\b")
    notebooks = lessons(paths.ROOT / "notebooks")
    return found | {each for each in notebooks if uses_one.search(each.read_text("utf-8"))}


def update(folder: Path) -> None:
    """Add what is missing, and renew the files that are still as they were copied."""
    if folder.resolve().is_relative_to(paths.ROOT) and not paths.IS_INSTALLED:
        raise ValueError(f"{folder} is inside the checkout, whose own files can be edited")
    marker, due, old_kernels = folder / paths.WORKSPACE_MARKER, {}, set()
    copied = _copied_before(marker)
    for shipped in _shipped():
        name, latest = shipped.relative_to(paths.ROOT).as_posix(), _digest(shipped)
        present = _digest(folder / name) if (folder / name).exists() else None
        if present == latest:
            copied[name] = latest
        elif present is None or present == copied.get(name):
            due[shipped] = name
        elif copied.get(name) != latest:
            print(f"Kept your {name}. This release has another: rename yours to get it.")
            if name.startswith("kernels/"):
                old_kernels.add(shipped)
    if old_kernels and (held := sorted(due.keys() & _needing(old_kernels))):
        names = ", ".join(due.pop(each) for each in held)
        print(f"These need this release's kernels, so they wait until then: {names}.")
    for shipped, name in due.items():
        _write(folder / name, shipped.read_bytes())
        copied[name] = _digest(shipped)
    record = {"format_version": FORMAT_VERSION, "files": copied}
    _write(marker, json.dumps(record, indent=1).encode())
    if due:
        print(f"Copied {counted(len(due), 'file')} to {folder.resolve()}, for you to edit.")
