"""Quantities as people write and read them."""

import re

_SECONDS = {"ms": 1e-3, "": 1.0, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
_QUANTITY = re.compile(r"([0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)\s*([a-zA-Z]*)")


def parse_seconds(text: str) -> float:
    """Reads `90`, `1.5 s` or `10 min`; raises ValueError for anything else."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2].lower() not in _SECONDS:
        raise ValueError(text)
    return float(match[1]) * _SECONDS[match[2].lower()]


def format_bytes(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    if count < 1024**2:
        return f"{count / 1024:.1f} KiB"
    return f"{count / 1024**2:.1f} MiB" if count < 10 * 1024**3 else f"{count / 1024**3:.1f} GiB"


def format_shape(shape: tuple[int, ...]) -> str:
    return "[" + ", ".join(map(str, shape)) + "]"


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")
