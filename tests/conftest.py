import gc
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import settings

from labkit import gpu

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    # The longest go first, so that no worker is left waiting for one at the end.
    items.sort(key=lambda item: item.path.name not in ("test_browser.py", "test_notebooks.py"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and their imports again


def pytest_sessionfinish():
    gc.freeze()  # pytest is about to collect five times


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a Hopper GPU")
    config.addinivalue_line("markers", "slow: runs only with `./lab test --all`")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and getattr(gpu.device(), "arch", None) != "sm_90a":
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory, pytestconfig):
    """Never the user's own. `--all` starts from an empty one, and other runs keep theirs."""
    base = tmp_path_factory.getbasetemp()
    common = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = common if pytestconfig.getoption("--all") else pytestconfig.cache.mkdir("labkit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABKIT_CACHE", str(folder / "cache"))
        patch.delenv("LABKIT_BACKEND", raising=False)
        yield


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def interrupt_after():
    """Ctrl-C in the worst case: the signal arrives in a thread other than the one that waits."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    callbacks, gc.callbacks[:] = gc.callbacks[:], []  # hypothesis's would swallow the interrupt
    yield lambda seconds: threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
    signal.signal(signal.SIGINT, previous)
    gc.callbacks[:] = callbacks


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the third-party files in ../shared are not part of this project")
    return SHARED


def pytest_terminal_summary(terminalreporter):
    """The browser's response times are reported and not asserted, since they depend on the load."""
    for report in terminalreporter.stats.get("passed", ()):
        if times := dict(report.user_properties).get("widget seconds"):
            terminalreporter.write_line(
                f"{report.nodeid.partition('[')[2][:-1]}: {len(times)} widget changes, median "
                f"{times[len(times) // 2]:.2f} s, slowest {times[-1]:.2f} s; "
                f"{sum(each > 0.5 for each in times)} over half a second"
            )
