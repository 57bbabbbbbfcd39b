"""The memory that outlives a launch: arrays, and the variables of each loaded module.

An address's high bits number a window of 64 GiB, with one region in its middle. So an index that
runs far off either end of an array still names that array. No window is ever used twice, so a
pointer that has outlived its array is a finding, and never leads to another.
"""

import itertools
import re
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np

from labkit.emulator.state.heap import Arena, Heap
from labkit.emulator.state.literals import integer, literal
from labkit.emulator.state.region import NEVER_WRITTEN, Region
from labkit.hardware.targets import align_up
from labkit.job import Binary, Buffer
from labkit.ptx.syntax import Function, PtxModule, Variable, type_bytes
from labkit.results import Finding

WINDOW_BITS = 36
SHARED, LOCAL, PARAMETERS, GRID_BARRIER, FIRST_ALLOCATION = range(1, 6)  # four are a launch's own
Doubt = Callable[[], Finding]  # makes what to report if such a value reaches the host
AFTER_LAST_USE = "free it only after its last use"
_CONSTANT_GAP = 4096
_MASKED = re.compile(r"(0[xX]\w+)\((.+)\)")
_INITIAL_ADDRESS = re.compile(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?(\+.+)?")


def base(window: int) -> int:
    return (2 * window + 1) << (WINDOW_BITS - 1)


SHARED_BASE = base(SHARED)


@cache
def piece_dtype(size: int) -> np.dtype:
    """A type that moves that many bytes as one."""
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


@dataclass(frozen=True)
class Statics:
    """A module's functions, and its `__device__` and `__constant__` variables."""

    addresses: dict[Variable | Function, int]
    regions: dict[str, Region]

    def by_identity(self) -> dict[Hashable, Region]:
        """The variables, for another build of the same source to use."""
        by_address = {region.base: region for region in self.regions.values()}
        return {
            _identity(each): by_address[address]
            for each, address in self.addresses.items()
            if isinstance(each, Variable)
        }

    def constants_from_short(self, addresses: np.ndarray) -> np.ndarray:
        """Whole addresses, for those of which only the low 32 bits were kept."""
        bases = np.array([each.base for each in self.regions.values() if each.space == "const"])
        if not (is_short := addresses >> 32 == 0).any() or not len(bases):
            return addresses
        numbers = np.searchsorted(bases % 2**32 - _CONSTANT_GAP // 2, addresses, "right") - 1
        return np.where(is_short, bases[numbers.clip(0)] >> 32 << 32 | addresses, addresses)


@dataclass(frozen=True)
class _HostArray:
    """Enough to find an array again without keeping it alive."""

    name: str
    base: int
    place: tuple[int, int, bool]  # its host address, its size, and whether it can be written
    owner: weakref.ref[np.ndarray]


class DeviceMemory:
    """It knows the arrays that Python passed. A whole program's allocations extend it."""

    starts_unwritten = False  # whether a region can have `doubts`

    def __init__(self, windows: Iterator[int] | None = None) -> None:
        self.doubts: dict[int, Doubt] = {}
        self.built_maps: dict[int, bytes] = {}  # the tensor maps that kernels wrote, by address
        self._windows = windows or itertools.count(FIRST_ALLOCATION)
        self._newest = 0
        self.heap = Heap(self.reserve)
        self.launches = 0
        # All the copies of a module share these. The key is its identity and a variable's name.
        self.managed_variables: dict[tuple[str, str], Region] = {}
        self._addresses: dict[Hashable, int] = {}  # by where the caller has the array
        self._arrays: dict[int, _HostArray] = {}  # by window, as are the variables
        self._variables: weakref.WeakValueDictionary[int, Region] = weakref.WeakValueDictionary()
        self._modules: weakref.WeakKeyDictionary[Binary, Statics] = weakref.WeakKeyDictionary()

    def reserve(self) -> int:
        """An address that nothing has had before."""
        self._newest = next(self._windows)
        return base(self._newest)

    def map(self, buffer: Buffer, kernel: str) -> Region:
        """An argument's memory. While it lives, it has the same address in every launch."""
        data = buffer.host
        assert data is not None
        place = data.ctypes.data, buffer.size, buffer.writable
        key = (buffer.device_address, buffer.size) if buffer.device_address else (place[:2], "host")
        if key not in self._addresses:
            address = self._addresses[key] = self.reserve() + buffer.skew
            if not buffer.device_address:  # the GPU owns that, and this is only a copy
                owner = data if buffer.owner is None else buffer.owner
                window = address >> WINDOW_BITS
                self._arrays[window] = _HostArray(
                    f"{buffer.name} of an earlier launch of {kernel}",
                    address,
                    place,
                    weakref.ref(owner, lambda _: self._forget(key, window)),
                )
        return Region(buffer.name, "global", self._addresses[key], data, buffer.writable)

    def _forget(self, key: Hashable, window: int) -> None:
        del self._addresses[key], self._arrays[window]

    def find(self, address: int) -> Region | None:
        """What a pointer that was kept from another launch leads to, if that still exists."""
        if not self.has_given_out(address):
            return None
        if arena := self.arena_at(address):
            return arena.region
        window = address >> WINDOW_BITS
        array = self._arrays.get(window)
        if not array or (owner := array.owner()) is None:
            return self._variables.get(window)
        start, size, writable = array.place
        layout = {"version": 3, "data": (start, False), "shape": (size,), "typestr": "|u1"}
        data = np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner))
        return Region(array.name, "global", array.base, data, writable)

    def bring(self, region: Region, span: slice) -> None:
        """A launch is about to use these bytes. A region that is a copy fills them in now."""

    def arena_at(self, address: int) -> Arena | None:
        return self.heap.arenas.get(base(address >> WINDOW_BITS))

    def has_window_to_itself(self, region: Region) -> bool:
        return True

    def group(self, addresses: np.ndarray) -> np.ndarray:
        """A number for each, which is the same for those that lead to one region."""
        return addresses >> WINDOW_BITS

    def absence(self, address: int) -> Finding:
        """Why `find` has nothing there. The message is to follow one that describes the access."""
        if self.heap.had_arena_at(base(address >> WINDOW_BITS)):
            why = "which was on the heap until it was freed"
            return Finding("lifetime", "error", why, fix=AFTER_LAST_USE)
        if self.has_given_out(address):
            why = "which was kept from an earlier launch, and whose array is gone or out of reach"
            fix = "keep that array alive, and pass it to this launch too"
            return Finding("lifetime", "error", why, fix=fix)
        why = "through a null pointer" if abs(address) < 2**32 else "which is in no allocation"
        return Finding("out-of-bounds", "error", why)

    def doubt(self, doubt: Doubt) -> int:
        """The byte that stands for it in a region's `doubts`. Past 254, they share the last."""
        known = next((key for key, each in self.doubts.items() if each == doubt), None)
        key = known or min(NEVER_WRITTEN + 1 + len(self.doubts), 255)
        self.doubts.setdefault(key, doubt)
        return key

    def has_given_out(self, address: int) -> bool:
        window = address >> WINDOW_BITS
        return FIRST_ALLOCATION <= window <= self._newest and address >= base(window)

    def load(self, binary: Binary) -> Statics:
        """The module's variables live as long as `binary` does."""
        if binary not in self._modules:
            # The unoptimised copy runs on the same objects, so it shares the functions' addresses.
            copies = [binary, binary.unoptimised] if binary.unoptimised else [binary]
            names = dict.fromkeys(name for each in copies for name in each.syntax.functions)
            start = self.reserve()
            code = {name: start + 16 * number for number, name in enumerate(names)}
            managed = {
                _identity(variable): region
                for variable in binary.syntax.variables
                if (region := self.managed_variables.get((binary.identity, variable.name)))
            }
            self._modules[binary] = self._place(binary.syntax, code, managed)
            if twin := binary.unoptimised:
                variables = self._modules[binary].by_identity()
                self._modules[twin] = self._place(twin.syntax, code, variables)
        return self._modules[binary]

    def load_in_place_of(self, other: Binary, binary: Binary) -> Statics:
        """`binary` is another build of the same source, which is to use `other`'s variables."""
        if binary not in self._modules:
            loaded, start = self.load(other), self.reserve()
            code = {name: start + 16 * n for n, name in enumerate(binary.syntax.functions)}
            code |= {f.name: at for f, at in loaded.addresses.items() if isinstance(f, Function)}
            self._modules[binary] = self._place(binary.syntax, code, loaded.by_identity())
        return self._modules[binary]

    def function_at(self, address: int) -> Function | None:
        """In any module that is loaded."""
        for statics in self._modules.values():
            for symbol, its_address in statics.addresses.items():
                if its_address == address and isinstance(symbol, Function):
                    return symbol
        return None

    def _place(
        self, module: PtxModule, code: dict[str, int], existing: dict[Hashable, Region]
    ) -> Statics:
        """`code` has the address of each function, by its name."""
        declared = [*module.variables, *(v for f in module.functions.values() for v in f.variables)]
        variables = [each for each in declared if each.space in ("global", "const")]
        addresses: dict[Variable | Function, int] = {
            function: code[name] for name, function in module.functions.items()
        }
        kept = {each: existing[key] for each in variables if (key := _identity(each)) in existing}
        addresses |= {v: kept[v].base if v in kept else self.reserve() for v in variables}
        # A constant's address may be cut to its low 32 bits, so those differ too.
        low_bits = _CONSTANT_GAP
        for each in (each for each in variables if each.space == "const"):
            addresses[each] += 0 if each in kept else low_bits
            low_bits += align_up(each.size, _CONSTANT_GAP) + _CONSTANT_GAP
        regions = {}
        for number, each in enumerate(variables):
            data = _initial_bytes(module, each, addresses)
            region = Region(each.name, each.space, addresses[each], data, each.space == "global")
            region = self._variables[region.base >> WINDOW_BITS] = kept.get(each, region)
            # Functions can each have a variable of one name, and only the module's is asked for.
            regions[each.name if each.name not in regions else f"{each.name}#{number}"] = region
        return Statics(addresses, regions)


