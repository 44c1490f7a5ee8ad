"""Decides where a step's result comes from: the cache, the cluster, or a worker on this machine."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from edgebuild.engine.build import Build
from edgebuild.engine.inbox import Inbox
from edgebuild.engine.staleness import Record
from edgebuild.engine.twins import Twins
from edgebuild.engine.work import Work
from edgebuild.engine.workers import LocalWorkers
from edgebuild.engine.workers.worker import Answer
from edgebuild.units import plural

if TYPE_CHECKING:
    from edgebuild.engine.cache.client import Cache
    from edgebuild.engine.cluster.coordinator import Cluster

# No answer: it was dropped before it began.
Ending = tuple[Work, Answer | None]


class Execution:
    def __init__(self, build: Build, slots: int, may_restore: bool, on_start: Callable[[Work], None]) -> None:
        self._build, self._slots, self._may_restore, self._on_start = build, slots, may_restore, on_start
        self._inbox = Inbox()
        self._workers = LocalWorkers()
        self._ready: deque[Work] = deque()  # for a worker here
        self._devices: dict[str, deque[Work]] = {}  # for each one in use, the steps that want it next
        self._endings: list[Ending] = []
        self._twins = Twins(build, may_restore)
        self._released: list[Work] = []  # whose twins have ended
        self._kept_local: list[str] = []
        self._is_stopping = False
        self._cache: Cache | None = None
        self._cluster: Cluster | None = None
        if build.cache:
            from edgebuild.engine.cache import client

            self._cache = client.Cache(build.cache, build, self._inbox)

    @property
    def has_room(self) -> bool:
        """Says whether doit should look for another step before it calls `wait`."""
        if self._endings or self._released or self._inbox or (self._cache and self._cache.is_busy):
            return False
        if self._build.cluster:
            # All that is ready: the next step may be the only one that an idle worker fits.
            return not self._workers.has_news()
        return not self._ready if self._cache else len(self._workers) < self._slots

    def submit(self, work: Work) -> None:
        if self._twins.follow(work):
            return
        if answer := self._twins.copy(work):
            work.is_restored = work.is_copied = True
            self._end(work, answer)
            return
        self._twins.lead(work)
        if self._cache and self._may_restore and not (work.step.device or work.order.keeps_files):
            self._cache.look_up(work, self._looked_up)
        else:
            self._carry_out(work)

    def _looked_up(self, work: Work, answer: Answer | None) -> None:
        if answer:
            work.is_restored = True
            self._end(work, answer)
        else:
            self._carry_out(work)

    def _carry_out(self, work: Work) -> None:
        if self._is_stopping:
            self._end(work, None)
        elif self._build.cluster and not work.step.measures_host:
            if not self._cluster:
                from edgebuild.engine.cluster import coordinator

                listener = coordinator.Listener(self._start, self._end, self._fall_back_to_local)
                self._cluster = coordinator.Cluster(self._build.cluster, self._build, self._inbox, listener)
            self._cluster.submit(work)
        else:
            self._run_here(work)

    def _fall_back_to_local(self, work: Work, reason: str) -> None:
        self._kept_local.append(f"{work.step.name}: {reason}")
        self._run_here(work)

    def _run_here(self, work: Work) -> None:
        device = work.step.device
        if device in self._devices:
            self._devices[str(device)].append(work)
            return
        if device:
            self._devices[device] = deque()
        self._ready.append(work)
        self._fill()

    def _fill(self) -> None:
        while self._ready and (self._is_stopping or len(self._workers) < self._slots):
            work = self._ready.popleft()
            if self._is_stopping:
                self._leave(work, None)
            else:
                self._start(work)
                self._workers.submit(work, work.order, work.step.timeout)

    def _start(self, work: Work) -> None:
        is_first = work.started is None
        work.started = time.monotonic()
        if is_first:
            self._on_start(work)

    def _leave(self, work: Work, answer: Answer | None) -> None:
        """Ends a step on this machine, which frees its device."""
        self._end(work, answer)
        if device := work.step.device:
            if self._devices[device]:
                self._ready.appendleft(self._devices[device].popleft())
            else:
                del self._devices[device]

    def _end(self, work: Work, answer: Answer | None) -> None:
        self._endings.append((work, answer))

    def wait(self) -> list[Ending]:
        """Waits until something has happened, and returns the steps that ended, if any did."""
        released, self._released = self._released, []
        for work in released:
            self.submit(work)
        self._fill()
        if not self._endings:
            patience = self._cache.patience() if self._cache else math.inf
            if ended := self._workers.poll(patience, self._inbox.bell):
                self._leave(*ended)
        self._inbox.deliver()
        if self._cache:
            self._cache.give_up_if_silent()
        if not any(answer and answer.error for _, answer in self._endings):  # which may stop the run
            self._fill()
        endings, self._endings = self._endings, []
        self._released = [follower for work, _ in endings for follower in self._twins.end(work)]
        return endings

    def stop_starting(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            if self._cluster:
                self._cluster.stop_starting()

    def keep(self, work: Work, record: Record) -> None:
        """Offers the cache a result that is in place."""
        if self._cache and not work.step.device and (work.is_copied or not work.is_restored):
            self._cache.store(work, record)

    def finish(self) -> None:
        if self._cache:
            self._cache.flush()

    def close(self) -> list[str]:
        """Ends whatever still runs, and returns the warnings."""
        self._workers.close()
        if self._cluster:
            self._cluster.close()
        self._inbox.close()
        warnings = self._cache.close() if self._cache else []
        if self._kept_local:
            count = plural(len(self._kept_local), "step")
            warnings.append(f"{count} ran here and not on the cluster; first {self._kept_local[0]}")
        return warnings
