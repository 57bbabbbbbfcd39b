from importlib.metadata import PackageNotFoundError

import pytest

import labkit
from labkit.foreign.frontends import prepared


def absent(package):
    raise PackageNotFoundError(package)


@pytest.mark.parametrize(("version", "said"), [(absent, "not here"), (lambda _: "1.2", "not 1.2")])
@pytest.mark.parametrize("extra", ["triton", "cute"])
def test_a_missing_or_other_release_says_what_to_install(extra, version, said, monkeypatch):
    monkeypatch.setattr(prepared, "version", version)
    with pytest.raises(ImportError, match=f"{said}: install labkit's `{extra}` extra, or run: pip"):
        getattr(labkit, f"from_{extra}")(print)
