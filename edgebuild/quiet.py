"""Lets a step time something with the machine to itself: the build pauses its other steps meanwhile."""

import contextlib
import time
from collections.abc import Callable, Iterator

LONGEST_WAIT = 0.1  # seconds between two looks at `clock`, for whoever waits with a time limit

_LEAST_PAUSE = 0.5  # seconds

_ask: list[Callable[[bool], None]] = []


def ask_through(function: Callable[[bool], None]) -> None:
    """Sets what has the other steps paused, or let go on. It returns once they are."""
    _ask[:] = [function]


@contextlib.contextmanager
def alone(is_needed: bool = True) -> Iterator[None]:
    """Has the other steps paused inside. Outside a build there are none."""
    if not (is_needed and _ask):
        yield
        return
    _ask[0](True)
    try:
        yield
    finally:
        _ask[0](False)


class _Clock:
    """Counts seconds, less any long gap between two looks, so that a pause runs out no time limit."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._paused = 0.0

    def __call__(self) -> float:
        now = time.monotonic()
        gap, self._last = now - self._last, now
        if gap > _LEAST_PAUSE:
            self._paused += gap - LONGEST_WAIT
        return now - self._paused


clock = _Clock()
