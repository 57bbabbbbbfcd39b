"""The bytes that a launch found and those that it left, kept so that it need not run again."""

from dataclasses import dataclass

import numpy as np

from labkit.emulator import DeviceMemory, Pages, Region, Touches, stored_bytes


@dataclass(frozen=True)
class _Contents:
    """Some of a region's bytes."""

    span: slice
    data: bytearray  # which, unlike an array, is compared only as far as its first difference
    doubts: bytes | None  # None if all are defined

    @classmethod
    def of(cls, region: Region, span: slice) -> "_Contents":
        return cls(span, bytearray(region.data[span].data), _doubts_in(region, span))

    def are_in(self, region: Region) -> bool:
        span = self.span
        return self.data == region.data[span].data and self.doubts == _doubts_in(region, span)

    def put_in(self, region: Region, is_stored: np.ndarray) -> None:
        """Only where the kernel stored, since the host may be using the bytes in between."""
        np.copyto(region.data[self.span], np.frombuffer(self.data, np.uint8), where=is_stored)
        if self.doubts:
            region.ensure_doubts()[self.span] = np.frombuffer(self.doubts, np.uint8)
        elif region.doubts is not None:
            region.doubts[self.span] = 0


def _doubts_in(region: Region, span: slice) -> bytes | None:
    if region.doubts is None or not np.count_nonzero(region.doubts[span]):
        return None
    return region.doubts[span].tobytes()


@dataclass(frozen=True)
class Change:
    """What a launch found in one region, and what it stored there."""

    base: int
    found: list[_Contents]
    stores: list[tuple[_Contents, np.ndarray]]  # each with a mask of the bytes that were stored

    @classmethod
    def of(cls, pages: Pages, touched: list[Touches]) -> "Change":
        region, found, stores = pages.region, [], []
        for span in pages.kept_spans():
            if not _Contents.of(pages.original, span).are_in(region):
                is_stored = stored_bytes(touched, region.base, span)
                stores.append((_Contents.of(region, span), is_stored))
        for span in pages.touched_spans():
            pages.keep(span)
            found.append(_Contents.of(pages.original, span))
        return cls(region.base, found, stores)

    @property
    def size(self) -> int:
        changed = sum(2 * len(each.data) for each, _ in self.stores)
        return changed + sum(len(each.data) for each in self.found)

    @property
    def leaves_doubts(self) -> bool:
        return any(contents.doubts for contents, _ in self.stores)

    def applies_to(self, region: Region, memory: DeviceMemory) -> bool:
        for contents in self.found:
            memory.bring(region, contents.span)
            if not contents.are_in(region):
                return False
        return True

    def apply_to(self, region: Region) -> None:
        for contents, is_stored in self.stores:
            contents.put_in(region, is_stored)
