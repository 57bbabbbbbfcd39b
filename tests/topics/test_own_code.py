import pytest

from labkit.topics import own_code
from labkit.views import check_answer


@pytest.mark.parametrize(
    ("check", "answer", "said"),
    [
        (own_code.covers_every_element, 4, "give a function"),
        (own_code.covers_every_element, lambda n: n // 32, "n = 120 it launches only 96"),
        (own_code.covers_every_element, lambda n: n // 32 + 1, "n = 128 it launches a block"),
        (own_code.covers_every_element, lambda n: n / 32, "whole number, not 3.75"),
        (own_code.keeps_inside, "offsets < n", "give a function"),
        (own_code.keeps_inside, lambda offsets, n: offsets <= n, "mask[128] is True"),
    ],
)
def test_a_wrong_answer_is_told_why(check, answer, said, capsys):
    check_answer(answer, check, hint="")
    assert said in capsys.readouterr().out
