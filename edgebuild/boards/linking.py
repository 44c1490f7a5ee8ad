"""Compiles and links firmware that needs no RIOT, with GCC or with Zig in its place."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from edgebuild import process, zig
from edgebuild.boards.harness_files import ModelCode, render
from edgebuild.targets import toolchain_files
from edgebuild.targets.boards import Board
from edgebuild.tools import PROGRAMS

LIBRARY_FOLDER = "musl"  # of the objects that stand in for a C library

# Plain -O2, so that the figures hold in a user's own build.
_FLAGS = ("-O2", "-Wall", "-Wextra", "-ffunction-sections", "-fdata-sections")
_MUSL_HEADERS = ("arch/arm", "arch/generic", "src/include", "src/internal")


def link(board: Board, code: ModelCode, work: Path) -> None:
    """Leaves firmware.elf and firmware.map in `work`, and the compiler's lists of the headers it read."""
    # Relative names and fixed object files keep the outputs the same wherever the project lies.
    code.lay_out(work, "model", board.port)
    command, is_bare = PROGRAMS[board.compiler].command(), board.flash_bytes is not None
    is_zig = zig.is_zig(command)
    compiler = [*command, *(zig.cortex_m_flags(board.flags) if is_zig and is_bare else board.flags)]
    defines = [f"-D{define}" for define in board.defines]
    if board.timing == "emulated":
        defines.append(f"-DCLOCK_HZ={board.clock_hz}")
    own = {file.replace(".c", ".o"): file for file in ("harness.c", "binding.c", *board.port)}
    compiling = [*compiler, *_FLAGS, toolchain_files.LIST_HEADERS, "-c"]
    process.run([*compiling, f"model/{code.name}.c", "-o", "model.o"], work)
    if is_bare:
        script = render("bare.ld", board=board, stack_bytes=board.stack_bytes)
        (work / "bare.ld").write_text(script, encoding="ascii")
    if not is_zig:
        process.run([*compiling, *defines, *own.values()], work)
        process.run(
            [*compiler, *_gcc_link_flags(is_bare), "model.o", *own, "-lm", "-o", "firmware.elf"], work
        )
        return
    for target, source in own.items():  # given several, Zig writes only the first
        process.run([*compiling, *defines, source, "-o", target], work)
    objects = ["model.o", *own]
    rest = ["-Wl,-T,bare.ld", *_musl_objects(compiler, objects, work)] if is_bare else ["-lm"]
    _link_with_zig([*compiler, "-O2", "-Wl,--gc-sections", *objects, *rest], work)


def _gcc_link_flags(is_bare: bool) -> list[str]:
    if not is_bare and sys.platform == "darwin":
        return ["-Wl,-dead_strip", "-Wl,-map,firmware.map"]
    flags = ["-Wl,--gc-sections", "-Wl,-Map=firmware.map"]
    return [*flags, "-nostartfiles", "-Tbare.ld"] if is_bare else flags


def _link_with_zig(command: Sequence[str], work: Path) -> None:
    """Zig has no option that writes a map to a file, but it prints one."""
    printed = ""
    try:
        printed = process.run([*command, "-Wl,--print-map", "-o", "firmware.elf"], work)
    except process.CommandError as error:
        printed = error.output
        raise
    finally:
        (work / "firmware.map").write_text(printed, encoding="utf-8")


def _musl_objects(compiler: Sequence[str], objects: Sequence[str], work: Path) -> list[str]:
    """Compiles the functions of musl that the objects call. For a chip, Zig has only their source."""
    musl = Path(str(zig.folder()), "lib/libc/musl")
    flags = [
        "-O2",
        "-w",
        "-std=c99",
        "-fno-builtin",
        "-D_XOPEN_SOURCE=700",
        "-ffunction-sections",
        "-fdata-sections",
    ]
    flags += [f"-I{musl / folder}" for folder in _MUSL_HEADERS]
    (work / LIBRARY_FOLDER).mkdir()
    made: list[str] = []
    wanted = sorted({name for file in objects for name in _undefined(work / file)})
    while wanted:
        source = _source_of(wanted.pop(), musl)
        target = f"{LIBRARY_FOLDER}/{source.stem}.o" if source else None
        if target and target not in made:
            process.run([*compiler, *flags, "-c", str(source), "-o", target], work)
            made.append(target)
            wanted += _undefined(work / target)
    return made


def _source_of(symbol: str, musl: Path) -> Path | None:
    """Finds the file that defines a function or a table. What has none is in Zig's own runtime library."""
    names = (f"{part}/{stem}.c" for part in ("math", "string") for stem in (symbol, symbol.lstrip("_")))
    return next((path for name in names if (path := musl / "src" / name).exists()), None)


def _undefined(path: Path) -> list[str]:
    with contextlib.closing(ELFFile(path.open("rb"))) as file:
        table = file.get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        return [
            symbol.name
            for symbol in table.iter_symbols()
            if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
        ]
