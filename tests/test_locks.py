"""The one lock between processes."""

import os
import threading

from edgebuild import locks


def test_a_waiter_locks_the_new_file_if_the_old_one_was_deleted(tmp_path):
    path = tmp_path / "lock"
    is_waiting = threading.Event()
    descriptors = []

    def acquire():
        descriptors.append(locks.acquire(lambda: os.open(path, os.O_RDWR | os.O_CREAT), is_waiting.set))

    acquire()
    assert not is_waiting.is_set()
    waiter = threading.Thread(target=acquire, daemon=True)
    waiter.start()
    assert is_waiting.wait(60)
    assert len(descriptors) == 1

    path.unlink()
    os.close(descriptors.pop())
    waiter.join(60)
    assert os.fstat(descriptors[0]).st_ino == path.stat().st_ino
    os.close(descriptors[0])
