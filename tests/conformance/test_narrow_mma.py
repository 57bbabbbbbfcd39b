"""No card has run these cases. Each result is worked out again here, an element at a time, from the
ISA's words and CuTe's layouts, with ml_dtypes' numbers. None of it uses `labkit.hardware`."""

import functools

import ml_dtypes
import numpy as np
import pytest

from labkit.conformance import narrow_mma
from labkit.conformance.narrow_mma import PROBES

TYPES = {
    "f16": (16, np.float16),
    "bf16": (16, ml_dtypes.bfloat16),
    "tf32": (32, np.float32),
    "s8": (8, np.int8),
    "u8": (8, np.uint8),
    "e4m3": (8, ml_dtypes.float8_e4m3fn),
    "e5m2": (8, ml_dtypes.float8_e5m2),
    "e2m1": (4, ml_dtypes.float4_e2m1fn),
    "e2m3": (6, ml_dtypes.float6_e2m3fn),
    "e3m2": (6, ml_dtypes.float6_e3m2fn),
    "ue4m3": (8, ml_dtypes.float8_e4m3fn),
    "ue8m0": (8, ml_dtypes.float8_e8m0fnu),
}
ROOM = {"f16": 16, "tf32": 32, "mxf4": 4, "mxf4nvf4": 4}  # bits for an element; otherwise 8
SCALES = {"mxf8f6f4": 1, "mxf4": 2, "mxf4nvf4": 4}


def fields(data, starts, element):
    """The numbers whose bits begin at these places in little-endian data."""
    (bits, dtype), whole = TYPES[element], int.from_bytes(np.ascontiguousarray(data), "little")
    mask = 0xFFFF_E000 if element == "tf32" else 2**bits - 1
    codes = [whole >> start & mask for start in starts]
    return np.array(codes, f"u{np.dtype(dtype).itemsize}").view(dtype).astype(float)