def _identity(variable: Variable) -> Hashable:
    """The compiler numbers its strings anew in each build, so a name alone is not enough."""
    return variable.name, variable.size, *variable.initial


def _initial_bytes(
    module: PtxModule, variable: Variable, addresses: dict[Variable | Function, int]
) -> np.ndarray:
    size = type_bytes(variable.type)

    def address_in(text: str) -> int | None:
        """Such as `generic(name)+4`."""
        match = _INITIAL_ADDRESS.fullmatch(text)
        if match and isinstance(symbol := module.scope.find(match[1]), Variable | Function):
            return addresses[symbol] + integer(match[2] or "0")
        return None

    def encode(text: str) -> bytes:
        if masked := _MASKED.fullmatch(text):  # `0xFF00(value)` is one byte of the value
            mask, value = integer(masked[1]), address_in(masked[2]) or integer(masked[2])
            return ((value & mask) // (mask & -mask)).to_bytes(size, "little")
        if address := address_in(text):
            return (address % 2 ** (8 * size)).to_bytes(size, "little")
        return literal(text, variable.type).tobytes()

    data = np.zeros(variable.size, np.uint8)
    try:
        initial = b"".join(map(encode, variable.initial))
    except NotImplementedError as gap:
        raise NotImplementedError(f"{gap}, in the initial value of {variable.name}") from None
    data[: len(initial)] = np.frombuffer(initial, np.uint8)
    return data
