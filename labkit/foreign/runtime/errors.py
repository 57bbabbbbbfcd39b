"""The ways in which a call can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from labkit.results import Finding


class Error(IntEnum):
    """The runtime's codes. The driver has the same numbers."""

    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INITIALIZATION = 3
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_DIRECTION = 21
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    UNSUPPORTED_LIMIT = 215
    PEER_ACCESS_UNSUPPORTED = 217
    INVALID_PTX = 218
    FILE_NOT_FOUND = 301
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600  # an answer, and so never the last error
    ILLEGAL_ADDRESS = 700
    OUT_OF_RESOURCES = 701
    PEER_ACCESS_ENABLED = 704
    PEER_ACCESS_NOT_ENABLED = 705
    CONTEXT_DESTROYED = 709
    ASSERT = 710
    ALREADY_REGISTERED = 712
    NOT_REGISTERED = 713
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILURE = 719
    COOPERATIVE_TOO_LARGE = 720
    NOT_PERMITTED = 800
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    CAPTURE_WRONG_THREAD = 908
    GRAPH_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912


# cuBLAS and cuRAND have codes of their own. By the start of a call's name: those that stand for
# some of the runtime's errors, and the one for all the others.
_LIBRARY_CODES = {
    "cublas": ({Error.INVALID_HANDLE: 1, Error.INVALID_VALUE: 7, Error.NOT_SUPPORTED: 15}, 13),
    "curand": (
        {Error.INVALID_HANDLE: 101, Error.NOT_SUPPORTED: 103, Error.INVALID_VALUE: 105},
        201,
    ),
}


def code_returned_by(call: str, error: int) -> int:
    if not (library := _LIBRARY_CODES.get(call[: len("cublas")])):
        return error
    codes, otherwise = library
    return codes.get(Error(error), otherwise)


class Refused(Exception):
    """The call returns this error. Programs often ignore that, so a reason becomes a warning."""

    def __init__(self, error: Error, why: str = "") -> None:
        self.error, self.why = error, why
        self.finding = Finding("fault", "warning", f"fails: {why}") if why else None


class Lacking(Exception):
    """The stand-in cannot do what this names, so the program is stopped."""


class Stopped(Exception):
    """The program is not to go on, and a finding already says why."""


def require(condition: object, why: str, error: Error = Error.INVALID_VALUE) -> None:
    if not condition:
        raise Refused(error, why)


def check_flags(flags: int, known: int = 0) -> None:
    require(not flags & ~known, f"there is no flag {flags & ~known:#x}")


def error_for(fault: Finding) -> Error:
    """What a GPU reports for it. What would hang one, or go unnoticed, is a plain failure."""
    if fault.kind == "trap" and "assertion" in fault.message:
        return Error.ASSERT
    is_freed = fault.kind == "lifetime" and any(site.on_host for site in fault.sites)
    if is_freed or fault.kind == "out-of-bounds":
        return Error.ILLEGAL_ADDRESS
    return Error.MISALIGNED_ADDRESS if fault.kind == "misaligned" else Error.LAUNCH_FAILURE


@contextmanager
def refusing(error: Error) -> Iterator[None]:
    """For the core's checks, which raise ValueError."""
    try:
        yield
    except ValueError as why:
        raise Refused(error, str(why)) from None
