"""pytest's options for labkit. This is outside the package, which is imported only if they ask."""

import pytest

# Each is an option such as --labkit-arch, and a setting such as labkit_arch.
_CHOICES = {
    "arch": "the target, such as sm_90a (default: sm_100a)",
    "devices": "how many cards to emulate (default: 1)",
    "seed": "for the order in which threads run (default: 0)",
    "schedules": "how many seeds to try for each launch (default: 1)",
    "timeout": "the seconds that one launch may take (default: 600)",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("labkit")
    group.addoption("--labkit", action="store_true", help='make "cuda" the emulator, and check it')
    for name, purpose in _CHOICES.items():
        group.addoption(f"--labkit-{name}", metavar=name.upper(), help=purpose)
        parser.addini(f"labkit_{name}", purpose)
    purpose = "set findings aside, as in race or race:kernels.py:12"
    group.addoption("--labkit-ignore", action="append", metavar="KIND[:[FILE:]LINE]", help=purpose)
    parser.addini("labkit_ignore", purpose, type="args")
    purpose = "check all that Triton's autotuner can choose"
    group.addoption("--labkit-each-config", action="store_true", help=purpose)
    parser.addini("labkit_each_config", purpose, type="bool")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import PyTorch, so this comes before those."""
    options = vars(early_config.known_args_namespace)
    if any(value for name, value in options.items() if name.startswith("labkit")):
        from labkit.foreign.python.testing import Plugin

        early_config.pluginmanager.register(Plugin(early_config), "labkit-emulation")


def pytest_configure(config: pytest.Config) -> None:
    """The marker is known even without --labkit, so that the same tests run on a GPU."""
    config.addinivalue_line(
        "markers", "labkit_ignore(*findings): set these of labkit's findings aside in this test"
    )
