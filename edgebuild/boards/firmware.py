"""Links a model's C with the harness into firmware for a board."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebuild import process
from edgebuild.boards import memory as analysis
from edgebuild.boards import riot_build
from edgebuild.boards.elf import section_sizes
from edgebuild.boards.harness_files import ModelCode, render
from edgebuild.errors import InputError, ToolError
from edgebuild.files import write_json
from edgebuild.targets import riot
from edgebuild.targets.boards import Board
from edgebuild.tools import PROGRAMS, Program
from edgebuild.units import format_bytes

STACK_BYTES = 20 * 1024  # set aside on a bare-metal board: what the harness paints, and its own frames

# Plain -O2, so that the figures hold in a user's own build.
_FLAGS = ("-O2", "-Wall", "-Wextra", "-ffunction-sections", "-fdata-sections")


@dataclass(frozen=True)
class Firmware:
    memory: dict[str, Any]  # the content of memory.json
    symbols: list[analysis.Symbol]
    read: list[str]  # the toolchain's and RIOT's files that went into it
    read_since_ns: int | None  # if the build itself wrote some of them: when it read them last


def build_firmware(
    board: Board, code: ModelCode, out: Path, work: Path, scratch: Path | None = None
) -> Firmware:
    """Writes firmware.elf, firmware.map, memory.json, memory.txt and the Makefile that riotctrl drives."""
    board, _ = riot.describe(board)
    compiler = PROGRAMS.get(board.compiler) or Program.for_riot(board.compiler, board.name)
    compiler.command()  # if it is missing, says how to install it
    stack = STACK_BYTES if board.ram_bytes and not board.riot else 0
    arena, constants = code.macro("ARENA_BYTES"), code.macro("CONSTANT_BYTES")
    rooms = {"flash": board.flash_bytes, "ram": board.ram_bytes and board.ram_bytes - stack}
    for region, size, part in (("flash", constants, "the weights"), ("ram", arena, "the arena")):
        if (room := rooms[region]) and size > room:  # known now, before minutes are spent on compiling
            excess = f"at least {size - room:,}"
            raise _too_large(board, region, room, excess, f"{part} ({format_bytes(size)})")

    try:
        if board.riot:
            built = riot_build.link(board, code, work, scratch or work / "scratch")
        else:
            built = _link_alone(board, code, work)
    except process.CommandError as error:
        if overflow := re.search(r"region `(\w+)' overflowed by (\d+) byte", error.output):
            region = "ram" if "ram" in overflow[1].lower() else "flash"
            symbols = analysis.largest(analysis.read_symbols(work / "firmware.map"), region, code.layers())
            names = (
                f"{analysis.describe_symbol(each)} ({format_bytes(each['bytes'])})" for each in symbols[:3]
            )
            raise _too_large(
                board, region, rooms[region], f"{int(overflow[2]):,}", ", ".join(names)
            ) from None
        if re.search(
            r"(math\.h|string\.h|stdint\.h|\.specs).*No such file|cannot find -l[cm]\b", error.output
        ):
            raise ToolError(
                f"{compiler.name} has no C library; install it: {compiler.install_command}"
            ) from None
        raise

    for file in ("firmware.elf", "firmware.map"):
        shutil.move(work / file, out)
    makefile = riot_build.makefile(board) if board.connection else render("Makefile", board=board)
    (out / "Makefile").write_text(makefile, encoding="ascii")
    text, data, bss = section_sizes(out / "firmware.elf")
    memory = {
        "format": 1,
        "board": board.name,
        "core": board.core,
        "compiler": compiler.version(),
        "identity": code.identity,
        "iotlab_architecture": built.iotlab_architecture,
        "text": text,
        "data": data,
        "bss": bss,
        "storage": text + data,
        "memory": data + bss,
        "arena": arena,
        "constants": constants,
        "flash_size": board.flash_bytes,
        "ram_size": board.ram_bytes,
    }
    linked = analysis.read_symbols(out / "firmware.map")
    memory |= analysis.analyse(linked, memory, stack, code.layers())
    write_json(out / "memory.json", memory)
    (out / "memory.txt").write_text("\n".join(analysis.table(memory)) + "\n", encoding="utf-8")
    return Firmware(memory, linked, [*built.read, *_libraries(out / "firmware.map")], built.read_since_ns)


def _link_alone(board: Board, code: ModelCode, work: Path) -> riot_build.Linked:
    # Relative names and fixed object files keep the outputs the same wherever the project lies.
    code.lay_out(work, "model", board.port)
    compiler = [*PROGRAMS[board.compiler].command(), *board.flags]
    defines = [*board.defines, *([f"CLOCK_HZ={board.clock_hz}"] if board.clock_hz else [])]
    own = ["harness.c", "binding.c", *board.port]
    objects = ["model.o", *(file.replace(".c", ".o") for file in own)]
    process.run([*compiler, *_FLAGS, "-c", f"model/{code.name}.c", "-o", objects[0]], work)
    process.run([*compiler, *_FLAGS, *(f"-D{define}" for define in defines), "-c", *own], work)
    process.run([*compiler, *_link_flags(board, work), *objects, "-lm", "-o", "firmware.elf"], work)
    return riot_build.Linked()


def _libraries(map_file: Path) -> list[str]:
    """The toolchain's archives that the linker read. They can change while the compiler does not."""
    text = map_file.read_text(encoding="utf-8", errors="replace")
    return sorted({str(Path(path).resolve()) for path in re.findall(r"(?m)^LOAD (/.*\.a)$", text)})


def _link_flags(board: Board, work: Path) -> list[str]:
    if board.flash_bytes is None and sys.platform == "darwin":
        return ["-Wl,-dead_strip", "-Wl,-map,firmware.map"]
    flags = ["-Wl,--gc-sections", "-Wl,-Map=firmware.map"]
    if board.flash_bytes is None:
        return flags
    (work / "bare.ld").write_text(render("bare.ld", board=board, stack_bytes=STACK_BYTES), encoding="ascii")
    return [*flags, "-nostartfiles", "-Tbare.ld"]


def _too_large(board: Board, region: str, room: int | None, excess: str, largest: str) -> InputError:
    return InputError(
        f"the image is too large for {board.name}: it overflows the "
        f"{format_bytes(room) + ' of ' if room else ''}{analysis.REGIONS[region]} by {excess} bytes; "
        + (f"largest: {largest}; " if largest else "")
        + f"quantise the model, use a smaller one, or try `optimize: {region}`"
    )
