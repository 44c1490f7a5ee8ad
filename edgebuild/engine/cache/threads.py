"""Threads for work on a store that may stop answering."""

import math
import queue
import threading
import time
from collections.abc import Callable


class StoreThreads:
    """Unlike those of concurrent.futures, its threads cannot keep the program from ending."""

    def __init__(self, threads: int, timeout: float) -> None:
        self._unstarted, self._timeout = threads, timeout
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._pending = 0
        self._heard = 0.0

    def add(self, job: Callable[[], None]) -> None:
        with self._changed:
            if not self._pending:
                self.tick()
            self._pending += 1
        self._jobs.put(job)
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            try:
                job()
            finally:
                with self._changed:
                    self.tick()
                    self._pending -= 1
                    self._changed.notify_all()

    def tick(self) -> None:
        self._heard = time.monotonic()

    def patience(self) -> float:
        """Returns the seconds after which, with no further sign of life, the store counts as gone."""
        return self._heard + self._timeout - time.monotonic() if self._pending else math.inf

    def drain(self) -> bool:
        """Waits for all jobs. Returns False if the store went silent first."""
        with self._changed:
            while self._pending and (seconds := self.patience()) > 0:
                self._changed.wait(min(seconds, 3600))
            return not self._pending
