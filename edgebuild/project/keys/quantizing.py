"""A case's `quantize` key."""

from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError
from edgebuild.formats.calibration import BINS, METHODS, Percentile
from edgebuild.formats.schema import Choice, Flag, Integer, Key, ListOf, Record, Text, Type
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.sources import Source


@dataclass(frozen=True)
class Options:
    method: str = "mse"
    asymmetry: bool = True
    per_channel: bool = True
    percentile: float = 99.99
    bins: int = 2048
    keep_float: tuple[str, ...] = ()


_AFFIX = Text(r"[A-Za-z0-9_.-]{0,48}", "up to 48 letters, digits, `_`, `.` or `-`")
QUANTIZE_KEYS = {
    "calibration": Key(Source(), "Samples that are typical of the model's inputs"),
    "samples": Key(Integer(1, 2**31 - 1), "How many of them to use"),
    "method": Key(Choice("method", METHODS), "How each tensor's range is chosen"),
    "asymmetry": Key(Flag(), "Whether activations have a zero point"),
    "per_channel": Key(Flag(), "Whether weights have a scale for each output channel"),
    "percentile": Key(Percentile(), "The share of the values that the method `percentile` keeps in range"),
    "bins": Key(BINS, "The least resolution of the histograms"),
    "keep_float": Key(ListOf(Text(), is_set=True), "Layers to leave in float"),
    "prefix": Key(_AFFIX, "Before the name of the network dump"),
    "postfix": Key(_AFFIX, "After it"),
}


class Quantize(Type):
    expected = "true, false, the path of the calibration data, or a mapping"

    def read(self, node: Node, key: str) -> dict[str, Any] | bool:
        if not isinstance(node.value, dict):
            try:
                return {} if Flag().read(node, key) else False
            except InputError:
                return {"calibration": Source().read(node, key)}
        given = Record(QUANTIZE_KEYS).read(node, key)
        if given.get("postfix") == "" and not given.get("prefix"):
            raise node.at("postfix").key_error(
                "the dump would have the configuration's name; give it a `prefix`"
            )
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
