"""C++ names, read back from the symbols that the compiler makes of them."""

import ctypes
from functools import cache


@cache
def demangle(symbol: str) -> str:
    """The declaration, or "" if this is not a mangled name."""
    if not symbol.startswith("_Z"):
        return ""
    decode = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    decode.restype = ctypes.c_void_p
    text = ctypes.c_char_p(decode(symbol.encode(), None, None, ctypes.byref(ctypes.c_int())))
    declaration = (text.value or b"").decode()
    ctypes.CDLL(None).free(text)
    return declaration
