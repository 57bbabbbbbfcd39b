"""What the exercises of lesson 08 tell each kind of answer."""

import numpy as np
import pytest

from labkit.topics.clusters import exercises
from labkit.views import check_answer

CHECKS = {
    "partner": exercises.reads_its_partner,
    "place": exercises.holds_query_20_key_200,
    "mask": exercises.tells_its_own_pair,
}
ANSWERS = [
    ("partner", "rank ^ 1", "Correct"),
    ("partner", "rank % 2 ? rank - 1 : rank + 1;", "Correct"),
    ("partner", "(rank + 1) % 2", "block 2 reads from block 1, and its partner is block 3"),
    ("partner", 1, "block 1 reads from block 1"),
    ("partner", "rank + 1", "rank 4"),
    ("partner", "peer", '"peer" is undefined'),
    ("place", (0, 84, 72), "Correct"),
    ("place", (0, 20, 72), "has the score of query 20 and key 72"),
    ("place", (1, 20, 72), "has the score of query 84 and key 72"),
    (
        "place",
        (0, 20, 200),
        "has no score. The tile is in blocks 0-1, lanes 0-127 and columns 0-127",
    ),
    ("place", (84, 72), "give 3 numbers"),
    ("mask", "0b11 << leader", "Correct"),
    ("mask", "rank < 2 ? 3 : 12", "Correct"),
    ("mask", 0b11, "no commit reaches block 2"),
    ("mask", "0b1111", "the commit of block 0 arrives in block 2, but its pair is blocks 0 and 1"),
    ("mask", "1 << leader", "no commit reaches block 1"),
]


def told(capsys, exercise, answer):
    check_answer(answer, CHECKS[exercise], "a hint")
    said = capsys.readouterr().out
    assert "trying it gave" not in said
    return said


@pytest.mark.parametrize(("exercise", "answer", "words"), ANSWERS)
def test_an_answer_is_told_what_is_wrong_with_it(capsys, exercise, answer, words):
    said = told(capsys, exercise, answer)
    assert words in said and said.startswith("Correct" if words == "Correct" else "Not quite: ")


@pytest.mark.parametrize("exercise", CHECKS)
def test_an_answer_of_any_other_type_gets_a_sentence(capsys, exercise):
    for answer in (None, True, 2.5, "", "seven", [], ("a", "b", "c"), 99, np.ones((2, 2))):
        assert told(capsys, exercise, answer).startswith("Not quite: "), answer
