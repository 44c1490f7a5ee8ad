"""Locks between processes. The system frees them however their holder ends."""

import contextlib
import fcntl
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator


def acquire(open_file: Callable[[], int], on_wait: Callable[[], None]) -> int:
    """Locks the file that `open_file` opens, and returns its descriptor. Closing that frees the lock."""
    while True:
        descriptor = open_file()
        try:
            _lock(descriptor, on_wait)
        except BaseException:
            os.close(descriptor)
            raise
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)  # deleted while we waited, so others will lock a new file


def _lock(descriptor: int, on_wait: Callable[[], None]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        on_wait()
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextlib.contextmanager
def holding(*names: str) -> Iterator[None]:
    """Holds things that all projects and users of a machine share, such as a serial port."""
    with contextlib.ExitStack() as stack:
        for name in sorted(set(names)):  # one order for all, so that no two wait for each other
            descriptor = acquire(functools.partial(_open_shared, name), functools.partial(_say_waiting, name))
            stack.callback(os.close, descriptor)
        yield


def _say_waiting(name: str) -> None:
    print(f"waiting for another job to finish with {name}", file=sys.stderr, flush=True)


def _open_shared(name: str) -> int:
    # Not TMPDIR, on which two projects need not agree.
    path = f"/tmp/edgebuild-{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.lock"
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    os.fchmod(descriptor, 0o444)
    return descriptor
