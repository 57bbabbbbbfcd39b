import os

import pytest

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
