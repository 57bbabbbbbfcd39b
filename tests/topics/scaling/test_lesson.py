"""The mistakes, the comparison, and what the exercises say to wrong answers."""

import numpy as np
import pytest

from labkit.support.paths import ROOT
from labkit.topics import scaling
from labkit.topics.scaling import exercises
from labkit.views import check_answer


def test_each_mistake_is_the_one_that_its_name_says():
    a = scaling.quantize(scaling.sample_weights(256, 256), "MXFP4")
    b = scaling.quantize(scaling.sample_activations(8, 256), "MXFP4")

    def as_read(data):
        tiles = data.reshape(-1, 2, 32, 4, 4).transpose(0, 3, 2, 1, 4)
        return tiles.reshape(-1, 8).astype(int)

    def rescaled(matrix, scales):
        gain = 2.0 ** (scales - as_read(matrix.scales))
        return matrix.values() * gain.repeat(32, axis=1)[: matrix.shape[0]]

    plain = as_read(a.scales)
    stored = {
        "right": a.scales,
        "row-major": plain,
        "column-major": plain.T,
        "rows not interleaved": plain.reshape(2, 128, 2, 4).transpose(0, 2, 1, 3),
        "tiles down, not across": a.scales.reshape(2, 2, 512).transpose(1, 0, 2),
    }
    wanted = {name: rescaled(a, as_read(data)) @ b.values().T for name, data in stored.items()}
    left, right = (rescaled(m, as_read(m.scales)[:, [0, 1, 0, 1, 4, 5, 4, 5]]) for m in (a, b))
    wanted["scale id left at 0"] = left @ right.T

    attempts = scaling.try_mistakes(a, b)
    assert attempts.keys() == wanted.keys()
    for name, attempt in attempts.items():
        assert np.allclose(attempt.product.values, wanted[name], atol=1e-5)
        assert attempt.wrong.any() == (name != "right")


@pytest.mark.slow
def test_the_manuals_errors_are_what_is_measured():
    page = (ROOT / "docs/scaling.md").read_text("utf-8")
    scores = scaling.compare(scaling.sample_weights(), scaling.sample_activations(64))
    for name, s in scores.items():
        (line,) = [
            each
            for each in page.partition("## Errors")[2].splitlines()
            if each.startswith(f"| {name} |")
        ]
        stated = [float(cell) for cell in line.split("|")[2:-1]]
        assert stated == pytest.approx([s.bits, s.weight_error, s.output_error], rel=0.01, abs=1e-5)
    assert scores["escha 4"].bits == 4 + (128 + 128) * 16 / 128**2


def in_tile(row, scale):
    return 16 * (row % 32) + 4 * (row // 32 % 4) + scale % 4


def sized_by_row():
    rng = np.random.default_rng(0)
    return rng.normal(size=(256, 256)) * 2.0 ** rng.integers(-10, 10, (256, 1))


BYTE, LAYOUT, MATRIX = (
    exercises.finds_the_byte,
    exercises.lays_out_the_scales,
    exercises.exposes_every_mistake,
)


@pytest.mark.parametrize(
    ("check", "answer", "words"),
    [
        (BYTE, (77, 2, 3), "Correct."),
        (BYTE, (13, 2, 3), "lane 13 has a copy"),
        (BYTE, (77, 2, 2), "byte 2 is for k 960 to 991"),
        (BYTE, (77, 0, 3), "a block's row 13"),
        (BYTE, (333, 2, 3), "lanes 0 to 127"),
        (BYTE, (77, 10, 3), "columns 0 to 3"),
        (BYTE, (77, 2, 31), "bytes 0 to 3"),
        (BYTE, 77, "give 3 numbers"),
        (LAYOUT, lambda r, s, n: 512 * (r // 128 * n // 4 + s // 4) + in_tile(r, s), "Correct."),
        (LAYOUT, lambda r, s, n: r * n + s, "is 4, where the kernel looks for scale 0 of row 32"),
        (LAYOUT, lambda r, s, n: in_tile(r, s), "Only the tile is wrong"),
        (LAYOUT, lambda r, s, n: 512 * (s // 4) + in_tile(r, s), "offset(128, 0, 12) is 0"),
        (LAYOUT, lambda r, s, n: -1, "have bytes 0 to 511"),
        (LAYOUT, lambda r, s, n: r / 3, "must be a whole number"),
        (LAYOUT, lambda r, s: 0, "stopped with TypeError"),
        (LAYOUT, 5, "must be a function"),
        (MATRIX, np.ones((256, 256)), "the same scale"),
        (MATRIX, np.random.default_rng(0).normal(size=(256, 256)), '"row-major" still has'),
        (MATRIX, sized_by_row(), '"scale id left at 0" still has'),
        (MATRIX, np.ones((128, 128)), "should be (256, 256)"),
        (MATRIX, np.full((256, 256), np.nan), "finite"),
        (MATRIX, "weights", "real numbers"),
    ],
)
def test_an_answer_is_told_what_is_wrong_with_it(check, answer, words, capsys):
    check_answer(answer, check, hint="")
    verdict = capsys.readouterr().out
    assert words in verdict and "trying it gave" not in verdict
