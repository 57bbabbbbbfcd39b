import os
import signal
import threading
import time

import pytest

from labkit.child import Child, ChildDied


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


def test_an_interrupt_ends_the_call_and_leaves_no_stale_answer(child):
    pid = child.call(os.getpid)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        child.call(time.sleep, 600)
    assert child.call(os.getpid) not in (None, pid)
