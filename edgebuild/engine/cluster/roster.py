"""The cluster's workers: which of them fits a step, and which is free."""

import asyncio
import time
from collections import Counter, deque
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
class Member:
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
                return f"has another build of {name} ({ours.label})".replace(" (present)", "")
        return self.refusals.get(need)

    def is_free(self, need: Need) -> bool:
        is_taken = need.board and need.board in self.held
        return self.busy < self.threads and not is_taken and self.resting_until <= time.monotonic()


def _may_be_another_build(name: str) -> bool:
    """The machine beside a board often has another processor, for which `make` is another file."""
    return name != EDGEBUILD and not (tools.is_program(name) and tools.program_named(name).is_compiler)


class _Waiter(NamedTuple):
    sizes: Mapping[str, int]  # of its inputs, by digest
    future: asyncio.Future[Member]


class Roster:
    def __init__(self, cluster: str, wait: float) -> None:
        self._cluster, self._wait = cluster, wait
        self.members: dict[str, Member] = {}
        self._queues: dict[Need, deque[_Waiter]] = {}
        self._fitting: dict[Need, list[Member]] = {}
        self._opened = time.monotonic()
        self._last_fit: dict[Need, float] = {}
        self._last_loss = 0.0
        self._closed: Exception | None = None

    def open(self) -> None:
        self._opened = time.monotonic()

    async def take(self, need: Need, sizes: Mapping[str, int], is_urgent: bool) -> Member:
        """Waits for a thread, and for the board if one is needed."""
        if self._closed:
            raise self._closed.with_traceback(None)
        queue = self._queues.setdefault(need, deque())
        waiter = _Waiter(sizes, asyncio.get_running_loop().create_future())
        queue.insert(0 if is_urgent else len(queue), waiter)
        self._assign(need)
        return await waiter.future

    def release(self, member: Member, need: Need) -> None:
        member.busy -= 1
        member.held.discard(need.board)
        self._assign_all()

    def _assign_all(self) -> None:
        # Boards first, which are scarce; then later stages, so that cases end one by one.
        for need in sorted(self._queues, key=lambda need: bool(need.board))[::-1]:
            self._assign(need)

    def _fit(self, need: Need) -> list[Member]:
        if need not in self._fitting:
            self._fitting[need] = [member for member in self.members.values() if not member.misfit(need)]
        return self._fitting[need]

    def _assign(self, need: Need) -> None:
        queue = self._queues[need]
        while queue and (free := [member for member in self._fit(need) if member.is_free(need)]):
            sizes, future = queue.popleft()
            if not future.done():
                best = max(free, key=lambda each: (_bytes_there(each, sizes), each.threads - each.busy))
                best.busy += 1
                best.held.add(need.board)
                future.set_result(best)

    def changed(self) -> None:
        """After anything that bears on who fits."""
        self._last_fit.update((need, time.monotonic()) for need, members in self._fitting.items() if members)
        self._fitting.clear()
        self._assign_all()

    def remove(self, member: Member) -> None:
        if self.members.get(member.address) is member:
            del self.members[member.address]
        member.is_gone = True
        self._last_loss = time.monotonic()
        for errand in member.errands:
            errand.cancel()
        self.changed()

    def blame(self, member: Member, mishap: str) -> None:
        member.mishaps += member.resting_until <= time.monotonic()  # one fault may hit all its steps
        member.resting_until = time.monotonic() + _REST_SECONDS
        if member.mishaps >= MAX_MISHAPS:
            member.problem = f"keeps failing ({mishap})"
            self.changed()

    def review(self) -> None:
        """Called often. Fails the steps for which no worker has come in time."""
        self._assign_all()
        if any(not (member.token or member.problem) for member in self.members.values()):
            return
        for need, queue in self._queues.items():
            if queue and not self._fit(need):
                since = self._last_fit.setdefault(need, max(self._opened, self._last_loss))
                if time.monotonic() > since + self._wait:
                    _fail(queue, EdgebuildError(self._explain(need)))

    def _explain(self, need: Need) -> str:
        first: dict[str | None, str] = {}
        counts: Counter[str | None] = Counter()
        for member in sorted(self.members.values(), key=lambda member: member.name):
            counts[reason := member.misfit(need)] += 1
            first.setdefault(reason, member.name)
        lines = [
            first[reason] + f" (and {count - 1} more)" * (count > 1) + f" {reason}"
            for reason, count in counts.most_common(_MAX_REASONS)
        ]
        found = (
            f"no worker of {self._cluster} fits: {lines[0]}" if lines else f"{self._cluster} has no workers"
        )
        advice = f"waited {self._wait:g} s; start one that is set up like this machine, or use cluster=off"
        return "\n".join((found, *lines[1:], advice))

    def close(self, reason: Exception) -> None:
        """No step gets a worker from now on."""
        self._closed = self._closed or reason
        for queue in self._queues.values():
            _fail(queue, self._closed)


def _bytes_there(member: Member, sizes: Mapping[str, int]) -> int:
    return sum(sizes[digest] for digest in member.stored.intersection(sizes))


def _fail(queue: deque[_Waiter], reason: Exception) -> None:
    while queue:
        if not (future := queue.popleft().future).done():
            future.set_exception(type(reason)(*reason.args))
