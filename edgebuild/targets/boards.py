"""The boards that cases can name. The built-in boards are declared in boards.toml."""

import functools
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Under `-icount shift=6`, which is about the pace of the micro:bit that RIOT emulates with QEMU.
RIOT_EMULATOR = ("qemu-system-arm", "-icount", "shift=6,align=off")
RIOT_EMULATED_HZ = 15_625_000


@dataclass(frozen=True)
class Riot:
    """A board as RIOT's build system gets it."""

    board: str
    emulate: bool = False
    make: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_physical(self) -> bool:
        return not self.emulate and not self.board.startswith("native")


@dataclass(frozen=True)
class Connection:
    """Which physical device is meant, and how patient to be with it."""

    port: str | None = None
    serial: str | None = None
    retries: int = 2
    answer_timeout: float = 15.0
    flash_timeout: float = 180.0
    iotlab: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Board:
    name: str
    core: str = ""  # chooses the kernels
    compiler: str = ""
    port: tuple[str, ...] = ()  # the harness's files for start-up, serial line and clock
    flags: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()  # the command, less the image
    clock_hz: int | None = None  # turns instructions into an emulated time
    boot_origin: int = 0
    flash_origin: int = 0
    flash_bytes: int | None = None
    ram_origin: int = 0
    ram_bytes: int | None = None
    riot: Riot | None = None  # then targets/riot.py asks RIOT for the core, the compiler and the sizes
    connection: Connection | None = None  # of a physical board


@functools.cache
def boards() -> dict[str, Board]:
    with open(os.path.join(os.path.dirname(__file__), "boards.toml"), "rb") as file:
        declared = tomllib.load(file)
    for fields in declared.values():
        fields.update({key: tuple(value) for key, value in fields.items() if isinstance(value, list)})
        fields.update({**declared.get(fields.pop("like", ""), {}), **fields})
    return {name: Board(name, **fields) for name, fields in declared.items()}


def board_of(settings: Mapping[str, Any]) -> Board:
    """Returns the board that a step's settings describe."""
    if "riot" not in settings:
        return boards()[settings["board"]]
    riot = Riot(**settings["riot"])
    if riot.emulate:
        return Board(settings["board"], emulator=RIOT_EMULATOR, clock_hz=RIOT_EMULATED_HZ, riot=riot)
    connection = Connection(**settings.get("connection", {})) if riot.is_physical else None
    return Board(settings["board"], riot=riot, connection=connection)
