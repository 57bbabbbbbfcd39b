import pytest

from labkit.hardware.targets import Target


@pytest.mark.parametrize(
    ("code", "chip", "runs"),
    [
        ("sm_80", "sm_90a", True),
        ("sm_90", "sm_100a", True),
        ("sm_90", "sm_89", False),
        ("sm_90a", "sm_100a", False),
        ("sm_100a", "sm_103a", False),
        ("sm_100f", "sm_103a", True),
        ("sm_100f", "sm_120a", False),
    ],
)
def test_which_chip_runs_which_code(code, chip, runs):
    assert Target.parse(code).runs_on(Target.parse(chip)) == runs
