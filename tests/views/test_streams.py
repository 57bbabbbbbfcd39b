"""A whole program's timeline, on lesson 12's programs."""

import pytest
from bs4 import BeautifulSoup

from labkit.results.timeline import HOST, MOST_PIECES, Piece, Timeline
from labkit.topics import streams
from labkit.views import check_answer, draw_streams, draw_timeline
from labkit.views.picture import BadInput
from tests.foreign import needs_compiler


def marks(picture, style=""):
    """The first line of each mark's tip, which says what it is and in which row."""
    rectangles = BeautifulSoup(picture.body, "html.parser").select(f"g.cell rect{style}")
    return [each.title.text.splitlines()[0] for each in rectangles]


def in_one_stream(count, name="work"):
    return Timeline([Piece(n, name, "stream 1", (), None, True) for n in range(count)])


@needs_compiler
def test_a_race_is_two_marks_that_nothing_joins_until_the_wait_is_added():
    racing = streams.UPLOAD.run(32)
    expected = ["the copy, on stream 1 (loader)", "triple, on stream 2 (worker)"]
    assert marks(draw_streams(racing), ".alarm") == expected
    assert draw_timeline(racing) == draw_streams(racing)
    repaired = streams.UPLOAD.repaired().run(32)
    assert not marks(draw_streams(repaired), ".alarm")
    rows = {piece.serial: piece.row for piece in repaired.timeline.pieces}
    waits = {(rows[n], piece.row) for piece in repaired.timeline.pieces for n in piece.after}
    assert ("stream 1 (loader)", "stream 2 (worker)") in waits
    assert ("stream 2 (worker)", HOST) in waits


@needs_compiler
@pytest.mark.slow
def test_host_code_that_races_is_marked_in_the_hosts_row():
    assert "host code, on the host" in marks(draw_streams(streams.BATCHES.run(10)), ".alarm")


def test_a_long_program_is_drawn_a_part_at_a_time():
    assert "9 of 30 columns" in draw_streams(in_one_stream(30)).title
    assert len(marks(draw_streams(in_one_stream(30), start=28))) == 2
    with pytest.raises(BadInput, match="The last is 29"):
        draw_streams(in_one_stream(30), start=30)
    assert f"Only the first {MOST_PIECES}" in draw_streams(in_one_stream(MOST_PIECES)).note


def test_a_kernels_name_stays_text():
    assert marks(draw_streams(in_one_stream(1, "add<b>"))) == ["add<b>, on stream 1"]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="no work was given"):
        draw_streams(Timeline())
    with pytest.raises(TypeError, match="not a str"):
        draw_streams("main.cu")


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "check", "words"),
    [
        ("cudaStreamSynchronize(worker)", streams.repairs_batches, "waits for each kernel too"),
        ("cudaStreamWaitEvent(worker, uploaded);", streams.repairs_batches, "host code writes"),
        (3, streams.repairs_batches, "a line of C++"),
        ("loader", streams.orders_upload_by_its_stream, "triple on stream 2"),
        ("nowhere", streams.orders_upload_by_its_stream, "nowhere"),
    ],
)
def test_a_wrong_answer_is_told_why(answer, check, words, capsys):
    check_answer(answer, check, hint="")
    said = capsys.readouterr().out
    assert said.startswith("Not quite") and words in said
