"""All that doit says to Dask: who is there, files there and back, and running a step."""

import asyncio
import contextlib
import json
import logging
import uuid
import warnings
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from distributed import Client

from edgebuild.engine.cluster import agent, blobs
from edgebuild.engine.cluster.remote_workers import RemoteWorker, WorkerError
from edgebuild.engine.cluster.step_files import File
from edgebuild.engine.portable import Version
from edgebuild.errors import first_line

T = TypeVar("T")

SILENCE_SECONDS = 60  # of the scheduler, or of a worker that is asked what it has


class _Client(Client):
    def __del__(self) -> None:
        """Does nothing. Dask's would wait at exit for a thread that no longer runs."""


class Link:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._arriving: dict[str, asyncio.Event] = {}  # here, by digest

    @classmethod
    async def open(cls, address: str, seconds: float) -> "Link":
        # What matters reaches the user as a task's reason, not as a traceback between doit's lines.
        for name in ("distributed", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")
        client = _Client(address, timeout=seconds, asynchronous=True, set_as_default=False, name="edgebuild")
        return cls(await client)

    async def close(self) -> None:
        await self._client.close()

    async def threads(self) -> dict[str, int]:
        """Returns the number of each worker's threads, by its address."""
        if self._client.status != "running":
            raise OSError("the connection was closed")
        return await asyncio.wait_for(self._client.nthreads(), SILENCE_SECONDS)

    async def _on(self, worker: RemoteWorker, start: Callable[[], Awaitable[T]]) -> T:
        """Waits for an errand, unless its worker is lost first."""

        async def go() -> Any:
            return await start()

        if worker.is_gone:
            raise WorkerError("it was lost")
        errand = asyncio.ensure_future(go())
        worker.errands.add(errand)
        try:
            await asyncio.wait([errand])
        finally:
            worker.errands.discard(errand)
            errand.cancel()
        if errand.cancelled() or not errand.done():
            raise WorkerError("it was lost")
        if error := errand.exception():
            raise WorkerError(first_line(error))
        return errand.result()

    async def _call(self, worker: RemoteWorker, function: Callable[..., Any], *arguments: str | bytes) -> Any:
        answers = await self._on(
            worker, lambda: self._client.run(function, *arguments, workers=[worker.address])
        )
        return answers[worker.address]

    async def survey(self, worker: RemoteWorker, needs: Sequence[str]) -> None:
        try:
            text = await asyncio.wait_for(
                self._call(worker, agent.survey, json.dumps(needs)), SILENCE_SECONDS
            )
            facts = json.loads(text)
            worker.versions = {name: Version(*version) for name, version in facts["versions"].items()}
            worker.name, worker.boards, worker.token = facts["name"], facts["boards"], facts["token"]
        except (WorkerError, TimeoutError, LookupError, TypeError, ValueError) as error:
            worker.problem = f"does not run this edgebuild ({first_line(error)})"

    async def send(self, worker: RemoteWorker, files: Mapping[str, File]) -> None:
        """Sends the files that the worker does not have from this build or an earlier one."""
        paths = {file.digest: path for path, file in files.items()}
        sender = uuid.uuid4().hex

        async def move(digests: list[str]) -> None:
            lacking = json.loads(await self._call(worker, agent.lacking, json.dumps(digests)))
            for spans in blobs.batches({digest: files[paths[digest]].size for digest in lacking}):
                data = blobs.read(spans, paths.__getitem__)
                await self._call(worker, agent.receive, json.dumps(spans), data, sender)
            worker.stored.update(digests)

        await _move_once(paths, worker.stored.__contains__, worker.arriving, move)

    async def fetch(self, worker: RemoteWorker, sizes: Mapping[str, int], received: blobs.Blobs) -> None:
        sender = uuid.uuid4().hex

        async def move(digests: list[str]) -> None:
            for spans in blobs.batches({digest: sizes[digest] for digest in digests}):
                data = await self._call(worker, agent.send, json.dumps(spans))
                try:
                    await asyncio.to_thread(received.accept, spans, data, sender)
                except blobs.CorruptError as error:
                    raise WorkerError(str(error)) from None

        await _move_once(sizes, received.has, self._arriving, move)

    async def run(
        self, worker: RemoteWorker, stage: str, board: str | None, request: Mapping[str, Any]
    ) -> Any:
        async def task() -> str:
            future = self._client.submit(
                agent.run,
                json.dumps({**request, "token": worker.token}),
                key=f"{stage}-{uuid.uuid4().hex}",
                workers=[worker.address],
                resources={worker.boards[board.lower()]: 1} if board else None,
            )
            try:
                return await future
            finally:
                with contextlib.suppress(Exception):  # the scheduler may be gone
                    future.release()

        return json.loads(await self._on(worker, task))


async def _move_once(
    digests: Collection[str],
    is_there: Callable[[str], bool],
    arriving: dict[str, asyncio.Event],
    move: Callable[[list[str]], Awaitable[None]],
) -> None:
    """Moves the files that are not there. One that several steps want is moved by the first alone."""
    while missing := [digest for digest in digests if not is_there(digest)]:
        ours = [digest for digest in missing if digest not in arriving]
        if not ours:
            await arriving[missing[0]].wait()
            continue
        over = asyncio.Event()
        arriving.update(dict.fromkeys(ours, over))
        try:
            await move(ours)
        finally:
            for digest in ours:
                del arriving[digest]
            over.set()
