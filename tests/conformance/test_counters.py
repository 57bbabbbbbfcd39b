import pytest

from tools import record_counters as counters


@pytest.mark.parametrize("kind", sorted({each[:3] for each in counters.PATTERNS}), ids=str)
def test_the_counters_equal_ncus(kind):
    recorded = counters.recorded()
    for pattern in (each for each in counters.PATTERNS if each[:3] == kind):
        (line,) = counters.launch(pattern, check=True).counters.values()
        name = "sectors" if pattern[0] == "global" else "bank_conflicts"
        assert getattr(line, name) == recorded[counters.key(pattern)][name], pattern
