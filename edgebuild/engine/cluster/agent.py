"""What doit calls in a Dask worker. Arguments and results are JSON or bytes, which Dask leaves alone.

`run` is a Dask task. The others are called beside the tasks, so that files move while all threads work.
"""

import asyncio
import contextlib
import functools
import json
import math
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from distributed import get_worker

from edgebuild.engine import portable
from edgebuild.engine.cluster import blobs
from edgebuild.engine.cluster.sandbox import Sandbox
from edgebuild.engine.digests import Digests
from edgebuild.engine.versions import Versions
from edgebuild.engine.workers import LocalWorkers
from edgebuild.engine.workers.worker import Answer, Order

BOARD = "board:"  # and a board's name: a worker's resource
MAX_STORED_BYTES = 10 * 1024**3
SPARED_SECONDS = 3600  # a file that was used since then may be about to be fetched
_SECONDS_BETWEEN_TRIMS = 60
_SECONDS_BETWEEN_LOOKS = 0.25


class _Agent:
    """Lives as long as its worker, through many builds."""

    def __init__(self, worker: Any) -> None:
        self.token = uuid.uuid4().hex  # another one means that it is no longer as it said
        self._folder = os.path.join(os.path.abspath(worker.local_directory), "edgebuild")
        self.blobs = blobs.Blobs(f"{self._folder}/files")
        self._digests = Digests(None)
        self._code = Versions(self._digests).package()  # as this process has loaded it
        self._toolbox = portable.Toolbox(self._digests, Versions(self._digests))
        self._seen: dict[str, portable.Version] = {}
        self._idle: list[tuple[str, LocalWorkers]] = []  # with the token under which each has worked
        self._lock = threading.Lock()
        self._trimmed = -math.inf

    def versions(self, needs: list[str]) -> tuple[str, dict[str, portable.Version]]:
        toolbox = portable.Toolbox(self._digests, Versions(self._digests))
        found = {need: toolbox.version(need) for need in (portable.EDGEBUILD, *needs)}
        if found[portable.EDGEBUILD].detail != self._code:
            found[portable.EDGEBUILD] = portable.Version("changed since the worker started")
        with self._lock:
            if any(self._seen.get(need, version) != version for need, version in found.items()):
                self.token = uuid.uuid4().hex
            self._seen.update(found)
            self._toolbox = toolbox
            return self.token, found

    @contextlib.contextmanager
    def _process(self) -> Iterator[LocalWorkers]:
        with self._lock:
            token = self.token
            while self._idle and self._idle[-1][0] != token:  # it may hold a package that was replaced
                self._idle.pop()[1].close()
            process = self._idle.pop()[1] if self._idle else LocalWorkers()
        try:
            yield process
        finally:
            if len(process):
                process.close()
            with self._lock:
                self._idle.append((token, process))

    def run(self, request: dict[str, Any], is_wanted: Callable[[], bool]) -> dict[str, Any]:
        if request["token"] != self.token:
            return {"changed": True}
        if time.monotonic() > self._trimmed + _SECONDS_BETWEEN_TRIMS:
            self._trimmed = time.monotonic()
            self.blobs.trim(MAX_STORED_BYTES, SPARED_SECONDS)
        with tempfile.TemporaryDirectory(
            prefix="step-", dir=self._folder, ignore_cleanup_errors=True
        ) as folder:
            sandbox, order = Sandbox(folder, request["files"]), Order(**request["order"])
            if lacking := sandbox.copy_inputs(self.blobs):
                return {"lacking": lacking}
            with self._process() as process:
                process.submit(None, sandbox.adapt(order), request["timeout"])
                while not (ended := process.poll(_SECONDS_BETWEEN_LOOKS)):
                    if not is_wanted():
                        return {}
            if request["token"] != self.token or not self._toolbox.versions.still_hold():
                return {"changed": True}
            return self._reply(sandbox, order, ended[1], request["tools"])

    def _reply(self, sandbox: Sandbox, order: Order, answer: Answer, tools: list[str]) -> dict[str, Any]:
        installed = [path for path in answer.discovered if not sandbox.is_inside(path)]
        answer.discovered[:] = filter(sandbox.is_inside, answer.discovered)
        places = self._toolbox.places(installed, tools) if installed else []
        return {
            "answer": sandbox.as_in_project(answer),
            "installed": list(zip(places, map(self._digests.of, installed), strict=True)),
            "files": sandbox.take_results(order, self.blobs, with_outputs=not answer.error),
        }


_making = threading.Lock()
_make = functools.cache(_Agent)


def _agent(worker: Any) -> _Agent:
    with _making:
        return _make(worker)


async def survey(needs: str, dask_worker: Any) -> str:
    agent = await asyncio.to_thread(_agent, dask_worker)
    token, versions = await asyncio.to_thread(agent.versions, json.loads(needs))
    resources = dask_worker.state.total_resources
    facts = {
        "token": token,
        "name": str(dask_worker.name),
        "boards": {
            key[len(BOARD) :].lower(): key
            for key, amount in resources.items()
            if key.lower().startswith(BOARD) and amount >= 1
        },
        "versions": versions,
    }
    return json.dumps(facts)


async def lacking(digests: str, dask_worker: Any) -> str:
    def look() -> str:
        stored = _agent(dask_worker).blobs
        return json.dumps([digest for digest in json.loads(digests) if not stored.has(digest)])

    return await asyncio.to_thread(look)


async def receive(spans: str, data: bytes, sender: str, dask_worker: Any) -> None:
    await asyncio.to_thread(lambda: _agent(dask_worker).blobs.accept(json.loads(spans), data, sender))


async def send(spans: str, dask_worker: Any) -> bytes:
    return await asyncio.to_thread(lambda: blobs.read(json.loads(spans), _agent(dask_worker).blobs.path))


def run(text: str) -> str:
    worker, request = get_worker(), json.loads(text)
    agent, key = _agent(worker), worker.get_current_task()

    def is_wanted() -> bool:
        """Says whether the client still waits. Dask cannot stop a task, but marks it."""
        task = worker.state.tasks.get(key)
        return bool(task and task.state != "cancelled" and not worker.status.name.startswith("clos"))

    return json.dumps(agent.run(request, is_wanted))
