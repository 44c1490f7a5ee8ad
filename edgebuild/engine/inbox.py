"""How other threads reach doit's, which alone touches the state, the outputs and the reporter."""

import contextlib
import functools
import socket
from collections import deque
from collections.abc import Callable
from typing import Any


class Inbox:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self.bell, self._cord = socket.socketpair()  # the first can be read when there is news
        self.bell.setblocking(False)
        self._cord.setblocking(False)

    def __bool__(self) -> bool:
        return bool(self._calls)

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        self._calls.append(functools.partial(function, *arguments))
        with contextlib.suppress(OSError):  # it is ringing already, or the run is over
            self._cord.send(b"\0")

    def deliver(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self.bell.recv(4096):
                pass
        while self._calls:
            self._calls.popleft()()

    def close(self) -> None:
        self.bell.close()
        self._cord.close()
