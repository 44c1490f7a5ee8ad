"""One writer per build folder."""

import os

from edgebuild import locks
from edgebuild.engine import events
from edgebuild.project import layout


def acquire() -> int:
    """Waits for the build folder's lock and returns its descriptor."""
    return locks.acquire(_open, _say_waiting)


def _open() -> int:
    os.makedirs(layout.PRIVATE, exist_ok=True)
    return os.open(layout.LOCK, os.O_RDWR | os.O_CREAT, 0o666)


def _say_waiting() -> None:
    events.notice(f"another doit holds the lock on {layout.BUILD}/; waiting for it")
