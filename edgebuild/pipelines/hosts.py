"""A run's hold on its hosts. It watches them all from a thread of its own, and names the one that fails."""

import asyncio
import concurrent.futures
import contextlib
import threading
import uuid
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from edgebuild.pipelines import agent, finding
from edgebuild.pipelines.channel import LONGEST_HOLD, Channel, HostError, SilenceError
from edgebuild.project.keys.sharing import ClusterSettings

T = TypeVar("T")

_PIECE_BYTES = 2**18
_LAST_WORD_SECONDS = 1.5  # for finding out who has failed, and again for taking leave
_ADVICE = "if it is only slow, raise the pipeline's `timeout`"


class Hosts:
    """Unless it `needs_all` of the names, it takes the first that is on the cluster."""

    def __init__(
        self, names: Sequence[str], cluster: ClusterSettings | None, timeout: float, needs_all: bool = True
    ) -> None:
        self.channels: dict[str, Channel] = {}
        self.machines: dict[str, tuple[str, ...]] = {}  # what tells each host's machine from another
        self.on_failure: Callable[[HostError], None] = lambda failure: None
        self._timeout = timeout
        self._failure: concurrent.futures.Future[HostError] = concurrent.futures.Future()
        self._held = contextlib.AsyncExitStack()
        self._watches: list[asyncio.Task[None]] = []
        self._blaming = asyncio.Lock()
        self._calls: set[concurrent.futures.Future[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.call(self._open(names, cluster, needs_all))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Has the thread do some work, and waits for it, unless a host fails first."""
        if self._failure.done():
            work.close()
            raise self._failure.result()
        call = asyncio.run_coroutine_threadsafe(self._blaming_on_failure(work), self._loop)
        self._calls.add(call)
        try:
            return call.result()
        except concurrent.futures.CancelledError:
            raise self._failure.result() from None
        finally:
            call.cancel()
            self._calls.discard(call)

    async def _blaming_on_failure(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            if not self._failure.done():
                return await work
            work.close()
        except HostError as error:
            await self._blame(error)
        raise self._failure.result()

    async def _open(self, names: Sequence[str], cluster: ClusterSettings | None, needs_all: bool) -> None:
        if cluster:
            found = await finding.on_cluster(names, cluster, needs_all)
        else:
            found = await self._held.enter_async_context(finding.stand_ins(names))
        key = uuid.uuid4().hex
        for name, address in found.addresses.items():
            channel = Channel(name, address, key, found.security, self._timeout)
            answer = await channel.ask("admit", version=agent.VERSION, timeout=self._timeout)
            self.channels[name], self.machines[name] = channel, tuple(answer["machine"])
            self._watches.append(asyncio.create_task(self._watch(channel)))

    async def _watch(self, channel: Channel) -> None:
        try:
            while (await channel.ask("state"))["busy_s"] <= self._timeout:
                await asyncio.sleep(LONGEST_HOLD)
            raise HostError(
                f"the host {channel.name} has stalled on one input for {self._timeout:g} s; {_ADVICE}"
            )
        except HostError as error:
            await self._blame(error)

    async def _blame(self, error: HostError) -> None:
        """Ends the run. A host that is gone also cuts its neighbour's link, and is the better reason."""
        async with self._blaming:
            if self._failure.done():
                return
            if not isinstance(error, SilenceError):
                asked = (channel.ask("state", _LAST_WORD_SECONDS) for channel in self.channels.values())
                answers = await asyncio.gather(*asked, return_exceptions=True)
                error = next((answer for answer in answers if isinstance(answer, SilenceError)), error)
            if isinstance(error, SilenceError):
                error = HostError(f"{error}; see that it runs and can be reached, or {_ADVICE}")
            self._fail(error)

    def _fail(self, error: HostError) -> None:
        if not self._failure.done():
            self._failure.set_result(error)
            for call in list(self._calls):
                call.cancel()
            self.on_failure(error)

    def close(self) -> None:
        """Ends what runs on the hosts, and any process that stood in for one."""
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._leave(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _leave(self) -> None:
        self._fail(HostError("the pipeline has been closed"))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=_LAST_WORD_SECONDS)
        leaving = (channel.ask("leave", _LAST_WORD_SECONDS) for channel in self.channels.values())
        await asyncio.gather(*leaving, return_exceptions=True)
        for channel in self.channels.values():
            channel.close()
        await self._held.aclose()


async def upload(channel: Channel, path: Path) -> None:
    with path.open("rb") as file:
        await channel.ask("store", name=path.name, data=b"")
        while piece := file.read(_PIECE_BYTES):
            await channel.ask("store", name=path.name, data=piece)


async def download(channel: Channel, path: Path) -> None:
    with path.open("wb") as file:
        while piece := (await channel.ask("fetch", name=path.name, start=file.tell(), size=_PIECE_BYTES))[
            "data"
        ]:
            file.write(piece)
