import os
import subprocess
import sys

import pytest

import labkit
from labkit.compiler import isolation
from labkit.support.child import Child, ChildDied


@pytest.fixture
def child():
    child = Child()
    yield child
    child.stop()


def test_it_is_reused_and_outlives_an_exception(child):
    pid = child.call(os.getpid)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        child.call(divmod, 1, 0)
    assert child.call(os.getpid) == pid != os.getpid()


def test_it_is_replaced_after_a_crash(child):
    with pytest.raises(ChildDied, match="exit status 3"):
        child.call(os._exit, 3)
    assert child.call(divmod, 7, 2) == (3, 1)


def test_an_interrupt_ends_the_call_and_leaves_no_stale_answer(child, interrupt_after, tmp_path):
    marker = tmp_path / "finished"
    pid = child.call(os.getpid)
    interrupt_after(0.1)
    with pytest.raises(KeyboardInterrupt):
        child.call(eval, f"__import__('time').sleep(20) or open({str(marker)!r}, 'w').close()")
    assert not marker.exists()
    assert child.call(os.getpid) not in (None, pid)


@pytest.mark.parametrize("first", ["child.start()", "child.call(int)"])
def test_it_ends_with_its_parent_whether_it_is_starting_or_busy(first):
    parent = f"""import os, time
from labkit.support.child import Child
child = Child()
{first}
child.send(time.sleep, 60)
os._exit(0)"""
    # The child has the same standard output, so this waits for both.
    subprocess.run([sys.executable, "-c", parent], stdout=subprocess.PIPE, check=True, timeout=30)


def test_the_compilers_process_starts_without_numpy_or_the_emulator(tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path))
    isolation.child.stop()
    labkit.compile("__global__ void k() {}")
    loaded = isolation.child.call(eval, "set(__import__('sys').modules)")
    assert loaded & {"cuda.bindings.nvrtc", "numpy", "labkit.emulator"} == {"cuda.bindings.nvrtc"}
