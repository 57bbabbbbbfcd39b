"""The variable to which the program assigns what it is now making, as a name for findings."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

_STORES = ("STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_NAME", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_LIBRARIES = ("labkit.", "torch.", "cupy.", "numba.", "cuda.")


def assigned_name() -> str | None:
    """`out`, during the call in `out = torch.empty(4)`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
        if frame.f_code.co_name in ("_call_impl", "backward"):  # which make many arrays
            return None
        frame = frame.f_back
    name = _target(frame.f_code, frame.f_lasti) if frame else None
    return None if name and name.startswith("@") else name  # as pytest's own variables do


@lru_cache(maxsize=4096)
def _target(code: CodeType, offset: int) -> str | None:
    instructions = _instructions(code)
    current = [each for each in instructions if each.offset <= offset][-1]
    later = [each for each in instructions if each.offset > offset]
    while later and later[0].positions == current.positions:  # the rest of the same call
        del later[0]
    match later:
        case [store, *_] if store.opname.startswith(_STORES):
            # Newer Pythons join two instructions into one, which then has two names.
            return store.argval[0] if isinstance(store.argval, tuple) else store.argval
        case [load, store, *_] if load.opname in _LOADS and store.opname == "STORE_ATTR":
            return f"{load.argval}.{store.argval}"
    return None


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))
