"""The pipeline as an application sees it: inputs go in, and their outputs come out in order."""

import asyncio
import queue
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.errors import InputError
from edgebuild.files import StrPath, read_json
from edgebuild.pipelines import tensors
from edgebuild.pipelines.channel import HostError
from edgebuild.pipelines.hosts import Hosts, upload
from edgebuild.pipelines.station import send
from edgebuild.platforms.standalone import fits
from edgebuild.project.keys.sharing import ClusterSettings
from edgebuild.units import format_names

_SECONDS_BETWEEN_LOOKS = 0.02


class Feed(NamedTuple):
    inputs: Sequence[Array]
    resets: bool  # the model's state, before it


# The number of an input that is on its way, what has ended the run, or None after the last input.
_Notice = int | BaseException | None


class Pipeline:
    """The stages in `folder`, which `split:CASE` wrote, started on their hosts. Close it after use."""

    def __init__(self, folder: StrPath, cluster: ClusterSettings | None, timeout: float) -> None:
        self._folder = Path(folder)
        self.split = _read_split(self._folder)
        self._stages = self.split["stages"]
        self.inputs: list[dict[str, Any]] = self._stages[0]["inputs"]
        self.outputs: list[dict[str, Any]] = self._stages[-1]["outputs"]
        self._fed = self._taken = 0
        self._feeding = asyncio.Lock()
        self._current: queue.SimpleQueue[_Notice] | None = None  # the notices of the run that is under way
        self.hosts = Hosts([stage["host"] for stage in self._stages], cluster, timeout)
        self._channels = list(self.hosts.channels.values())
        try:
            self.hosts.call(self._start_all())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.hosts.close()

    async def _start_all(self) -> None:
        await asyncio.gather(*map(self._start, range(len(self._stages))))

    async def _start(self, position: int) -> None:
        stage, channel = self._stages[position], self._channels[position]
        for name in stage["files"]:
            await upload(channel, self._folder / stage["folder"] / name)
        following = next(((one.name, one.address) for one in self._channels[position + 1 :]), None)
        buffers = self.split["buffers_in"], self.split["buffers_out"]
        await channel.ask("start", stage=stage, buffers=buffers, following=following)
        while not (await channel.ask("state"))["is_ready"]:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def run(self, inputs: Iterable[Any]) -> Iterator[Any]:
        """Yields the model's output for each item, or a list of them if there are several.

        An item is an array, or for several inputs a sequence or a mapping by name. Another thread reads the
        items, only as far ahead as the queues reach. A model's state is reset before the first.
        """
        feeds = (Feed(self._arrays(item), resets=number == 0) for number, item in enumerate(inputs))
        for outputs in self.stream(feeds, self.split["transfer"] == "int8"):
            yield outputs[0] if len(outputs) == 1 else outputs

    def _arrays(self, item: Any) -> list[Array]:
        names = [tensor["name"] for tensor in self.inputs]
        if isinstance(item, Mapping):
            given = [item[name] for name in names] if item.keys() == set(names) else []
        else:
            given = list(item) if len(names) > 1 else [item]
        if len(given) != len(names):
            raise InputError(f"each item must have the inputs {format_names(names)}, in order or by name")
        arrays = list(map(np.asarray, given))
        for array, tensor in zip(arrays, self.inputs, strict=True):
            if not fits(array, tuple(tensor["shape"]), np.dtype(tensor["dtype"])):
                raise InputError(
                    f"input {tensor['name']!r} must be {tensor['dtype']} {tensor['shape']}, "
                    f"found {array.dtype} {list(array.shape)}"
                )
        return [np.asarray(array, tensor["dtype"]) for array, tensor in zip(arrays, self.inputs, strict=True)]

    def stream(self, feeds: Iterable[Feed], in_8_bits: bool) -> Iterator[list[Array]]:
        """Yields each feed's outputs. It ends any earlier stream, and drops what is left of that."""
        notices: queue.SimpleQueue[_Notice] = queue.SimpleQueue()
        if self._current:
            self._current.put(InputError("another run has begun; a pipeline does one at a time"))
        self._current, self.hosts.on_failure = notices, notices.put
        try:
            self.hosts.call(self._drain())
            threading.Thread(target=self._feed_all, args=(feeds, in_8_bits, notices), daemon=True).start()
            while (notice := notices.get()) is not None:
                if isinstance(notice, BaseException):
                    raise notice
                if self._current is notices:
                    item = self.hosts.call(self._take())
                    yield [array.copy() for array in tensors.unpack(item["tensors"], self.outputs)]
        finally:
            if self._current is notices:
                self._current = None

    def _feed_all(self, feeds: Iterable[Feed], in_8_bits: bool, notices: queue.SimpleQueue[_Notice]) -> None:
        try:
            for inputs, resets in feeds:
                item = {"tensors": tensors.pack(inputs), "resets": resets, "in_8_bits": in_8_bits}
                if not self.hosts.call(self._put(item, notices)):
                    return
            notices.put(None)
        except BaseException as error:  # the reader raises it, after the outputs of the inputs before it
            notices.put(error)

    async def _put(self, item: dict[str, Any], notices: queue.SimpleQueue[_Notice]) -> bool:
        """Feeds one item, unless its run has been given up."""
        async with self._feeding:
            if self._current is not notices:
                return False
            number = self._fed
            self._fed += 1
            notices.put(number)
            await send(self._channels[0], {**item, "number": number})
            return True

    async def _take(self) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        while not answer:
            answer = await self._channels[-1].ask("take")
        item: dict[str, Any] = answer["item"]
        if item["number"] != self._taken:
            raise HostError(
                f"the host {self._channels[-1].name} gave output {item['number']} where {self._taken} was due"
            )
        self._taken += 1
        return item

    async def _drain(self) -> None:
        while self._taken < self._fed:
            await self._take()

    def accounts(self) -> list[dict[str, Any]]:
        """Returns how each stage has spent its time, with the `offset` from its clock to this machine's."""

        async def account(position: int) -> dict[str, Any]:
            asked = time.monotonic()
            answer = await self._channels[position].ask("account")
            return {**answer, "offset": (asked + time.monotonic()) / 2 - answer["now"]}

        return [self.hosts.call(account(position)) for position in range(len(self._stages))]


def load(folder: StrPath, address: str | None, timeout: float) -> Pipeline:
    return Pipeline(folder, ClusterSettings(address, wait=timeout) if address else None, timeout)


def _read_split(folder: Path) -> dict[str, Any]:
    try:
        split: dict[str, Any] = read_json(folder / "split.json")
        obstacles = [(stage["host"], stage["cannot_run"]) for stage in split["stages"]]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder / 'split.json'} is missing or damaged; run `doit split`, and name a folder such as "
            "build/split/CASE"
        ) from None
    for host, obstacle in obstacles:
        if obstacle:
            raise InputError(f"the stage of the host {host} cannot run in a pipeline: {obstacle}")
    return split
