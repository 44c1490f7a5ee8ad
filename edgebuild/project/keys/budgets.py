"""A case's `require` and `regression` keys."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgebuild import units
from edgebuild.errors import InputError, suggest
from edgebuild.figures import BYTES, FIGURES, METRICS, Unit, figure_named
from edgebuild.formats.schema import Flag, Key, Names, Quantity, Record, Schema, Type
from edgebuild.formats.yamlfile import Node


class _Signed(Quantity):
    def parse(self, text: str) -> float:
        return -super().parse(text[1:]) if text.startswith("-") else super().parse(text)


def _limit(unit: Unit) -> Quantity:
    kind = _Signed if unit.is_signed else Quantity
    return (
        kind(unit.expected, unit.spellings, most=1) if unit.is_share else kind(unit.expected, unit.spellings)
    )


def _limit_keys(own_metrics: Sequence[str] = ()) -> dict[str, Key]:
    named = (*FIGURES.values(), *METRICS.values(), *map(figure_named, own_metrics))
    return {figure.key: Key(_limit(figure.unit), figure.doc) for figure in named}


SIZE = _limit(BYTES)
LIMIT_KEYS = _limit_keys()
THROUGHPUT = "throughput"  # a limit of the case's pipeline, and of no target
_LIMITS = Record(LIMIT_KEYS)
_PIPELINE_LIMITS = {
    THROUGHPUT: Key(
        Quantity("a number of samples per second, such as 25", units.COUNT), "The least samples per second"
    )
}


@dataclass(frozen=True)
class Require(Type):
    """Limits for all boards and, under the name of a board or a platform, for that one."""

    board: Type
    platforms: tuple[str, ...] = ()
    limits: Record = _LIMITS
    expected = (
        "a mapping with metrics or some of " + ", ".join(FIGURES) + ", or with names of boards or platforms"
    )

    def read(self, node: Node, key: str) -> dict[str, Any]:
        if not isinstance(node.value, dict):
            raise self.refuse(node, key)
        shared = {name: limit for name, limit in node.value.items() if not isinstance(limit.value, dict)}
        found = Record({**self.limits.keys, **_PIPELINE_LIMITS}).read(Node(node.file, node.line, shared), key)
        for name, limits in node.value.items():
            if name in shared:
                continue
            if name.strip().lower() in self.limits.keys:
                raise limits.key_error(f"put the board first: `BOARD: {{{name}: LIMIT}}`")
            board = name.strip().lower()
            if board not in self.platforms:
                board = self.board.read(Node(node.file, limits.key_line, name), key)
            found[board] = self.limits.read(limits, f"{key}.{name}")
        return found

    def json_schema(self) -> Schema:
        limits = {**self.limits.json_schema(), "additionalProperties": {"type": ["string", "number"]}}
        shared = Record({**self.limits.keys, **_PIPELINE_LIMITS}).json_schema()
        return {**shared, "additionalProperties": {"anyOf": [limits, {"type": "number"}]}}

    def with_names(self, names: Names) -> Type:
        return Require(self.board.with_names(names), names["platform"], Record(_limit_keys(names["metric"])))


def is_target(value: Any) -> bool:
    """Says whether a value of `require` is the limits of a board or a platform, and not one limit."""
    return isinstance(value, dict)


def _for_targets(require: Mapping[str, Any]) -> list[str]:
    return [key for key in require if key != THROUGHPUT]


def limits_for(require: Mapping[str, Any], board: str, takes_shared: bool = True) -> dict[str, float]:
    """Returns the limits that hold on one board or platform. Its own win over those for all."""
    shared = {
        key: require[key] for key in _for_targets(require) if not is_target(require[key]) and takes_shared
    }
    return {**shared, **require.get(board, {})}


def unjudged(require: Mapping[str, Any], boards: Collection[str]) -> list[str]:
    """Lists the keys of `require` that no check on those boards would look at."""
    if not boards:
        return _for_targets(require)
    return [name for name in require if is_target(require[name]) and name not in boards]


def check_boards(folder: str, require: Mapping[str, Any], boards: Collection[str]) -> None:
    """Refuses a limit of a case's own that no task would look at."""
    for name in unjudged(require, boards):
        if is_target(require[name]):
            raise InputError(
                f"{folder}: `require` names {name!r}, which is not among its `boards` or Linux `platforms`; "
                f"{suggest(name, boards)}"
            )
    if _for_targets(require) and not boards:
        raise InputError(
            f"{folder}: `require` is judged on boards and binaries, and the case builds for none; "
            "give it a model, and `boards` or `platforms`"
        )


def check_default_boards(path: str, require: Mapping[str, Any], boards: Collection[str]) -> None:
    """Refuses a limit in a defaults file that fits none of `boards`, those of all the cases below it."""
    names = unjudged(require, boards)
    if names and not boards:
        raise InputError(
            f"{path}: `require` is judged on boards and binaries, and no case below it builds for any; "
            "give one a model, and `boards` or `platforms`, or remove `require`"
        )
    if names:
        raise InputError(
            f"{path}: `require` names {units.format_names(names)}, which no case below it has among its "
            f"`boards` or `platforms`; add it there, or move the limits under one of "
            f"{units.format_names(sorted(boards))}"
        )


class Allowance(Quantity):
    def __init__(self) -> None:
        super().__init__("a share such as 2%, or `off`", units.SHARE)

    def parse(self, text: str) -> Any:
        if re.fullmatch(r"[a-zA-Z]+", text) and not Flag().parse(text):
            return None
        if not text.endswith("%") and text != "0":
            raise ValueError(text)
        return super().parse(text)

    def json_schema(self) -> Schema:
        return {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class Regression(Type):
    own_metrics: tuple[str, ...] = ()
    expected = "a share such as 2%, `off`, or a mapping with one for metrics or some of " + ", ".join(FIGURES)

    def read(self, node: Node, key: str) -> dict[str, float | None]:
        if isinstance(node.value, dict):
            return self._allowances.read(node, key)
        return dict.fromkeys(self._allowances.keys, Allowance().read(node, key))

    def json_schema(self) -> Schema:
        named = {**self._allowances.json_schema(), "additionalProperties": Allowance().json_schema()}
        return {"anyOf": [Allowance().json_schema(), named]}

    def with_names(self, names: Names) -> Type:
        return Regression(names["metric"])

    @functools.cached_property
    def _allowances(self) -> Record:
        names = (*LIMIT_KEYS, *self.own_metrics)
        return Record({name: Key(Allowance(), f"How much worse the {name} may get") for name in names})
