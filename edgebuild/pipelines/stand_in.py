"""A process that stands in for a host: `stand_in FOLDER NAME`. It ends when its standard input does."""

import asyncio
import contextlib
import os
import shutil
import sys

from distributed.comm import Comm

from edgebuild.pipelines import local_sockets
from edgebuild.pipelines.agent import Agent


def address_in(folder: str) -> str:
    return f"{local_sockets.SCHEME}{folder}/socket"


async def _answer_all(comm: Comm, agent: Agent) -> None:
    with contextlib.suppress(OSError):  # the asker has left
        while True:
            request = await comm.read()
            await comm.write(await agent.answer(request["errand"], request["key"], request["arguments"]))


async def _end_with_input(agent: Agent, folder: str) -> None:
    await asyncio.to_thread(sys.stdin.read)
    await agent.close()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # a stage may be stuck in native code


async def _serve(folder: str) -> None:
    agent, callers = Agent(folder, security={}), local_sockets.listen(address_in(folder))
    print("listening", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads it any further
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_end_with_input(agent, folder))
        async for comm in callers:
            tasks.create_task(_answer_all(comm, agent))


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
