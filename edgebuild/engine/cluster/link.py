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
from edgebuild.engine.cluster.luggage import File
from edgebuild.engine.cluster.roster import Member, WorkerError
from edgebuild.engine.portable import Version
from edgebuild.errors import first_line

T = TypeVar("T")

SILENCE_SECONDS = 60  # of the scheduler, or of a worker that is asked what it has


class _Client(Client):
    def __del__(self) -> None:
        """Dask's would close it at exit, and wait in vain for a thread that no longer runs."""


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
        """Of each worker, by its address."""
        if self._client.status != "running":
            raise OSError("the connection was closed")
        return await asyncio.wait_for(self._client.nthreads(), SILENCE_SECONDS)

    async def _on(self, member: Member, start: Callable[[], Awaitable[T]]) -> T:
        """Waits for an errand, unless its worker is lost first."""

        async def go() -> Any:
            return await start()

        if member.is_gone:
            raise WorkerError("it was lost")
        member.errands.add(errand := asyncio.ensure_future(go()))
        try:
            await asyncio.wait([errand])
        finally:
            member.errands.discard(errand)
            errand.cancel()
        if errand.cancelled() or not errand.done():
            raise WorkerError("it was lost")
        if error := errand.exception():
            raise WorkerError(first_line(error))
        return errand.result()

    async def _call(self, member: Member, function: Callable[..., Any], *arguments: str | bytes) -> Any:
        answers = await self._on(
            member, lambda: self._client.run(function, *arguments, workers=[member.address])
        )
        return answers[member.address]

    async def survey(self, member: Member, needs: Sequence[str]) -> None:
        try:
            text = await asyncio.wait_for(
                self._call(member, agent.survey, json.dumps(needs)), SILENCE_SECONDS
            )
            facts = json.loads(text)
            member.versions = {name: Version(*version) for name, version in facts["versions"].items()}
            member.name, member.boards, member.token = facts["name"], facts["boards"], facts["token"]
        except (WorkerError, TimeoutError, LookupError, TypeError, ValueError) as error:
            member.problem = f"does not run this edgebuild ({first_line(error)})"

    async def send(self, member: Member, files: Mapping[str, File]) -> None:
        """Those that it does not have, from this build or an earlier one."""
        paths, sender = {file.digest: path for path, file in files.items()}, uuid.uuid4().hex

        async def move(digests: list[str]) -> None:
            lacking = json.loads(await self._call(member, agent.lacking, json.dumps(digests)))
            for spans in blobs.batches({digest: files[paths[digest]].size for digest in lacking}):
                data = blobs.read(spans, paths.__getitem__)
                await self._call(member, agent.receive, json.dumps(spans), data, sender)
            member.stored.update(digests)

        await _move_once(paths, member.stored.__contains__, member.arriving, move)

    async def fetch(self, member: Member, sizes: Mapping[str, int], received: blobs.Blobs) -> None:
        sender = uuid.uuid4().hex

        async def move(digests: list[str]) -> None:
            for spans in blobs.batches({digest: sizes[digest] for digest in digests}):
                data = await self._call(member, agent.send, json.dumps(spans))
                try:
                    await asyncio.to_thread(received.accept, spans, data, sender)
                except blobs.CorruptError as error:
                    raise WorkerError(str(error)) from None

        await _move_once(sizes, received.has, self._arriving, move)

    async def run(self, member: Member, stage: str, board: str | None, request: Mapping[str, Any]) -> Any:
        async def task() -> str:
            future = self._client.submit(
                agent.run,
                json.dumps({**request, "token": member.token}),
                key=f"{stage}-{uuid.uuid4().hex}",
                workers=[member.address],
                resources={member.boards[board.lower()]: 1} if board else None,
            )
            try:
                return await future
            finally:
                with contextlib.suppress(Exception):  # the scheduler may be gone
                    future.release()

        return json.loads(await self._on(member, task))


async def _move_once(
    digests: Collection[str],
    is_there: Callable[[str], bool],
    arriving: dict[str, asyncio.Event],
    move: Callable[[list[str]], Awaitable[None]],
) -> None:
    """Steps move their files side by side, but one that several want is moved by the first alone."""
    while missing := [digest for digest in digests if not is_there(digest)]:
        if not (ours := [digest for digest in missing if digest not in arriving]):
            await arriving[missing[0]].wait()
            continue
        arriving.update(dict.fromkeys(ours, over := asyncio.Event()))
        try:
            await move(ours)
        finally:
            for digest in ours:
                del arriving[digest]
            over.set()
