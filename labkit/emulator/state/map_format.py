"""A tensor map's 128 bytes. The real layout is private to the driver, so this one is our own.

Its fields have the names and codes of `tensormap.replace`, by which a kernel can build one.
"""

from functools import lru_cache

import numpy as np

from labkit.hardware.descriptors import SWIZZLES
from labkit.hardware.tensor_maps import ELEMENT_TYPES, MAX_RANK, TensorLayout

FORMAT = np.dtype(
    [
        ("global_address", "i8"),
        ("global_stride", "i8", MAX_RANK),
        *((name, "u4", MAX_RANK) for name in ("global_dim", "box_dim", "element_stride")),
        *(
            (name, "u4")
            for name in "rank elemtype interleave_layout swizzle_mode fill_mode".split()
        ),
    ]
)
FIELDS = {name: field[:2] for name, field in (FORMAT.fields or {}).items()}  # dtype and offset


def encode(layout: TensorLayout, address: int) -> bytes:
    record, rank = np.zeros((), FORMAT), len(layout.sizes)
    record["global_address"], record["rank"] = address, rank - 1
    record["global_stride"][: rank - 1] = layout.strides
    record["global_dim"][:rank], record["box_dim"][:rank] = layout.sizes, layout.box
    record["element_stride"] = 1
    record["elemtype"], record["fill_mode"] = layout.element_type, layout.nan_fill
    record["swizzle_mode"] = SWIZZLES.index(layout.swizzle)
    return record.tobytes()


@lru_cache(maxsize=64)
def decode(data: bytes) -> tuple[TensorLayout, int]:
    """Raises ValueError for an illegal map, and NotImplementedError for a rare legal one."""
    record = np.frombuffer(data, FORMAT)[0]
    rank = int(record["rank"]) + 1
    if not record["global_address"] or rank > MAX_RANK:
        raise ValueError("these bytes were not made by labkit.tensor_map or tensormap.replace")
    if record["interleave_layout"] or (record["element_stride"][:rank] > 1).any():
        raise NotImplementedError("a tensor map with interleaving or element strides")
    if record["elemtype"] not in ELEMENT_TYPES or record["swizzle_mode"] >= len(SWIZZLES):
        raise NotImplementedError("this tensor map's element type or swizzle")
    layout = TensorLayout(
        int(record["elemtype"]),
        tuple(record["global_dim"][:rank].tolist()),
        tuple(record["global_stride"][: rank - 1].tolist()),
        tuple(record["box_dim"][:rank].tolist()),
        SWIZZLES[record["swizzle_mode"]],
        bool(record["fill_mode"]),
    )
    return layout, int(record["global_address"])
