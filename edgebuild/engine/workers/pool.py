"""Warm worker processes. A crash or a time-out costs one task and one worker.

Each worker is a plain child with a connection of its own. The pools of libraries share a lock that a
killed worker can keep, wait for ever on one that exits with status 0, and leave its children running.
"""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

from edgebuild.engine.workers.worker import Answer, Order, Quiet, Started
from edgebuild.process import describe_exit

_START_SECONDS = 10
_START = (
    "import sys; orders, lifeline, *sys.path[:] = sys.argv[1:]; "
    "from edgebuild.engine.workers.worker import serve; serve(int(orders), int(lifeline))"
)


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self.watchdog: int | None = None  # known once it has started
        lifeline, self._lifeline = os.pipe()  # never written: it ends when this process does
        descriptors = (theirs.fileno(), lifeline)
        try:
            # In a session of its own from the start, so that Ctrl-C reaches doit alone.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, descriptors), *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(lifeline)

    def kill(self) -> None:
        if self.process.returncode is None:  # once it is collected, its number may be another's
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> int:
        """Ends the worker and all that it started, and returns its exit status."""
        self.kill()
        self.connection.close()
        os.close(self._lifeline)
        return self.process.wait()


class _Assignment(NamedTuple):
    ticket: Any
    worker: _Worker
    timeout: float
    deadline: float
    may_pause: bool


class LocalWorkers:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._busy: dict[Connection[Any, Any], _Assignment] = {}

    def __len__(self) -> int:
        """Counts the workers that are at work."""
        return len(self._busy)

    def submit(self, ticket: Any, order: Order, timeout: float) -> None:
        while self._idle and self._idle[-1].connection.poll():  # it died while it was idle
            self._idle.pop().close()
        worker = self._idle.pop() if self._idle else _Worker()
        deadline = time.monotonic() + timeout
        self._busy[worker.connection] = _Assignment(ticket, worker, timeout, deadline, order.may_pause)
        with contextlib.suppress(OSError):  # poll finds it dead, and says why
            worker.connection.send(order)

    def next_answer(self) -> tuple[Any, Answer]:
        """Waits until an order has ended, and returns its ticket and the answer."""
        while not (ended := self.poll(math.inf)):
            pass
        return ended

    def has_news(self) -> bool:
        return bool(self._busy and wait(self._busy, 0))

    def poll(self, seconds: float, bell: socket.socket | None = None) -> tuple[Any, Answer] | None:
        """Waits like `next_answer`, but gives up after `seconds`, or when `bell` can be read."""
        if self._busy:
            first = min(self._busy.values(), key=lambda assignment: assignment.deadline)
            remaining = first.deadline - time.monotonic()
            seconds = min(seconds, remaining)
            if remaining <= 0 and not first.worker.connection.poll():
                self._busy.pop(first.worker.connection).worker.close()
                return first.ticket, Answer(
                    f"passed its time limit of {first.timeout:g} s; "
                    "raise `timeout` in case.yml, or for an outside compiler in edgebuild.yml"
                )
        watched: list[Any] = list(self._busy)
        if bell:
            watched.append(bell)
        ready: list[Any] = wait(watched, min(max(seconds, 0), 3600))
        for connection in ready:
            if connection is not bell:
                return self._receive(self._busy[connection])
        return None

    def _receive(self, assignment: _Assignment) -> tuple[Any, Answer] | None:
        """Takes a worker's next message, and returns its ticket and answer if that is the end of an order."""
        worker = assignment.worker
        try:
            answer = worker.connection.recv()
            if isinstance(answer, Started):
                worker.watchdog = answer.watchdog
                return None
            if isinstance(answer, Quiet):
                self._reply(assignment, answer)
                return None
        except (EOFError, OSError):
            del self._busy[worker.connection]
            return assignment.ticket, Answer(_explain(worker.close()))
        self._idle.append(self._busy.pop(worker.connection).worker)
        return assignment.ticket, answer

    def _reply(self, assignment: _Assignment, request: Quiet) -> None:
        """Lets a worker go on. If it wants quiet, nothing else happens until it speaks again."""
        others = [other for other in self._busy.values() if other is not assignment and other.may_pause]
        started = time.monotonic()
        with _paused([other.worker for other in others] if request.is_wanted else []):
            assignment.worker.connection.send(None)
            while request.is_wanted and (remaining := assignment.deadline - time.monotonic()) > 0:
                if assignment.worker.connection.poll(min(remaining, 3600)):
                    break
        for other in others:
            self._busy[other.worker.connection] = other._replace(
                deadline=other.deadline + time.monotonic() - started
            )

    def close(self) -> None:
        workers = self._idle + [assignment.worker for assignment in self._busy.values()]
        self._idle, self._busy = [], {}
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.close()


@contextlib.contextmanager
def _paused(workers: Sequence[_Worker]) -> Iterator[None]:
    """Stops workers and all that they have started, emulators in sessions of their own too."""
    import psutil

    stopped = []
    try:
        for worker in workers:
            if worker.watchdog is None and worker.connection.poll(_START_SECONDS):
                with contextlib.suppress(EOFError, OSError):  # its end is found again when it is polled
                    worker.watchdog = worker.connection.recv().watchdog
            with contextlib.suppress(psutil.Error):
                leader = psutil.Process(worker.process.pid)
                stopped.append(leader)
                leader.suspend()  # first, so that it starts nothing more
                for child in leader.children(recursive=True):
                    if worker.watchdog not in (None, child.pid):
                        stopped.append(child)
                        with contextlib.suppress(psutil.Error):
                            child.suspend()
        yield
    finally:
        for process in reversed(stopped):
            with contextlib.suppress(psutil.Error):
                process.resume()


def _explain(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "its worker was killed (SIGKILL), most likely for lack of memory; run fewer tasks at once with -n"
        )
    return f"its worker crashed: it {describe_exit(status)}"
