"""Pairs, .ws, scales and metadata: where CuTe puts them, and what a missing one gives."""

import numpy as np
import pytest

import labkit
from labkit.conformance import narrow_mma
from labkit.conformance.narrow_mma import A_COLUMN, SCALES_COLUMN, Probe
from labkit.hardware import scales, sparsity
from labkit.support.paths import KERNELS
from tests import cute

RESULTS = {
    "pair 256": Probe.of("f16", 256, 64, 2),
    "pair 128": Probe.of("f16", 128, 128, 2),
    **{f"ws {m}": Probe.of("f16", m, 64, 1, "_ws") for m in (32, 64, 128)},
}


@pytest.mark.parametrize("name", RESULTS)
def test_each_product_lands_where_cute_says(name):
    probe = RESULTS[name]
    (images, before), (lanes, columns, _) = probe.inputs(), cute.in_tmem(name)
    after = narrow_mma.products([probe], check=True).results[str(probe)]

    def rows(descriptor, count):
        at = descriptor.start + 16 * np.arange(count)[:, None, None] + np.arange(0, 16, 2)
        at = (at + descriptor.lbo * np.arange(2)[:, None]).reshape(count, 16)
        return images.view(np.float16)[:, at // 2].astype(float)

    a = rows(narrow_mma.A, len(lanes))
    b = np.concatenate(rows(narrow_mma.B, probe.mma.n // probe.blocks))
    got, old = (cells.view(np.float32)[:, lanes, columns] for cells in (after, before))
    assert (np.abs(got - (old + a @ b.T)) <= 2**-18 * (np.abs(old) + np.abs(a) @ np.abs(b).T)).all()


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_metadata_is_where_cute_says(bits):
    lane, column, nibble = sparsity.in_tmem(128, bits)
    assert np.array_equal([lane, column, 4 * nibble], cute.in_tmem(f"metadata {bits}"))


@pytest.mark.parametrize("operand", "AB")
def test_scales_are_where_cute_says(operand):
    expected = cute.in_tmem(f"scales {operand}")[:2]
    assert np.array_equal(scales.in_tmem(*np.indices(expected.shape[1:])), expected)


def test_tiles_of_scales_are_cutlasss():
    expected = cute.LAYOUTS["scale bytes in global memory"]
    assert np.array_equal(scales.tiled_offset(*np.indices((200, 10)), 10), expected)


@pytest.fixture(scope="module")
def partly_filled():
    """The same probes, but a lane is given only as many columns as its first cell says."""
    source = (KERNELS / "conformance/tcgen05_forms.cu").read_text()
    fill = "i < COLUMNS / 32; ++i) tmem::Shape32x32b<32>::store"
    source = source.replace(fill, fill.replace("COLUMNS", "row[0][0]"))
    source = source.replace("COLUMNS / 32; ++i) {", "1; ++i) {")  # only D is read back
    kernels = 'FORMS(mxf4, 1, "mxf4.block_scale", SCALES "yes") FORMS(i8, 1, "i8", "yes")'
    return labkit.compile(source.partition("PLAIN(f16)")[0] + kernels, "sm_100a")


@pytest.mark.parametrize(
    ("probe", "first_missing", "enough", "what"),
    [
        (Probe.of("mxf4", 128, 32), SCALES_COLUMN, 128, "A's scales"),
        (Probe.of("i8", 128, 32, sparse=True), A_COLUMN, SCALES_COLUMN, "metadata"),
    ],
    ids=["scales", "metadata"],
)
def test_what_was_never_written_is_found(partly_filled, probe, first_missing, enough, what):
    def launch(columns):
        images, cells = probe.inputs()
        cells[..., 0] = columns
        descriptors = narrow_mma.A.encode(), narrow_mma.B.encode(), probe.mma.encode()
        return partly_filled[probe.kernel](1, 128, (images, *descriptors, 0, cells), check=True)

    assert not launch(enough).findings
    with pytest.raises(labkit.KernelError) as error:
        launch(first_missing)
    (finding,) = error.value.findings
    assert finding.kind == "uninitialized" and what in finding.fix
