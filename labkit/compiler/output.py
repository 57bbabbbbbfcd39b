"""What one pass of NVRTC gives."""

from typing import NamedTuple


class Output(NamedTuple):
    """All but the log is empty if the code was refused."""

    ptx: str
    cubin: bytes
    log: str
    symbols: dict[str, str]
