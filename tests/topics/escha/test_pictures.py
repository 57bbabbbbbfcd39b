import numpy as np
import pytest

from labkit import gpu
from labkit.cli import main
from labkit.topics import escha
from labkit.topics.escha import pictures


@pytest.mark.parametrize(
    ("symbol", "facts"),
    [
        (0, ["0x7bc0", "0.8105", "row 0, column 0", "low half of register 0 of thread 0"]),
        (7, ["0x1234", "1.5146", "row 9, column 8", "high half of register 3 of thread 0"]),
        (15, ["0x5678", "-1.4912", "row 11, column 8", "register 3 of thread 1"]),
        (255, ["0xdef0", "3.4336", "row 15, column 15", "thread 31"]),
    ],
)
def test_a_weight_is_followed_through_a_worked_example(symbol, facts):
    words = np.array([0x12345678, *[0] * 14, 0x9ABCDEF0], np.uint32)
    picture = escha.draw_weight(words.view(np.int16).reshape(1, 1, 32), symbol=symbol)
    assert all(fact in picture.note for fact in facts)
    assert picture.body.count('class="marked"') == 3


def test_a_flip_near_the_end_reaches_round_the_ring():
    note = pictures.draw_flip(escha.random_code(2), 508).note
    assert "8 weights changed: those of symbols 0, 1, 2, 3, 4, 5, 254, 255." in note


@pytest.mark.parametrize("tiles", [2, 4, 8])
def test_a_pad_of_four_removes_every_conflict(tiles):
    assert escha.read_rows(tiles, 4)[1] == 0 < escha.read_rows(tiles, 0)[1]


def test_without_a_gpu_the_benchmark_shows_the_recording_as_such(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "device", lambda: None)
    assert main(["bench", "escha"]) == 1
    output = capsys.readouterr()
    assert output.out.startswith("Recorded on NVIDIA H100") and "Nothing was measured" in output.err


@pytest.mark.gpu
def test_the_benchmark_refuses_to_time_a_wrong_result():
    import cupy

    with pytest.raises(RuntimeError, match="is wrong"):
        escha.speed._checked_time(lambda w: w * 1.01, cupy.ones(2**24), np.ones(2**24))
