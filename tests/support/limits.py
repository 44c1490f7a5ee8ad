"""Bounds the time and memory of a test that feeds in damaged data."""

import contextlib
import signal
import tracemalloc


@contextlib.contextmanager
def bounded():
    """Fails on a peak of 256 MiB, and turns the alarm that the caller sets into an error."""

    def give_up(*_):
        raise TimeoutError("it hangs")

    before = signal.signal(signal.SIGALRM, give_up)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
        tracemalloc.stop()
