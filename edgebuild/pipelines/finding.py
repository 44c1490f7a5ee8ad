"""Finds where hosts listen: on the cluster's workers of those names, or on processes that it starts."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client

import edgebuild
from edgebuild.errors import first_line
from edgebuild.pipelines import agent, stand_in
from edgebuild.pipelines.channel import LONGEST_HOLD, HostError
from edgebuild.project.keys.sharing import ClusterSettings
from edgebuild.units import format_names

_STARTING_SECONDS = 60
# Else glibc gives each tensor's pages back, and the next one has to fault them in again.
_KEEPING_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}


class Found(NamedTuple):
    addresses: dict[str, str]  # by the host's name
    security: Mapping[str, Any]  # Dask's arguments for a connection


async def on_cluster(names: Sequence[str], cluster: ClusterSettings, needs_all: bool) -> Found:
    """Waits for the workers of these names, or else for any one of them. Only this uses the scheduler."""
    try:
        client = await Client(cluster.address, timeout=cluster.wait, asynchronous=True, set_as_default=False)
    except Exception as error:  # Dask, Tornado and ssl each have their own
        cause = first_line(error.__cause__ or error).rpartition(">: ")[2]  # less the repr of a connection
        raise HostError(
            f"the cluster {cluster.address} cannot be reached ({cause}); start its scheduler, or use "
            "cluster=off"
        ) from None
    try:
        addresses = await _await_workers(client, names, cluster, needs_all)
        await asyncio.gather(*(_install(client, *host, cluster.wait) for host in addresses.items()))
        return Found(addresses, client.security.get_connection_args("client"))
    finally:
        await client.close()


async def _await_workers(
    client: Any, names: Sequence[str], cluster: ClusterSettings, needs_all: bool
) -> dict[str, str]:
    deadline = time.monotonic() + cluster.wait
    while True:
        workers = (await client.scheduler.identity(n_workers=-1))["workers"]
        known = {str(facts["name"]): address for address, facts in workers.items()}
        present = [name for name in names if name in known]
        missing = [name for name in names if name not in known]
        if present and not (needs_all and missing):
            return {name: known[name] for name in (present if needs_all else present[:1])}
        if time.monotonic() > deadline:
            raise HostError(
                f"the cluster {cluster.address} has no worker named {format_names(missing)} after "
                f"{cluster.wait:g} s; start one on that host with `dask worker {cluster.address} "
                f"--name {missing[0]}`"
            )
        await asyncio.sleep(LONGEST_HOLD)


async def _install(client: Any, name: str, address: str, seconds: float) -> None:
    try:
        await asyncio.wait_for(client.run(agent.install, workers=[address]), seconds)
    except (TimeoutError, OSError):
        raise HostError(f"the host {name} does not answer; restart its worker") from None
    except Exception as error:  # raised in the worker, so of any kind
        raise HostError(
            f"the host {name} does not run this edgebuild ({first_line(error)}); install it"
        ) from None


@contextlib.asynccontextmanager
async def stand_ins(names: Sequence[str]) -> AsyncIterator[Found]:
    """Starts a process for each host."""
    async with contextlib.AsyncExitStack() as stack:
        folders = {
            name: stack.enter_context(tempfile.TemporaryDirectory(prefix="edgebuild-")) for name in names
        }
        children = {name: await stack.enter_async_context(_started(name, folders[name])) for name in names}
        for name, child in children.items():
            await _await_listening(name, child)
        yield Found({name: stand_in.address_in(folder) for name, folder in folders.items()}, security={})


@contextlib.asynccontextmanager
async def _started(name: str, folder: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """`name` is on the command line only for whoever lists the processes."""
    search_path = [str(Path(edgebuild.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", stand_in.__name__, folder, name),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**_KEEPING_FREED_MEMORY, **os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
    )
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def _await_listening(name: str, child: asyncio.subprocess.Process) -> None:
    assert child.stdout
    with contextlib.suppress(TimeoutError):
        if await asyncio.wait_for(child.stdout.readline(), _STARTING_SECONDS):
            return
    raise HostError(f"the process for the host {name} did not start; its own message is above, or in the log")
