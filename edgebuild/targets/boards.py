"""The boards that cases can name. The built-in boards are declared in boards.toml."""

import functools
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from edgebuild.targets.chips import Chip, chip_like

# Under `-icount shift=6`, which is about the pace of the micro:bit that RIOT emulates with QEMU.
RIOT_EMULATOR = ("qemu-system-arm", "-icount", "shift=6,align=off")
RIOT_EMULATED_HZ = 15_625_000

_RIOT_LOADING = "-serial stdio -device loader,file=firmware.elf"
_SEMIHOSTED_LOADING = "-serial none -semihosting-config enable=on,target=native -kernel firmware.elf"

_CHIP_STACK_BYTES = 4096
_HARNESS_FRAME_BYTES = 256  # at most, while a model runs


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
    chip: Chip | None = None  # then its cycles are estimated
    similar_chip: str = ""  # to which an emulated board refers for a real time
    stack_bytes: int = 20 * 1024  # what the harness paints, and its own frames; under RIOT, the main thread's

    @property
    def is_timed_here(self) -> bool:
        """Says whether its times are those of this machine's processor."""
        return not self.clock_hz and not self.connection

    @property
    def timing(self) -> str:
        """Says how its times come about."""
        if self.chip:
            return "estimated"
        return "emulated" if self.clock_hz else "measured"

    @property
    def start_line(self) -> str:
        """Returns the shell command that runs firmware.elf, with its serial line on the standard streams."""
        if self.chip:
            server = "edgebuild.boards.silicon.serving"
            return f'exec "${{PYTHON:-python3}}" -m {server} firmware.elf {self.chip.name}'
        if not self.emulator:
            return "LD_BIND_NOW=1 exec ./firmware.elf"
        loading = _RIOT_LOADING if self.riot else _SEMIHOSTED_LOADING
        return f"exec {' '.join(self.emulator)} -display none -monitor none -nic none {loading}"

    def with_ram_for(self, size: float) -> "Board":
        """Returns a chip's board with the fastest stretch of RAM that holds so much beside the stack."""
        if not self.chip:
            return self
        span = self.chip.span_for(size + self.stack_bytes)
        return replace(self, ram_origin=span.origin, ram_bytes=span.bytes)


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
    if "chip" in settings:
        return _board_with(settings["board"], chip_like(settings["chip"]))
    if "riot" not in settings:
        return boards()[settings["board"]]
    riot = Riot(**settings["riot"])
    if riot.emulate:
        return Board(settings["board"], emulator=RIOT_EMULATOR, clock_hz=RIOT_EMULATED_HZ, riot=riot)
    connection = Connection(**settings.get("connection", {})) if riot.is_physical else None
    return Board(settings["board"], riot=riot, connection=connection)


def _board_with(name: str, chip: Chip) -> Board:
    return Board(
        name,
        core=chip.pipeline.kernels,
        compiler="arm-none-eabi-gcc",
        port=("bare.c", "semihosting.c", "cortex_m.c", "chip.c"),
        flags=tuple(chip.pipeline.flags),
        defines=("HARNESS_PRICES", f"HARNESS_STACK_BYTES={_CHIP_STACK_BYTES - _HARNESS_FRAME_BYTES}"),
        clock_hz=chip.clock_hz,
        boot_origin=chip.flash.origin,
        flash_origin=chip.flash.origin,
        flash_bytes=chip.flash.bytes,
        chip=chip,
        stack_bytes=_CHIP_STACK_BYTES,
    ).with_ram_for(math.inf)
