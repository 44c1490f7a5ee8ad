"""The cluster's workers: which of them fits a step, and which is free."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from edgebuild import tools
from edgebuild.engine.portable import EDGEBUILD, Version
from edgebuild.errors import EdgebuildError

MAX_MISHAPS = 3  # in a row, after which a worker gets no more steps
_REST_SECONDS = 1.0  # after a mishap; enough to learn whether the worker is gone
_MAX_REASONS = 4


class Need(NamedTuple):
    versions: tuple[tuple[str, Version], ...]
    board: str | None


class WorkerError(Exception):
    """Something went wrong on a worker or on the way to it. The step is not at fault."""


class DroppedError(Exception):
    """The run is stopping, and the step has not begun."""


@dataclass(eq=False)
class RemoteWorker:
    address: str
    threads: int
    name: str
    token: str = ""  # empty until it has said what it has
    versions: Mapping[str, Version] = field(default_factory=dict)
    boards: Mapping[str, str] = field(default_factory=dict)  # name -> Dask's resource
    problem: str | None = None  # why it fits no step
    refusals: dict[Need, str] = field(default_factory=dict)  # found out only by running one
    busy: int = 0
    held: set[str | None] = field(default_factory=set)
    mishaps: int = 0
    resting_until: float = 0.0
    stored: set[str] = field(default_factory=set)  # digests
    arriving: dict[str, asyncio.Event] = field(default_factory=dict)  # by digest
    errands: set[asyncio.Future[object]] = field(default_factory=set)
    is_gone: bool = False

    def misfit(self, need: Need) -> str | None:
        """Completes the sentence "The worker ..."."""
        if self.problem or not self.token:
            return self.problem or "has not answered yet"
        if need.board and need.board.lower() not in self.boards:
            return f"lacks the resource board:{need.board}"
        for name, ours in need.versions:
            theirs = self.versions.get(name, Version("missing"))
            if theirs.label == "missing" != ours.label:
                return f"lacks {name}"
            if theirs.label != ours.label:
                return f"has another {name} ({theirs.label}; here: {ours.label})"
            if theirs != ours and not (need.board and _may_be_another_build(name)):
                label = "" if ours.label == "present" else f" ({ours.label})"
                return f"has another build of {name}{label}"
        return self.refusals.get(need)

    def is_free(self, need: Need) -> bool:
        is_taken = need.board and need.board in self.held
        return self.busy < self.threads and not is_taken and self.resting_until <= time.monotonic()


def _may_be_another_build(name: str) -> bool:
    """Says whether a tool's version is enough. The machine at a board often has another processor."""
    return name != EDGEBUILD and not (tools.is_program(name) and tools.program_named(name).is_compiler)


class _Waiter(NamedTuple):
    sizes: Mapping[str, int]  # of its inputs, by digest
    future: asyncio.Future[RemoteWorker]


class RemoteWorkers:
    """Gives each step a free worker that fits it."""

    def __init__(self, cluster: str, wait: float) -> None:
        self._cluster, self._wait = cluster, wait
        self.by_address: dict[str, RemoteWorker] = {}
        self._queues: dict[Need, deque[_Waiter]] = {}
        self._fitting: dict[Need, list[RemoteWorker]] = {}
        self._opened = time.monotonic()
        self._last_fit: dict[Need, float] = {}
        self._last_loss = 0.0
        self._closed: Exception | None = None

    def open(self) -> None:
        self._opened = time.monotonic()

    async def take(self, need: Need, sizes: Mapping[str, int], is_urgent: bool) -> RemoteWorker:
        """Waits for a thread, and for the board if one is needed."""
        if self._closed:
            raise self._closed.with_traceback(None)
        queue = self._queues.setdefault(need, deque())
        waiter = _Waiter(sizes, asyncio.get_running_loop().create_future())
        queue.insert(0 if is_urgent else len(queue), waiter)
        self._assign(need)
        return await waiter.future

    def release(self, worker: RemoteWorker, need: Need) -> None:
        worker.busy -= 1
        worker.held.discard(need.board)
        self._assign_all()

    def _assign_all(self) -> None:
        # Boards first, which are scarce; then later stages, so that cases end one by one.
        latest_first = list(reversed(self._queues))
        for need in sorted(latest_first, key=lambda need: not need.board):
            self._assign(need)

    def _fit(self, need: Need) -> list[RemoteWorker]:
        if need not in self._fitting:
            self._fitting[need] = [worker for worker in self.by_address.values() if not worker.misfit(need)]
        return self._fitting[need]

    def _assign(self, need: Need) -> None:
        queue = self._queues[need]
        while queue and (free := [worker for worker in self._fit(need) if worker.is_free(need)]):
            sizes, future = queue.popleft()
            if not future.done():
                best = max(
                    free, key=lambda worker: (_bytes_there(worker, sizes), worker.threads - worker.busy)
                )
                best.busy += 1
                best.held.add(need.board)
                future.set_result(best)

    def changed(self) -> None:
        """Assigns the waiting steps anew, after anything that bears on who fits."""
        self._last_fit.update((need, time.monotonic()) for need, workers in self._fitting.items() if workers)
        self._fitting.clear()
        self._assign_all()

    def remove(self, worker: RemoteWorker) -> None:
        if self.by_address.get(worker.address) is worker:
            del self.by_address[worker.address]
        worker.is_gone = True
        self._last_loss = time.monotonic()
        for errand in worker.errands:
            errand.cancel()
        self.changed()

    def blame(self, worker: RemoteWorker, mishap: str) -> None:
        if worker.resting_until <= time.monotonic():  # one fault may hit all its steps, and counts once
            worker.mishaps += 1
        worker.resting_until = time.monotonic() + _REST_SECONDS
        if worker.mishaps >= MAX_MISHAPS:
            worker.problem = f"keeps failing ({mishap})"
            self.changed()

    def review(self) -> None:
        """Fails the steps for which no worker has come in time. It is called often."""
        self._assign_all()
        if any(not (worker.token or worker.problem) for worker in self.by_address.values()):
            return
        for need, queue in self._queues.items():
            if queue and not self._fit(need):
                since = self._last_fit.setdefault(need, max(self._opened, self._last_loss))
                if time.monotonic() > since + self._wait:
                    _fail(queue, EdgebuildError(self._explain(need)))

    def _explain(self, need: Need) -> str:
        names: dict[str | None, list[str]] = {}  # by the reason
        for worker in sorted(self.by_address.values(), key=lambda worker: worker.name):
            names.setdefault(worker.misfit(need), []).append(worker.name)
        commonest = sorted(names, key=lambda reason: -len(names[reason]))
        lines = []
        for reason in commonest[:_MAX_REASONS]:
            first, *others = names[reason]
            lines.append(f"{first} (and {len(others)} more) {reason}" if others else f"{first} {reason}")
        found = (
            f"no worker of {self._cluster} fits: {lines[0]}" if lines else f"{self._cluster} has no workers"
        )
        advice = f"waited {self._wait:g} s; start one that is set up like this machine, or use cluster=off"
        return "\n".join((found, *lines[1:], advice))

    def close(self, reason: Exception) -> None:
        """Fails all steps that wait for a worker, now and from now on."""
        self._closed = self._closed or reason
        for queue in self._queues.values():
            _fail(queue, self._closed)


def _bytes_there(worker: RemoteWorker, sizes: Mapping[str, int]) -> int:
    return sum(sizes[digest] for digest in worker.stored.intersection(sizes))


def _fail(queue: deque[_Waiter], reason: Exception) -> None:
    while queue:
        future = queue.popleft().future
        if not future.done():
            future.set_exception(type(reason)(*reason.args))
