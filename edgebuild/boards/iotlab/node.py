"""Gets hold of a testbed node, and drives it as riotctrl drives any board."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iotlabcli import node as nodes

from edgebuild import locks
from edgebuild.boards.harness_files import render
from edgebuild.boards.iotlab import keeper
from edgebuild.boards.iotlab.client import Client
from edgebuild.boards.terminal import Controller
from edgebuild.errors import InputError, ToolError
from edgebuild.files import read_json
from edgebuild.formats.declarations import defaults_of
from edgebuild.project.keys.boards import IOTLAB_KEYS
from edgebuild.targets.boards import Board
from edgebuild.tools import PROGRAMS

DEFAULTS = defaults_of(IOTLAB_KEYS)
_ENDED = ("Terminated", "Stopped", "Error", "Finishing")


class _NodeController(Controller):
    def __init__(self, board: Board, folder: str, client: Client, held: tuple[int, str], image: Path) -> None:
        super().__init__(board, folder)
        self._client = client
        self._experiment, self._node = held
        self._image = image

    def make_run(self, targets: tuple[str, ...], **_: Any) -> str:
        (command,) = targets  # `flash` and `reset` are iotlabcli's words too
        image = str(self._image) if command == "flash" else None
        answer = nodes.node_command(self._client, command, self._experiment, [self._node], image)
        # The request succeeds whatever became of the node; those that obeyed are listed under "0".
        if self._node not in answer.get("0", ()):
            raise ToolError(f"IoT-LAB could not {command} {self._node}: {answer}")
        return ""


@contextlib.contextmanager
def testbed_node(board: Board, given: Mapping[str, Any], folder: Path) -> Iterator[Controller]:
    assert board.connection is not None
    settings = {**DEFAULTS, **given}
    architecture = read_json(folder / "memory.json")["iotlab_architecture"]
    if not architecture:
        raise InputError(f"IoT-LAB has no {board.name}; choose one of its boards, such as iotlab-m3")
    client = Client(board.connection.flash_timeout)
    if not re.fullmatch(r"\w[\w.-]*", client.user):
        raise InputError(f"{client.user!r} is no IoT-LAB login; log in with: iotlab-auth -u NAME")
    on_frontend = bool(os.environ.get("IOT_LAB_FRONTEND_FQDN"))
    is_a8 = architecture.startswith("a8:")
    PROGRAMS["socat" if on_frontend and not is_a8 else "ssh"].command()  # before anything is reserved
    with contextlib.ExitStack() as stack:
        try:
            if node := settings.get("node"):
                stack.enter_context(locks.holding(node))
                experiment = _experiment_with(client, node, architecture)
            else:
                experiment = stack.enter_context(_new_experiment(client, architecture, settings))
                node = _await_node(client, experiment, settings["wait"])
        except (KeyError, TypeError, AttributeError) as error:
            raise ToolError(f"IoT-LAB gave an answer of an unknown form ({error!r}); try again") from None
        print(f"using {node} in experiment {experiment}")
        work = stack.enter_context(tempfile.TemporaryDirectory(prefix="edgebuild-"))
        frontend = None if on_frontend else node.partition(".")[2]
        makefile = "iotlab_a8.mk" if is_a8 else "iotlab.mk"
        Path(work, "Makefile").write_text(render(makefile, node=node, user=client.user, frontend=frontend))
        if is_a8:
            shutil.copy(folder / "firmware.elf", work)
            yield _booted(Controller(board, work), node, settings["wait"])
        else:
            yield _NodeController(board, work, client, (experiment, node), folder / "firmware.elf")


def _booted(controller: Controller, node: str, seconds: float) -> Controller:
    """Waits for an A8 node's Linux, which starts only once the experiment runs."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while True:
        try:
            controller.make_run(("booted",))
            return controller
        except ToolError as error:
            if time.monotonic() >= deadline:
                raise ToolError(
                    f"ssh did not reach {node} within {seconds:g} s; give IoT-LAB your ssh key, or `wait` "
                    f"longer: {error}"
                ) from None
        pause = min(2 * pause, 5)
        time.sleep(pause)


def _experiment_with(client: Client, node: str, architecture: str) -> int:
    for experiment in client.get_experiments("Running")["items"]:
        for item in client.get_experiment_info(experiment["id"], "nodes")["items"]:
            if item["network_address"] != node:
                continue
            kind = item.get("archi", architecture)
            if kind.partition(":")[0] != architecture.partition(":")[0]:
                raise InputError(f"{node} is a {kind}, but the firmware is for a {architecture}")
            return int(experiment["id"])
    raise InputError(
        f"none of your running IoT-LAB experiments holds {node}; start one, or name no node and "
        "edgebuild will"
    )


@contextlib.contextmanager
def _new_experiment(client: Client, architecture: str, settings: Mapping[str, Any]) -> Iterator[int]:
    arguments = (settings["site"], architecture, math.ceil(settings["duration"] / 60), client.seconds)
    child = subprocess.Popen(
        [sys.executable, "-m", keeper.__name__, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert child.stdout is not None
    try:
        started = json.loads(child.stdout.readline() or "{}")
        if "id" not in started:
            raise ToolError(f"no experiment was started: {started.get('error', 'see the log')}")
        yield started["id"]
    finally:
        stopped = json.loads(child.communicate()[0] or "{}")
        if problem := stopped.get("error"):
            earlier = sys.exception()
            raise ToolError(f"{earlier}\n{problem}" if earlier else problem)


def _await_node(client: Client, experiment: int, seconds: float) -> str:
    deadline, pause = time.monotonic() + seconds, 0.1
    while (state := client.get_experiment_info(experiment)["state"]) != "Running":
        if state in _ENDED:
            raise ToolError(f"IoT-LAB experiment {experiment} went to the state {state} without running")
        if time.monotonic() >= deadline:
            raise ToolError(
                f"IoT-LAB experiment {experiment} was still {state} after {seconds:g} s, and is given up; "
                "try another `site`, or a longer `wait`"
            )
        pause = min(2 * pause, 5)
        time.sleep(min(pause, max(deadline - time.monotonic(), 0)))
    deployed = client.get_experiment_info(experiment, "deployment").get("0")
    if not deployed or not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", deployed[0]):
        raise ToolError(f"IoT-LAB deployed no node for experiment {experiment}; try again")
    return str(deployed[0])
