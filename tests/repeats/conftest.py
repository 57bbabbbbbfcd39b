import pytest

from labkit.device import launches


@pytest.fixture
def runs(monkeypatch):
    """The names of the launches that are really run."""
    names, execution = [], launches.Execution

    def noting(plan, *others):
        names.append(plan.job.name)
        return execution(plan, *others)

    monkeypatch.setattr(launches, "Execution", noting)
    return names
