"""Links a model's C with the harness into firmware for a board."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebuild import process
from edgebuild.boards import flash_files, linking, riot_build
from edgebuild.boards import memory as analysis
from edgebuild.boards.elf import section_sizes
from edgebuild.boards.harness_files import ModelCode, render
from edgebuild.errors import EdgebuildError, ToolError
from edgebuild.files import write_json
from edgebuild.targets import riot, room, toolchain_files
from edgebuild.targets.boards import Board
from edgebuild.tools import PROGRAMS, Program
from edgebuild.units import format_bytes

_OTHER_DATA_BYTES = 2048  # at most, of the harness and the C library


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
    board = board.with_ram_for(code.sizes.arena + _OTHER_DATA_BYTES)
    compiler = Program.for_riot(board.compiler, board.name) if board.riot else PROGRAMS[board.compiler]
    compiler.command()  # if it is missing, says how to install it
    if excesses := room.excesses(board, code.needs):  # before minutes are spent on compiling
        raise room.TooLargeError(board, excesses, code.needs.peak)
    try:
        if board.riot:
            built = riot_build.link(board, code, work, scratch or work / "scratch")
        else:
            linking.link(board, code, work)
            built = riot_build.Linked(toolchain_files.headers_read(work))
    except process.CommandError as error:
        raise _explain(error, board, code, compiler, work / "firmware.map") from None

    for file in ("firmware.elf", "firmware.map"):
        shutil.move(work / file, out)
    if board.connection:
        shutil.move(work / flash_files.ARCHIVE, out)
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
        "arena": code.sizes.arena,
        "constants": code.sizes.constants,
        "flash_size": board.flash_bytes,
        "ram_size": board.ram_bytes,
    }
    linked = analysis.read_symbols(out / "firmware.map")
    memory |= analysis.analyse(linked, memory, room.reserved_stack(board), code.layers())
    write_json(out / "memory.json", memory)
    (out / "memory.txt").write_text("\n".join(analysis.table(memory)) + "\n", encoding="utf-8")
    read = [*built.read, *toolchain_files.libraries_read(out / "firmware.map")]
    return Firmware(memory, linked, read, built.read_since_ns)


def _explain(
    error: process.CommandError, board: Board, code: ModelCode, compiler: Program, map_file: Path
) -> EdgebuildError:
    """Returns a clearer error for a toolchain's failure of a known kind, and else the same one."""
    if overflows := re.findall(r"region [`'](\w+)':? overflowed by (\d+) byte", error.output):
        first = overflows[0][0]  # LLVM's linker repeats it for each section
        region = "ram" if "ram" in first.lower() else "flash"
        amount = max(int(size) for name, size in overflows if name == first)
        symbols = analysis.largest(analysis.read_symbols(map_file), region, code.layers())
        names = [
            f"{analysis.describe_symbol(symbol)} ({format_bytes(symbol['bytes'])})" for symbol in symbols[:3]
        ]
        excess = room.Excess(amount, ", ".join(names))
        return room.TooLargeError(board, {region: excess}, code.needs.peak)
    if re.search(r"(math\.h|string\.h|stdint\.h|\.specs).*No such file|cannot find -l[cm]\b", error.output):
        return ToolError(f"{compiler.name} has no C library; install it: {compiler.install_command}")
    return error
