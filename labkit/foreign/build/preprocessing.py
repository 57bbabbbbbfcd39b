"""What the preprocessor makes of a source, remembered for as long as its files stay as they are.

To run it takes longer than to emulate a small program. So its result is kept together with the
state of each file that it read, and of each place where a new header would be found before one of
those. If any of that has changed, it runs again.
"""

import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from labkit.compiler import cache
from labkit.foreign.build import tools
from labkit.foreign.build.plan import Plan, Step

# The preprocessor's line marker for a file that it enters. A system header's has the flag 3 too.
_ENTERED = re.compile(rb'^# \d+ "(.*)" 1( 3)?', re.MULTILINE)
_WORKING_DIRECTORY = re.compile(rb'^# \d+ ".*//"$', re.MULTILINE)
_READ_BY_ASSEMBLER = re.compile(rb'\.(incbin|include)\s*\\"')
# With -v, it lists the folders that it searches, and those that it would if they existed.
_SEARCHED = re.compile(r'^(?: (\S.*)|ignoring nonexistent directory "(.*)")$', re.MULTILINE)
_ASKS_FOR_HEADER = re.compile(rb'has_include\w*\s*\(\s*[<"]([^>"\n]+)', re.IGNORECASE)
_UNFORESEEABLE = re.compile(rb'__DATE__|__TIME|__has_include\w*\s*\(\s*[^<"\s]')
_YOUNGEST_NS = 10**9  # a file that was saved so lately could be saved again with the same stamp


def preprocessed(plan: Plan, passes: Sequence[Step], circumstances: object) -> cache.Entry:
    """It has the `digests` of the passes' outputs, unless those cannot stand for the source.

    Its `headers` say of each whether it is the system's.
    """
    commands = [portable(plan, step.command) for step in passes]
    key = cache.Inputs([commands, os.getcwd()])

    def state(watched: Sequence[str]) -> str:
        stamps = list(map(cache.stamp, watched))
        return cache.digest(ascii([circumstances, sorted(os.environ.items()), stamps]).encode())

    def run() -> cache.Entry:
        began = time.time_ns()
        succeeded, log = plan.run(_side_by_side(passes), "preprocessing")
        texts = [Path(step.output).read_bytes() for step in passes if succeeded]
        entered = (match for text in texts for match in _ENTERED.findall(text))
        headers = {unescaped(name): bool(flag) for name, flag in dict.fromkeys(entered)}
        if not succeeded or any(map(_READ_BY_ASSEMBLER.search, texts)):
            return {"headers": headers}
        entry: cache.Entry = {"headers": headers, "digests": [_digest(plan, t) for t in texts]}
        sources = [each for each in passes[0].words[1:] if os.path.isfile(each)]
        sources = [each for each in sources if each != passes[0].output]
        own = [name for name, is_system in headers.items() if not is_system]
        own = [*sources, *(each for each in own if not _is_toolkits(each))]
        if any(map(_UNFORESEEABLE.search, [*map(_read, own), *map(os.fsencode, commands)])):
            return entry
        watched = _places_to_watch(own, headers, log)
        now = state(watched)
        if all(stamp[-1] < began - _YOUNGEST_NS for stamp in map(cache.stamp, watched) if stamp):
            entry |= {"watched": watched, "state": now}
        return entry

    def is_current(entry: cache.Entry) -> bool:
        return "state" in entry and entry["state"] == state(entry["watched"])

    return cache.cached(lambda: key, run, is_current=is_current)


def _side_by_side(passes: Sequence[Step]) -> list[str]:
    """Commands for a shell, of which the last fails if a pass has."""
    started = [f'{{ {step.command} -v & jobs="$jobs $!"; }}' for step in passes]
    return ["jobs=", *started, 'for job in $jobs; do wait "$job" || exit; done']


def _places_to_watch(own: Sequence[str], headers: Collection[str], log: str) -> list[str]:
    """Each name that was included or asked about, in each folder that may have been searched."""
    listed = [found or absent for found, absent in _SEARCHED.findall(log)]
    folders = {each for each in listed if os.path.isdir(each) or " -" not in each}
    folders |= {os.path.dirname(each) for each in own}
    prefixes = {os.path.join(each, "") for each in (*folders, *map(os.path.realpath, folders))}
    names = {each.removeprefix(p) for each in headers for p in prefixes if each.startswith(p)}
    files = [*own, *headers]
    names |= {os.fsdecode(n) for each in files for n in _ASKS_FOR_HEADER.findall(_read(each))}
    return sorted({*files, *(os.path.join(folder, name) for folder in folders for name in names)})


def _is_toolkits(header: str) -> bool:
    return os.path.realpath(header).startswith(tools.toolkit())


def _read(file: str) -> bytes:
    """A line marker can also name something that is no file, such as `<built-in>`."""
    return Path(file).read_bytes() if os.path.isfile(file) else b""


def _digest(plan: Plan, text: bytes) -> str:
    code = os.fsdecode(_WORKING_DIRECTORY.sub(b"", text))
    return cache.digest(os.fsencode(portable(plan, code)))


def portable(plan: Plan, text: str) -> str:
    return text.replace(str(plan.scratch), "$SCRATCH").replace(tools.toolkit(), "$CUDA")


def unescaped(name: bytes) -> str:
    """A file's name, from the C string that a compiler wrote for it."""
    return os.fsdecode(name.decode("unicode_escape").encode("latin-1"))
