"""Dask's transport over a Unix socket, for hosts on this machine.

A port would be open to the machine's other users, and TLS would take as long as a stage of a small model.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from typing import Any

from distributed.comm import Comm
from distributed.comm.tcp import TCP
from tornado.iostream import IOStream

SCHEME = "unix://"

_BUFFER_BYTES = 2**22


class _Socket(socket.socket):
    def setsockopt(self, level: int, *option: Any) -> None:
        """Passes over the options that Dask sets for TCP."""
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *option)


def _comm(connected: socket.socket, address: str) -> Comm:
    own = _Socket(fileno=connected.detach())
    own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    comm = TCP(IOStream(own), address, address)
    comm.allow_offload = False  # to decide on that, Dask would first measure each message
    return comm


async def connect(address: str) -> Comm:
    with socket.socket(socket.AF_UNIX) as caller:
        caller.setblocking(False)
        await asyncio.get_running_loop().sock_connect(caller, address.removeprefix(SCHEME))
        return _comm(caller, address)


def listen(address: str) -> AsyncIterator[Comm]:
    """Starts to listen at once, and yields each connection."""
    listener = socket.create_server(address.removeprefix(SCHEME), family=socket.AF_UNIX)
    listener.setblocking(False)

    async def accept_all() -> AsyncIterator[Comm]:
        while True:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            yield _comm(accepted, address)

    return accept_all()
