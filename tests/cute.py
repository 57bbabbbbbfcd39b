"""The tables that CuTe computed. Each file's `source` says how."""

import json
from pathlib import Path

import numpy as np


def _load(name):
    return json.loads((Path(__file__).parent / "data" / "cute" / f"{name}.json").read_text())


TMEM_MAPS = _load("tmem_ldst")["ldst"]
MMA_OPERANDS = _load("tmem_ldst")["mma_operands"]
TILES = _load("smem_descriptors")["cases"]
ATOM_TILES = _load("smem_descriptors")["cases_with_32_byte_atoms"]
INSTRUCTIONS = _load("instr_descriptors")["plain"]
SCALED_INSTRUCTIONS = _load("instr_descriptors")["block_scaled"]
LAYOUTS = _load("layouts")["layouts"]
SWIZZLES = {"none": 0, "32B": 32, "64B": 64, "128B": 128, "128B_atom32B": 128}


def tile_name(case):
    return "{dtype}-{major}-{swizzle}-{rows}x{k}".format(**case)


def map_name(entry):
    return "{shape}.x{num}".format(**entry) + ".packed" * entry["pack16"]


def offsets(case):
    """The byte offset of [row, k] from the tile's base."""
    row, k = np.indices((case["rows"], case["k"]))
    outer, inner = (row, k) if case["major"] == "K" else (k, row)
    chunk, within = np.divmod(inner * case["elem_bytes"], 16)
    return np.array(case["chunk_offsets"])[outer, chunk] + within


def in_tmem(name):
    """The lane, column and first bit of each element."""
    lane, bit = np.divmod(LAYOUTS[name], 2**21)
    return np.array([lane, *np.divmod(bit, 32)])
