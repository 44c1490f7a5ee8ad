"""A process that stands in for a host. It reads one line of settings, and ends when its input does."""

import asyncio
import json
import logging
import os
import shutil
import sys

from distributed.core import Server
from distributed.security import Security

from edgebuild.pipelines.agent import Agent
from edgebuild.pipelines.channel import OPERATION


async def serve() -> None:
    given = json.loads(sys.stdin.readline())
    security = Security(**given["security"])
    agent = Agent(given["folder"], security.get_connection_args("worker"))
    server = Server({OPERATION: agent.answer}, local_directory=given["folder"], needs_workdir=False)
    await server.listen("tls://127.0.0.1:0", **security.get_listen_args("worker"))
    print(server.address, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads it any further
    await asyncio.to_thread(sys.stdin.read)
    await agent.close()
    shutil.rmtree(given["folder"], ignore_errors=True)
    os._exit(0)  # a stage may be stuck in native code


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    asyncio.run(serve())
