"""What a reader calls a file, and the things in shared memory."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath

_MBARRIER_BYTES = 8


def path_ends_with(path: str, ending: str) -> bool:
    """By whole parts. Every path ends with nothing."""
    parts = PurePath(ending).parts
    return not parts or PurePath(path).parts[-len(parts) :] == parts


def array_at(address: int, arrays: Mapping[str, range]) -> str | None:
    return next((name for name, span in arrays.items() if address in span), None)


def mbarrier_names(inits: Mapping[int, str], arrays: Mapping[str, range]) -> dict[int, str]:
    """By address, from the source line of each one's init, or else from the variable that it is in.

    Those that share a name are numbered. One of which nothing is known is left out.
    """
    called = {}
    for address, line in sorted(inits.items()):
        objects = re.findall(r"(\w+)(?:\[[^]]*\])?(?:\.|->)init\(", line)
        name = array_at(address, arrays)
        if len(set(objects)) == 1:
            called[address] = objects[0]
        elif name and all(at in inits for at in arrays[name][::_MBARRIER_BYTES]):
            called[address] = name
    counts, seen = Counter(called.values()), Counter[str]()
    for address, name in called.items():
        if counts[name] > 1:
            called[address] = f"{name}[{seen[name]}]"
            seen[name] += 1
    return called
