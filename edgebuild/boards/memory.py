"""What fills a firmware's flash and RAM, read from the linker's map."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from edgebuild.boards.linking import LIBRARY_FOLDER
from edgebuild.table import align
from edgebuild.targets.room import REGIONS
from edgebuild.units import format_bytes

PARTS = ("weights", "kernels", "arena", "stack", "harness", "libraries", "os")
LARGEST = 8

_SECTION = re.compile(r"(?m)^ (\.\S+|COMMON)\s+0x[0-9a-f]+ +0x([0-9a-f]+) (\S.*)$")
_LLVM_SECTION = re.compile(r"(?m)^ *[0-9a-f]+ +[0-9a-f]+ +([0-9a-f]+) +\d+ +(\S.*):\((\.\S+|COMMON)\)$")
_KINDS = re.compile(r"\.(?:(text|s?rodata)|(s?data)|s?bss|isr_stack|noinit)(?:\.(.+))?|COMMON")
_MODEL = re.compile(r"model\.o|.*/edgebuild_model/\w+\.o")
_HARNESS = re.compile(r"\w+\.o|.*/application_firmware/\w+\.o")


class Symbol(NamedTuple):
    name: str
    region: str
    part: str
    size: int


def read_symbols(map_file: Path) -> list[Symbol]:
    """Returns the symbols, the largest first; none unless the map is GNU's or LLVM's."""
    text = map_file.read_text(encoding="utf-8", errors="replace") if map_file.exists() else ""
    sizes: Counter[tuple[str, str, str]] = Counter()
    sections = _SECTION.findall(text.partition("Linker script and memory map")[2])
    sections += [(section, size, file) for size, file, section in _LLVM_SECTION.findall(text)]
    for section, size, file in sections:
        if not (kind := _KINDS.fullmatch(section)):
            continue
        # Less what the compiler adds to the name of a specialised copy.
        name = re.sub(r"^(startup|rel\.(ro\.)?(local\.)?)\.?|\.\w+\.\d+.*", "", kind[3] or "")
        if not re.fullmatch(r"[A-Za-z_][\w.]*", name) or re.fullmatch(r"(str|cst)\d.*", name):
            name = section[1:] if section == ".isr_stack" else re.sub(r".*[/(]|\)", "", file)
        part = _part(name, section, file)
        is_read_only, has_initial_value = kind[1], kind[2]
        if is_read_only or has_initial_value:
            sizes[name, "flash", part] += int(size, 16)
        if not is_read_only:
            sizes[name, "ram", part] += int(size, 16)
    symbols = [Symbol(name, region, part, size) for (name, region, part), size in sizes.items()]
    return sorted(symbols, key=lambda symbol: (-symbol.size, symbol))


def _part(name: str, section: str, file: str) -> str:
    if _MODEL.fullmatch(file):
        return "weights" if name.startswith("eb_constant") else "kernels"
    if _HARNESS.fullmatch(file):
        return "arena" if name == "harness_memory" else "harness"
    if name.endswith("_stack") and not section.startswith(".text"):
        return "stack"
    return "libraries" if file.endswith(")") or file.startswith(f"{LIBRARY_FOLDER}/") else "os"


def analyse(
    symbols: Sequence[Symbol], memory: Mapping[str, Any], stack_bytes: int, layers: Mapping[str, str]
) -> dict[str, Any]:
    """Returns `flash` and `ram` of memory.json. `stack_bytes` are set aside outside the image."""
    regions = {}
    for region, used in (("flash", memory["storage"]), ("ram", memory["memory"] + stack_bytes)):
        own = [symbol for symbol in symbols if symbol.region == region]
        parts = {part: sum(symbol.size for symbol in own if symbol.part == part) for part in PARTS}
        if region == "ram":
            parts["harness"] += parts["arena"] - memory["arena"]  # the guards on either side
            parts.update(arena=memory["arena"], stack=parts["stack"] + stack_bytes)
        parts["os"] += used - sum(parts.values())  # padding, and what only the linker script reserves
        size = memory[f"{region}_size"]
        regions[region] = {
            "used": used,
            "size": size,
            "headroom": size and size - used,
            "parts": parts if symbols else None,
            "largest": largest(symbols, region, layers),
        }
    return regions


def largest(symbols: Sequence[Symbol], region: str, layers: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"name": name, "bytes": size, "part": part, "layer": layers.get(name)}
        for name, where, part, size in symbols
        if where == region and size
    ][:LARGEST]


def describe_symbol(symbol: Mapping[str, Any]) -> str:
    if symbol["part"] == "arena":
        return "the arena"
    return f"the {symbol['part']} of {symbol['layer']!r}" if symbol["layer"] else symbol["name"]


def table(memory: Mapping[str, Any]) -> list[str]:
    flash, ram = memory["flash"], memory["ram"]

    def row(label: str, *values: int | None) -> list[str]:
        return [label, *("-" if value is None else f"{value:,}" for value in values)]

    rows = [["Bytes", "Flash", "RAM"]]
    if flash["parts"]:
        for part in PARTS:
            rows.append(
                row("OS and padding" if part == "os" else part, flash["parts"][part], ram["parts"][part])
            )
    rows += [row(label, flash[key], ram[key]) for label, key in (("used", "used"), ("board", "size"))]
    rows.append(row("headroom", flash["headroom"], ram["headroom"]))
    lines = align(rows, "<>>")
    for region, label in REGIONS.items():
        symbols = [
            (format_bytes(symbol["bytes"]), symbol["name"], symbol["part"], symbol["layer"] or "")
            for symbol in memory[region]["largest"]
        ]
        lines += ["", *align([("", f"Largest in {label}", "Part", "Layer"), *symbols], "><<<")]
    return lines
