"""Sizes and symbols of a firmware image."""

from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from edgebuild import process


def section_sizes(image: Path) -> tuple[int, int, int]:
    """Returns text, data and bss, counted as the `size` command does."""
    text = data = bss = 0
    with image.open("rb") as file:
        try:
            sections = list(ELFFile(file).iter_sections())
        except ELFError:  # the host's image on macOS
            return _mach_o_sizes(image)
    for section in sections:
        if not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            continue
        # RIOT marks it writable on RISC-V, although it stays in flash; `size` is misled.
        if not section["sh_flags"] & SH_FLAGS.SHF_WRITE or section.name == ".rodata":
            text += section["sh_size"]
        elif section["sh_type"] == "SHT_NOBITS":
            bss += section["sh_size"]
        else:
            data += section["sh_size"]
    return text, data, bss


def _mach_o_sizes(image: Path) -> tuple[int, int, int]:
    text, data, bss = (
        process.run(["size", "--format=berkeley", image.name], image.parent).splitlines()[1].split()[:3]
    )
    return int(text), int(data), int(bss)


def function_at(image: Path, address: int) -> str | None:
    with image.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        if not isinstance(table, SymbolTableSection):
            return None
        for symbol in table.iter_symbols():
            # The lowest bit of a Thumb function's address is a flag.
            if (
                symbol["st_info"]["type"] == "STT_FUNC"
                and 0 <= address - (symbol["st_value"] & ~1) < symbol["st_size"]
            ):
                return str(symbol.name)
    return None
