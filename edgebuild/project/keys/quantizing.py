"""A case's `quantize` key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError
from edgebuild.formats.calibration import BINS, METHODS, Percentile
from edgebuild.formats.declarations import keys_of, setting
from edgebuild.formats.schema import (
    Choice,
    File,
    Flag,
    Integer,
    Key,
    ListOf,
    Names,
    Number,
    Record,
    Schema,
    Text,
    Type,
    any_of,
)
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.sources import Source


@dataclass(frozen=True)
class Options:
    method: str = setting(Choice("method", METHODS), "How each tensor's range is chosen", default="mse")
    asymmetry: bool = setting(Flag(), "Whether activations have a zero point. Weights never do", default=True)
    per_channel: bool = setting(Flag(), "Whether weights have a scale for each output channel", default=True)
    percentile: float = setting(
        Percentile(), "The share of the values that the method `percentile` keeps in range", default=99.99
    )
    bins: int = setting(BINS, "The least resolution of the histograms", default=2048)
    keep_float: tuple[str, ...] = setting(
        ListOf(Text(), is_set=True), "Layers to leave in float, by name or with `*` for any text", default=()
    )
    min_snr: float = setting(
        Number(-200),
        "The decibels that [each part of the outputs](#the-quality-gate) must keep",
        default=10.0,
    )
    mixed_precision: bool = setting(
        Flag(), "Whether to give [more bits](#mixed-precision) to what int8 would harm", default=True
    )
    io: str = setting(
        Choice("type", ("float", "int8", "uint8", "int16")),
        "The type of the [inputs and outputs](#without-floats) that were floats",
        default="float",
    )
    activations: str = setting(
        Choice("type", ("int8", "int16")), "The type of the tensors between the layers", default="int8"
    )
    weights: str = setting(
        Choice("type", ("int8", "int4")),
        "The type of convolutions' and dense layers' weights",
        default="int8",
    )


_AFFIX = Text(r"[A-Za-z0-9_.-]{0,48}", "up to 48 letters, digits, `_`, `.` or `-`")
DUMP_KEYS = {
    "prefix": Key(_AFFIX, "Stands before the name of the network dump", default=""),
    "postfix": Key(_AFFIX, "Stands after the name of the network dump", default="_network"),
}
QUANTIZE_KEYS = {
    "calibration": Key(
        Source(),
        "[Samples](data.md) that are typical of the model's inputs. Any number will do: they are streamed",
    ),
    "samples": Key(
        Integer(1, 2**31 - 1),
        "How many to use: the first of a file, or spread evenly over a folder",
        default_doc="all",
    ),
    **keys_of(Options),
    **DUMP_KEYS,
}


class Quantize(Type):
    expected = "true, false, the path of the calibration data, or a mapping"

    def __init__(self, keys: Mapping[str, Key] = QUANTIZE_KEYS) -> None:
        self._keys = keys

    def with_names(self, names: Names) -> Type:
        return Quantize(Record(self._keys).with_names(names).keys)

    def read(self, node: Node, key: str) -> dict[str, Any] | bool:
        if not isinstance(node.value, dict):
            try:
                return {} if Flag().read(node, key) else False
            except InputError:
                return {"calibration": Source().read(node, key)}
        given = Record(self._keys).read(node, key)
        if given.get("postfix") == "" and not given.get("prefix"):
            raise node.at("postfix").key_error(
                "the dump would have the configuration's name; give it a `prefix`"
            )
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}

    def json_schema(self) -> Schema:
        return any_of(Flag(), File(), Record(QUANTIZE_KEYS))
