"""Shows how far a long loop is: in doit's live view, or at the terminal of a library's user."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN = 0.2
_mailbox: list[Path] = []


def report_to(path: str) -> None:
    """Sends all progress to a file from now on, since a worker has no terminal."""
    _mailbox[:] = [Path(path)]


def latest(path: str) -> tuple[int, int, str] | None:
    """Returns what is done, the total or 0, and the loop's name; None if nothing is being reported."""
    try:
        news = json.loads(Path(path).read_bytes())
    except (OSError, ValueError):  # also while it is being written
        return None
    return news["done"], news["total"], news["doing"]


def track(items: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    if _mailbox:
        yield from _reporting(items, total or 0, doing, _mailbox[0])
    elif sys.stderr.isatty():
        import rich.console
        import rich.progress

        console = rich.console.Console(stderr=True)
        yield from rich.progress.track(items, doing, total, console=console, transient=True)
    else:
        yield from items


def _reporting(items: Iterable[T], total: int, doing: str, path: Path) -> Iterator[T]:
    due = 0.0
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN
                with contextlib.suppress(OSError):
                    path.write_text(
                        json.dumps({"done": done, "total": total, "doing": doing}), encoding="utf-8"
                    )
            yield item
    finally:
        path.unlink(missing_ok=True)
