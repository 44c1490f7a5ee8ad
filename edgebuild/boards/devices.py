"""From a folder with firmware to a device that runs it: a process, an emulator or a physical board."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgebuild import locks
from edgebuild.boards import flash_files
from edgebuild.boards.protocol import Device
from edgebuild.boards.terminal import Controller, Port, open_terminal
from edgebuild.errors import DeviceError
from edgebuild.files import read_json
from edgebuild.targets import riot
from edgebuild.targets.boards import Board, Connection, Riot
from edgebuild.targets.chips import Chip
from edgebuild.tools import PROGRAMS

RIOT_INPUT_BUFFER = 64

_DELAYS = ("TERM_DELAY", "TESTRUNNER_CONNECT_DELAY")  # set by boards whose serial port is their own USB


@contextlib.contextmanager
def connect(board: Board, folder: Path) -> Iterator[Device]:
    memory = read_json(folder / "memory.json")
    with contextlib.ExitStack() as stack:
        if not (board.riot and board.connection):
            if board.emulator:
                PROGRAMS[board.emulator[0]].command()  # if it is missing, says how to install it
            controller = Controller(board, folder, env=_for_emulator(board.chip) if board.chip else None)
        elif board.connection.iotlab is None:
            controller = stack.enter_context(_attached(board, board.riot, board.connection, folder))
        else:
            from edgebuild.boards.iotlab.node import testbed_node

            controller = stack.enter_context(testbed_node(board, board.connection.iotlab, folder))
        terminal = stack.enter_context(open_terminal(controller))
        buffer = RIOT_INPUT_BUFFER if board.riot else None
        # RIOT's native port learns of input by a signal, and on a busy machine a line has gone unread.
        limits = board.connection or (Connection() if board.riot else None)
        yield Device(terminal, folder / "firmware.elf", memory["identity"], limits, buffer)


def _for_emulator(chip: Chip) -> dict[str, str]:
    """Returns the variables with which a chip's Makefile starts its emulator."""
    from edgebuild.boards.silicon import serving  # so that an edit of it makes the results stale

    PROGRAMS["cc"].command()  # it compiles the pricer; if it is missing, says how to install it
    return {"PYTHON": sys.executable, serving.FACTS_VARIABLE: json.dumps(dataclasses.asdict(chip))}


@contextlib.contextmanager
def _attached(board: Board, target: Riot, connection: Connection, folder: Path) -> Iterator[Controller]:
    """Drives RIOT's own flashing and terminal, on the image that was built before."""
    variables: dict[str, str] = {}
    if connection.serial:
        variables.update(DEBUG_ADAPTER_ID=connection.serial, SERIAL=connection.serial)
    if port := connection.port or (connection.serial and _port_of(connection.serial)):
        variables["PORT"] = port
    words = riot.make_arguments(target, variables)
    with tempfile.TemporaryDirectory(prefix="edgebuild-", dir=riot.temporary_root()) as application:
        shutil.copyfile(folder / "Makefile", f"{application}/Makefile")
        os.makedirs(f"{application}/modules/edgebuild_model")
        Path(application, "modules/edgebuild_model/Makefile").touch()
        facts = riot.ask(
            target, application, ["ELFFILE", "PORT", "DEBUG_ADAPTER_ID", *_DELAYS, *flash_files.FACTS], words
        )
        os.makedirs(os.path.dirname(facts["ELFFILE"]), exist_ok=True)
        shutil.copy(folder / "firmware.elf", facts["ELFFILE"])
        flash_files.put_back(facts, folder)
        # RIOT's terminal is a Python script, which finds pyserial beside edgebuild.
        path = os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))
        env = {**target.make, "PATH": path}
        controller = Controller(board, application, [*words, f"--old-file={facts['ELFFILE']}"], env)
        controller.FLASH_TARGETS = ("flashfile", "flash-only")
        delay = max(
            float(facts[name]) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", facts[name]) else 0 for name in _DELAYS
        )
        is_expected = bool(port or delay) or os.path.exists(facts["PORT"])  # a terminal may need no port
        controller.port = Port(facts["PORT"] if is_expected else "", delay)
        # Without a serial number, the programmer takes any adapter of its kind.
        adapter = f"the adapter {facts['DEBUG_ADAPTER_ID'] or 'of ' + target.board}"
        held = [adapter]
        if facts["PORT"]:
            held.append(os.path.realpath(facts["PORT"]))
        with locks.holding(*held):
            yield controller


def _port_of(serial: str) -> str:
    from serial.tools.list_ports import comports

    ports = [port for port in sorted(comports()) if port.serial_number]
    for port in ports:
        if str(port.serial_number).lstrip("0").lower() == serial.lstrip("0").lower():
            return str(port.device)
    attached = ", ".join(f"{port.serial_number} at {port.device}" for port in ports) or "none"
    raise DeviceError(
        f"no serial port has the serial number {serial} (attached: {attached}); attach the board, "
        "or give its `port` in edgebuild.yml too"
    )
