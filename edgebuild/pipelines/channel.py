"""Requests to one host, over Dask's transport. A host answers each within `LONGEST_HOLD`."""

import asyncio
from collections.abc import Mapping
from typing import Any

from distributed.comm import Comm, connect

from edgebuild.errors import EdgebuildError
from edgebuild.pipelines import local_sockets

OPERATION = "edgebuild_errand"  # among the handlers of a Dask server
LONGEST_HOLD = 0.25  # seconds
_NO_LIMIT = 1e9  # for Dask's attempts to connect, since the whole request has one


class HostError(EdgebuildError):
    """A host is missing, was lost, has stalled or cannot do its part."""


class SilenceError(HostError):
    """A request got no answer. `what` completes the sentence "The host ..."."""

    def __init__(self, host: str, what: str) -> None:
        super().__init__(f"the host {host} {what}")
        self.what = what


class Channel:
    """`key` names this run's tenancy on the host. `security` has Dask's arguments for a connection."""

    def __init__(
        self, name: str, address: str, key: str, security: Mapping[str, Any], timeout: float
    ) -> None:
        self.name, self.address, self.timeout = name, address, timeout
        self._key, self._security = key, security
        self._idle: list[Comm] = []

    async def ask(self, errand: str, within: float | None = None, **arguments: Any) -> dict[str, Any]:
        message = {"op": OPERATION, "errand": errand, "key": self._key, "arguments": arguments}
        seconds = within or self.timeout
        try:
            async with asyncio.timeout(seconds + LONGEST_HOLD):
                answer = await self._exchange(message)
        except TimeoutError:
            raise SilenceError(self.name, f"has not answered for {seconds:g} s") from None
        except OSError:
            raise SilenceError(self.name, "has stopped, or cannot be reached") from None
        if "problem" in answer:
            raise HostError(f"on the host {self.name}: {answer['problem']}")
        return answer

    async def _exchange(self, message: Mapping[str, Any]) -> dict[str, Any]:
        comm = self._idle.pop() if self._idle else await self._connect()
        try:
            await comm.write(message)
            answer: dict[str, Any] = await comm.read()
        except BaseException:
            comm.abort()
            raise
        self._idle.append(comm)
        return answer

    async def _connect(self) -> Comm:
        if self.address.startswith(local_sockets.SCHEME):
            return await local_sockets.connect(self.address)
        return await connect(self.address, _NO_LIMIT, **self._security)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().abort()