def shared_row(image, descriptor, row, chunks, element, room):
    """Each 16 bytes have their elements packed from the low end."""
    at, bits = descriptor.start + 16 * row, TYPES[element][0]
    data = [image.view("u1")[at + n * descriptor.lbo :][:16] for n in range(chunks)]
    starts = [128 * n + bits * k for n in range(chunks) for k in range(128 // room)]
    return fields(data, starts, element)


def held(words, element, room):
    """In TMEM or registers. In a byte, e2m1 takes bits 2 to 5."""
    shift = 2 * (element == "e2m1" and room == 8)
    return fields(words, range(shift, 32 * len(words), room), element)


def expanded(stored, nibbles, room):
    if room == 32:
        return np.ravel(
            [(x, 0) if n == 4 else (0, x) for x, n in zip(stored, nibbles, strict=True)]
        )
    pairs = stored.reshape(len(nibbles), 2, -1)
    dense = np.zeros((len(nibbles), 4, pairs.shape[2]))
    for group, nibble in enumerate(nibbles):
        dense[group, [nibble & 3, nibble >> 2]] = pairs[group]
    return dense.ravel()


def nibbles_of(*words):
    return [int(word) >> 4 * n & 15 for word in words for n in range(8)]


def spread(scales, depth):
    return np.repeat(scales, depth // len(scales))


def is_zeroed(mask, part, column):
    start, zeros, used = mask >> 8 * part & 255, (mask >> 40 & 255) + 1, (mask >> 48 & 255) + 1
    x = (column + start) % (zeros + used)
    return mask >> 39 & 1 and (x < zeros if mask >> 32 + part & 1 else x >= used)


def shift(cells):
    for lane in range(128):
        if lane % 32 != 31:
            cells[:, lane] = cells[:, lane + 1]


def expected_cells(probe):
    """What each cell of D gains, and the sum of its products' sizes."""
    mma, (images, cells) = probe.mma, probe.inputs()
    rows, room, count = mma.m // probe.blocks, ROOM.get(mma.kind, 8), SCALES.get(mma.kind)
    parts = 128 // rows if (probe.blocks == 2 and not mma.sparse) or "ws" in probe.manner else 1
    width, half, mask = mma.n // parts, mma.n // probe.blocks, probe.zero_columns
    b = np.array(
        [
            shared_row(
                images[n // half],
                narrow_mma.B,
                n % half + (mask >> 56),
                2 + 2 * mma.sparse,
                mma.b,
                room,
            )
            * (not is_zeroed(mask, n // width, n % width))
            for n in range(mma.n)
        ]
    )

    @functools.cache
    def scales(block, base, r, first):
        cell = cells[block][r % 32, base + r // 32]
        return spread(fields(cell, range(8 * first, 8 * (first + count), 8), mma.scale), b.shape[1])

    gains = np.zeros((2, probe.blocks, 128, 64))
    for block, row, part in np.ndindex(probe.blocks, rows, parts):
        lane = row + rows * part if rows * parts == 128 else row // 16 * 32 + row % 16
        tmem, mine = cells[block], b[part * width :][:width]
        a = shared_row(images[block], narrow_mma.A, row, 2, mma.a, room)
        if "tmem" in probe.manner:
            a = held(tmem[lane, 64:72], mma.a, room)
        if mma.sparse and room > 8:
            holders = tmem[lane // 16 * 16 + lane % 8 + np.array([0, 8]), 80 + mma.sparse_id]
            a = expanded(
                a, np.reshape(nibbles_of(*holders), (2, 2, 4))[:, lane // 8 % 2].ravel(), room
            )
        elif mma.sparse:
            a = expanded(a, nibbles_of(*tmem[lane, 80:82]), room)
        if count:
            a = a * scales(block, 96, row, mma.a_scale_id)
            mine = mine * [scales(block, 112, n, mma.b_scale_id) for n in range(width)]
        gains[:, block, lane, :width] = mine @ a, np.abs(mine) @ np.abs(a)
    return gains


@pytest.mark.parametrize("probe", [each for probes in PROBES.values() for each in probes], ids=str)
def test_a_tcgen05_product_is_float64s_but_for_rounding(probe):
    outcome = narrow_mma.products([probe], check=True, seed=1)
    dtype = np.int32 if probe.mma.kind == "i8" else np.float32
    after, cells = outcome.results[str(probe)], probe.inputs()[1]
    got, before = after[..., :64].view(dtype), cells[..., :64].view(dtype)
    if "ashift" in probe.manner:
        shift(cells[..., 64:72])
    assert np.array_equal(after[..., 64:], cells[..., 64:80])
    gain, size = expected_cells(probe)
    # A sum cuts up to 65 terms at 2^-25 of the largest, and then cuts the result to 24 bits.
    allowed = 2**-18 * (size + np.abs(before)) * (size > 0) * (dtype is np.float32)
    assert (np.abs(got - (before + gain)) <= allowed).all() and not outcome.run.findings
    assert np.count_nonzero(got != before) > probe.mma.m * probe.mma.n / 3


def test_the_other_copies():
    results = narrow_mma.copies(narrow_mma.COPIES, check=True).results
    for name, blocks in narrow_mma.COPIES.items():
        images, cells = narrow_mma.Probe.of("i8", 128, 32, blocks).inputs()
        element = {"copy_4_bits": "e2m1", "copy_6_bits": "e3m2"}.get(name, "u8")
        for block, lane in np.ndindex(blocks, 128):
            source = shared_row(images[block], narrow_mma.A, lane, 2, element, 8)
            assert np.array_equal(held(results[name][block, lane, :8], element, 8), source)
        assert np.array_equal(results[name][..., 8:], cells[..., 8:80])


def test_a_shift_gives_each_lane_of_a_quarter_the_next_ones_row():
    outcome = narrow_mma.copies(narrow_mma.SHIFTS, check=True, seed=1)
    for name, blocks in narrow_mma.SHIFTS.items():
        images, cells = narrow_mma.Probe.of("i8", 128, 32, blocks).inputs()
        shift(cells[..., 8:16])
        if name == "shift_and_refill":
            cells[0, 31::32, 8:16] = np.hstack(images[0, :1024].reshape(2, 128, 4)[:, :4])
        assert np.array_equal(outcome.results[name], cells[..., :80]) and not outcome.run.findings


def test_sm_120s_products_are_float64s_but_for_rounding():
    results = narrow_mma.warp_products(check=True).results
    assert len(results) == 12
    for name, got in results.items():
        (kind, a_type, b_type, *sparse), (words, of_a, of_b) = (
            name.split("_"),
            narrow_mma.warp_inputs(name),
        )
        room, quads, count = ROOM.get(kind, 8), words.reshape(8, 4, 16), SCALES.get(kind)
        for thread, register in np.ndindex(32, 4):
            group, high, column = thread // 4, register // 2, thread % 4 * 2 + register % 2
            a = held(quads[group][:, [high, 2 + high]].T.ravel(), a_type, room)
            b = held(quads[column][:, 4 : 8 if sparse else 6].T.ravel(), b_type, room)
            if sparse:
                a = expanded(a, nibbles_of(*quads[group, [high, 2 + high], 14]), room)
            terms, scale = a * b, "ue4m3" if count == 4 else "ue8m0"
            holders = (
                (quads[group, 2 * of_a[1] + high, 12], of_a[0]),
                (quads[column, of_b[1], 13], of_b[0]),
            )
            for word, byte in holders if count else ():
                terms *= spread(fields(word, range(8 * byte, 8 * (byte + count), 8), scale), len(a))
            terms = np.append(terms, words[thread, 8 + register].view("f4"))
            error = abs(got[thread, register].view("f4") - terms.sum())
            assert error <= 2**-18 * np.abs(terms).sum(), (name, thread, register)
