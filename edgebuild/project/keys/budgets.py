"""A case's `require` and `regression` keys."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError, suggest
from edgebuild.formats.schema import Flag, Key, Record, Scalar, Type
from edgebuild.formats.yamlfile import Node


@dataclass(frozen=True)
class Quantity(Scalar):
    """A number with one of `units`, in any letter case."""

    meaning: str
    units: Mapping[str, float]
    most: float = 2.0**62

    @property
    def expected(self) -> str:
        return self.meaning

    def parse(self, text: str) -> float:
        number = r"[0-9]{1,3}(?:_[0-9]{3})+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?"
        match = re.fullmatch(rf"({number})\s*(\S*)", text.lower().replace("\u03bc", "u").replace("\xb5", "u"))
        if not match or match[2] not in self.units:
            raise ValueError(text)
        value = float(f"{float(match[1]) * self.units[match[2]]:.15g}")
        if not math.isfinite(value) or value > self.most:
            raise ValueError(text)
        return int(value) if value.is_integer() else value


# As in data sheets and linker scripts, a kilobyte is 1,024 bytes.
_BYTE_UNITS = {
    f"{prefix}{end}": 1024**at for at, prefix in enumerate("kmgt", start=1) for end in ("", "b", "ib")
}
SIZE = Quantity("a size such as 48 KiB", {"": 1, "b": 1, "bytes": 1, **_BYTE_UNITS})
_SHARE = Quantity("a share such as 90% or 0.9", {"": 1, "%": 0.01}, most=1)
LIMIT_KEYS = {
    "ram": Key(SIZE, "The most RAM, with the stack"),
    "flash": Key(SIZE, "The most flash"),
    "instructions": Key(
        Quantity("a count such as 6000000 or 6 M", {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}),
        "The most in one inference",
    ),
    "latency": Key(
        Quantity("a time with its unit, such as 120 ms", {"us": 1, "ms": 1e3, "s": 1e6}),
        "The longest mean time",
    ),
    "accuracy": Key(_SHARE, "The least top-1 accuracy"),
}


@dataclass(frozen=True)
class Require(Type):
    """Limits for all boards and, under a board's name, for that one."""

    board: Type
    expected = "a mapping with some of " + ", ".join(LIMIT_KEYS) + ", or with names of boards"

    def read(self, node: Node, key: str) -> dict[str, Any]:
        if not isinstance(node.value, dict):
            raise self.refuse(node, key)
        shared = {name: each for name, each in node.value.items() if not isinstance(each.value, dict)}
        found = Record(LIMIT_KEYS).read(Node(node.file, node.line, shared), key)
        for name, each in node.value.items():
            if name.strip().lower() in LIMIT_KEYS and name not in shared:
                raise each.key_error(f"put the board first: `BOARD: {{{name}: LIMIT}}`")
            if name not in shared:
                board = self.board.read(Node(node.file, each.key_line, name), key)
                found[board] = Record(LIMIT_KEYS).read(each, f"{key}.{name}")
        return found


def limits_for(require: Mapping[str, Any], board: str) -> dict[str, float]:
    return {**{key: each for key, each in require.items() if key in LIMIT_KEYS}, **require.get(board, {})}


def check_boards(folder: str, require: Mapping[str, Any], boards: tuple[str, ...], is_own: bool) -> None:
    """A limit that no task would look at is an error, unless it is a default for other cases too."""
    for name in require.keys() - LIMIT_KEYS.keys() - set(boards) if is_own else ():
        raise InputError(
            f"{folder}: `require` names {name!r}, which is not among its `boards`; {suggest(name, boards)}"
        )
    if is_own and require and not boards:
        raise InputError(
            f"{folder}: `require` is judged on boards, and the case builds for none; give it a model and "
            "`boards`"
        )


class Allowance(Quantity):
    def __init__(self) -> None:
        super().__init__("a share such as 2%, or `off`", {"%": 0.01, "": 0})

    def parse(self, text: str) -> Any:
        if re.fullmatch(r"[a-zA-Z]+", text) and not Flag().parse(text):
            return None
        if not text.endswith("%") and text != "0":
            raise ValueError(text)
        return super().parse(text)


DEFAULT_ALLOWANCES = {"ram": 0.01, "flash": 0.01, "instructions": 0.01, "latency": 0.25, "accuracy": 0.005}
ALLOWANCE_KEYS = {name: Key(Allowance(), f"How much worse the {name} may get") for name in LIMIT_KEYS}


class Regression(Type):
    expected = "a share such as 2%, `off`, or a mapping with one for some of " + ", ".join(LIMIT_KEYS)

    def read(self, node: Node, key: str) -> dict[str, float | None]:
        if isinstance(node.value, dict):
            return Record(ALLOWANCE_KEYS).read(node, key)
        return dict.fromkeys(LIMIT_KEYS, Allowance().read(node, key))
