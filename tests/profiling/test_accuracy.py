"""The recorded check of the estimates, and that it is still today's model's."""

from statistics import median

import pytest

from labkit.topics import tuning
from labkit.topics.tuning import accuracy, exercises
from labkit.views import check_answer
from tools.estimates import counts, held_out
from tools.estimates.__main__ import profile_of

CARDS = pytest.mark.parametrize("card", accuracy.recorded_cards())


@CARDS
def test_the_held_out_launches_meet_the_targets(card):
    launches = accuracy.recorded(card, "held_out")["launches"]
    assert not launches.keys() & accuracy.recorded(card, "fitted")["launches"].keys()
    found = accuracy.accuracy_of(launches)
    assert found.launches >= 40 and found.median_error <= 0.2
    assert found.within_factor_of_two >= 0.9 * found.launches
    assert found.pairs_in_order >= 0.9 * found.pairs > 0


def test_the_recorded_counts_are_close_to_ncus():
    errors = counts.errors(counts.format_of("H100", "held_out").recorded()["launches"])
    assert len(errors) == 13 and max(map(median, errors.values())) < 0.03
    assert max(errors["sectors"] + errors["global requests"] + errors["waves"]) < 0.1


@pytest.mark.slow
def test_the_recorded_estimates_and_counts_are_todays():
    recorded = accuracy.recorded("H100", "held_out")["launches"]
    counted = counts.format_of("H100", "held_out").recorded()["launches"]
    for launch in held_out.launches():
        profile, name = profile_of(launch, "h100"), launch.name
        assert 1e6 * profile.seconds == pytest.approx(recorded[name]["estimate"], rel=0.02), name
        assert counts.of_profile(profile) == pytest.approx(counted[name]["labkit"], rel=0.02), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_right", "answer", "told"),
    [
        (exercises.halves_the_estimate, (4, 4), "bound by block starts"),
        (exercises.halves_the_estimate, (64, 64), "1 to 1,024 threads"),
        (exercises.halves_the_estimate, (3, 32), "powers of two"),
        (exercises.is_the_conflicts_at_width_40, 8, "number of passes"),
        (exercises.is_the_conflicts_at_width_40, 0, "more conflicts than 0"),
        (exercises.is_right_and_coalesced, "mine", "give the module"),
    ],
)
def test_a_wrong_answer_is_told_why(is_right, answer, told, capsys):
    check_answer(answer, is_right, hint="")
    said = capsys.readouterr().out
    assert said.startswith("Not quite") and told in said and "Error" not in said


def test_the_lesson_refuses_a_card_with_no_recorded_times():
    with pytest.raises(ValueError, match="`card` must be"):
        tuning.check_parameters("b200")
