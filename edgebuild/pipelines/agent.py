"""What answers requests on a host: in a Dask worker, or in a process that stands in for one."""

import asyncio
import contextlib
import functools
import hashlib
import platform
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgebuild import process
from edgebuild.errors import EdgebuildError, first_line
from edgebuild.pipelines.channel import LONGEST_HOLD, OPERATION, Channel, HostError
from edgebuild.pipelines.runners import open_runner
from edgebuild.pipelines.station import Station

# Of the code that both ends must share, as this process has loaded it.
VERSION = hashlib.sha256(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()

_OF_A_STATION = ("put", "await_room", "take", "account")
_OF_A_TENANT = ("store", "start", "state", "launch", "await_exit", "fetch")


class Tenant:
    """One run's files and work on a host. It ends when its owner has not asked for its `state` in time."""

    def __init__(self, key: str, parent: str, security: Mapping[str, Any], timeout: float) -> None:
        self._key, self._security, self.timeout = key, security, timeout
        self._folder = Path(tempfile.mkdtemp(prefix="pipeline-", dir=parent)).absolute()
        self.last_asked = time.monotonic()
        self.station: Station | None = None
        self._program: asyncio.subprocess.Process | None = None

    async def store(self, name: str, data: bytes) -> dict[str, Any]:
        """Adds a piece to a file."""
        with (self._folder / name).open("ab") as file:
            file.write(data)
        return {}

    async def start(
        self, stage: Mapping[str, Any], buffers: tuple[int, int], following: tuple[str, str] | None
    ) -> dict[str, Any]:
        channel = Channel(*following, self._key, self._security, self.timeout) if following else None
        opening = functools.partial(open_runner, self._folder, stage, self.timeout)
        self.station = Station(opening, stage, buffers, channel)
        return {}

    async def state(self) -> dict[str, Any]:
        self.last_asked = time.monotonic()
        return self.station.state() if self.station else {"is_ready": False, "busy_s": 0.0}

    async def launch(self, name: str) -> dict[str, Any]:
        (self._folder / name).chmod(0o700)
        try:
            self._program = await asyncio.create_subprocess_exec(self._folder / name, cwd=self._folder)
        except OSError as error:
            raise HostError(f"this {platform.machine()} cannot run the program ({error.strerror})") from None
        return {}

    async def await_exit(self) -> dict[str, Any]:
        assert self._program
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._program.wait(), LONGEST_HOLD)
        return {"code": self._program.returncode}

    async def fetch(self, name: str, start: int, size: int) -> dict[str, Any]:
        with (self._folder / name).open("rb") as file:
            file.seek(start)
            return {"data": file.read(size)}

    async def close(self) -> None:
        if self._program and self._program.returncode is None:
            self._program.kill()
            await self._program.wait()
        if self.station:
            await self.station.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class Agent:
    def __init__(self, folder: str, security: Mapping[str, Any]) -> None:
        self._folder, self._security = folder, security
        self._tenants: dict[str, Tenant] = {}
        self._watches: set[asyncio.Task[None]] = set()

    async def answer(self, errand: str, key: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return await self._carry_out(errand, key, arguments)
        except Exception as error:  # the asker must learn of it, whatever it is
            return {"problem": str(error) if isinstance(error, EdgebuildError) else first_line(error)}

    async def _carry_out(self, errand: str, key: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if errand == "admit":
            return self._admit(key, **arguments)
        if errand == "leave":
            await self._evict(key)
            return {}
        tenant = self._tenants.get(key)
        if not tenant:
            raise HostError("its stage was ended, since it had no word from the program that started it")
        owners = dict.fromkeys(_OF_A_STATION, tenant.station) | dict.fromkeys(_OF_A_TENANT, tenant)
        answer: dict[str, Any] = await getattr(owners[errand], errand)(**arguments)
        return answer

    def _admit(self, key: str, version: str, timeout: float) -> dict[str, Any]:
        if version != VERSION:
            raise HostError("it runs another edgebuild; install the same one there, and restart its worker")
        self._tenants[key] = Tenant(key, self._folder, self._security, timeout)
        watch = asyncio.create_task(self._evict_when_forgotten(key))
        self._watches.add(watch)
        watch.add_done_callback(self._watches.discard)
        return {"machine": process.machine_identity()}

    async def _evict_when_forgotten(self, key: str) -> None:
        while (
            tenant := self._tenants.get(key)
        ) and time.monotonic() < tenant.last_asked + 2 * tenant.timeout:
            await asyncio.sleep(LONGEST_HOLD)
        await self._evict(key)

    async def _evict(self, key: str) -> None:
        if tenant := self._tenants.pop(key, None):
            await tenant.close()

    async def close(self) -> None:
        for key in list(self._tenants):
            await self._evict(key)


def install(dask_worker: Any) -> None:
    """Has a worker answer these requests on its own port, from now on."""
    if OPERATION not in dask_worker.handlers:
        dask_worker.handlers[OPERATION] = Agent(
            dask_worker.local_directory, dask_worker.connection_args
        ).answer
