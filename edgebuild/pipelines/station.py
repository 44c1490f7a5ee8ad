"""One stage at work on its host: it receives, computes and sends at the same time.

An item is one microbatch: its `number`, its `tensors`, and whether it `resets` the state or travels
`in_8_bits`. The next item is sent only when there is room for it, so the queues bound the memory.
"""

import asyncio
import contextlib
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

from edgebuild.errors import EdgebuildError, first_line
from edgebuild.pipelines import tensors
from edgebuild.pipelines.channel import LONGEST_HOLD, Channel, HostError, SilenceError
from edgebuild.pipelines.runners import Runner

Item = dict[str, Any]

_SPANS_KEPT = 200


async def send(channel: Channel, item: Item) -> tuple[float, float]:
    """Hands an item to a stage, and waits until that has room for another. Returns when it travelled."""
    start = time.monotonic()
    answer = await channel.ask("put", item=item)
    end = time.monotonic() - answer["held_s"]
    while not answer["has_room"]:
        answer = await channel.ask("await_room")
    return start, end


class Station:
    """It is made and asked in the host's event loop. The last stage has no `following` one."""

    def __init__(
        self,
        opening: Callable[[], contextlib.AbstractContextManager[Runner]],
        stage: Mapping[str, Any],
        buffers: tuple[int, int],
        following: Channel | None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._stage, self._following = stage, following
        self._inbox: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._outbox: asyncio.Queue[Item] = asyncio.Queue()
        self._free_places = buffers[0] + 1  # the one that is being computed counts too
        self._has_room = asyncio.Event()
        self._out_places = threading.Semaphore(buffers[1] + 1)
        self._received = 0
        self._is_ready = self._is_closed = False
        self._problem: str | None = None
        self._busy_since: float | None = time.monotonic()
        self._seconds: dict[str, float] = dict.fromkeys(("compute", "transfer", "starved", "blocked"), 0.0)
        self._counts: Counter[str] = Counter()
        self._spans: deque[tuple[str, int, float, float]] = deque(maxlen=_SPANS_KEPT)
        self._sender = self._loop.create_task(self._send_all(following)) if following else None
        self._thread = threading.Thread(target=self._work, args=[opening], daemon=True)
        self._thread.start()

    async def put(self, item: Item) -> dict[str, Any]:
        if item["number"] != self._received:
            raise HostError(f"input {item['number']} arrived where {self._received} was due")
        self._received += 1
        self._free_places -= 1
        self._inbox.put(item)
        arrival = time.monotonic()
        return {**await self.await_room(), "held_s": time.monotonic() - arrival}

    async def await_room(self) -> dict[str, Any]:
        if not self._free_places:
            self._has_room.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_HOLD):
                    await self._has_room.wait()
        return {"has_room": self._free_places > 0}

    async def take(self) -> dict[str, Any]:
        """Gives the last stage's next result, if one comes soon."""
        try:
            async with asyncio.timeout(LONGEST_HOLD):
                item = await self._outbox.get()
        except TimeoutError:
            return {}
        self._out_places.release()
        return {"item": item}

    def state(self) -> dict[str, Any]:
        if self._problem:
            raise HostError(self._problem)
        since = self._busy_since
        return {"is_ready": self._is_ready, "busy_s": time.monotonic() - since if since else 0.0}

    async def account(self) -> dict[str, Any]:
        """Says how the time was spent so far, with the latest spans by this machine's clock."""
        spans = list(self._spans)
        return {
            "seconds": self._seconds,
            "counts": dict(self._counts),
            "spans": spans,
            "now": time.monotonic(),
        }

    async def close(self) -> None:
        self._is_closed = True
        self._inbox.put(None)
        self._out_places.release()
        if self._sender and self._following:
            self._sender.cancel()
            self._following.close()
        await asyncio.to_thread(self._thread.join, 1)  # so that an emulator is gone by then

    def _work(self, opening: Callable[[], contextlib.AbstractContextManager[Runner]]) -> None:
        try:
            with opening() as runner:
                self._is_ready, self._busy_since = True, None
                while self._compute_next(runner):
                    pass
        except Exception as error:  # whatever it is, the run must end with it
            self._problem = str(error) if isinstance(error, EdgebuildError) else first_line(error)

    def _compute_next(self, runner: Runner) -> bool:
        idle_since = time.monotonic()
        item = self._inbox.get()
        arrival = time.monotonic()
        if item is not None:
            self._out_places.acquire()
        if item is None or self._is_closed:
            return False
        self._busy_since = start = time.monotonic()
        if item["resets"]:
            runner.reset()
        outputs = runner.run(*tensors.unpack(item["tensors"], self._stage["inputs"]))
        result = {**item, "tensors": tensors.pack(outputs, item["in_8_bits"] and bool(self._following))}
        self._busy_since = None
        times = (idle_since, arrival, start, time.monotonic())
        self._loop.call_soon_threadsafe(self._computed, result, *times)
        return True

    def _computed(self, result: Item, idle_since: float, arrival: float, start: float, end: float) -> None:
        self._outbox.put_nowait(result)
        self._free_places += 1
        self._has_room.set()
        self._seconds["starved"] += arrival - idle_since
        self._seconds["blocked"] += start - arrival
        self._note("compute", result["number"], start, end)

    async def _send_all(self, following: Channel) -> None:
        try:
            while True:
                item = await self._outbox.get()
                self._note("transfer", item["number"], *await send(following, item))
                self._out_places.release()
        except SilenceError as error:
            self._problem = f"its link to {following.name} is cut, for {following.name} {error.what}"
        except HostError as error:
            self._problem = str(error)

    def _note(self, activity: str, number: int, start: float, end: float) -> None:
        self._seconds[activity] += end - start
        self._counts[activity] += 1
        self._spans.append((activity, number, start, end))
