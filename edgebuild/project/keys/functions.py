"""The project's own metrics and transforms: as edgebuild.yml declares them, and as a case names them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edgebuild import figures, units
from edgebuild.errors import suggest
from edgebuild.formats.schema import (
    Choice,
    File,
    Integer,
    Key,
    ListOf,
    MapOf,
    Names,
    Quantity,
    Record,
    Scalar,
    Schema,
    Text,
    Type,
    any_of,
)
from edgebuild.formats.yamlfile import Node

BUILT_IN_TRANSFORMS = ("mfcc", "log_mel")

_NAME = Text(r"[a-z][a-z0-9_]{0,31}", "a name of small letters, digits and `_`")


class Length(Scalar):
    """It is read as the number and "s", or the number and ""."""

    expected = "a count, or a time such as 20 ms"

    def parse(self, text: str) -> list[Any]:
        is_time = text[-1:].isalpha()
        amount = units.parse_quantity(text, units.SECONDS)
        if not 0 < amount < 2**24 or not (is_time or isinstance(amount, int)):
            raise ValueError(text)
        return [amount, "s" if is_time else ""]


FREQUENCY = Quantity("a frequency such as 4000 or 16 kHz", {"": 1, **units.HERTZ}, most=10**7)
TRANSFORM_KEYS = {
    "name": Key(Text(), "`mfcc` or `log_mel`", required=True),
    "style": Key(Choice("style", ("tensorflow", "librosa")), "Whose features to match", default="tensorflow"),
    "frame": Key(Length(), "The length of a frame: samples, or a time", default_doc="30 ms; librosa 2,048"),
    "hop": Key(Length(), "From one frame to the next", default_doc="20 ms; librosa 512"),
    "fft": Key(
        Integer(2, 2**16), "The transform's length", default_doc="the next power of 2; librosa the frame's"
    ),
    "bands": Key(Integer(1, 4096), "Of the mel scale", default_doc="the input's; for `mfcc` 40, librosa 128"),
    "low": Key(FREQUENCY, "Where the bands begin", default_doc="20 Hz; librosa 0"),
    "high": Key(FREQUENCY, "Where they end", default_doc="4,000 Hz; librosa half the rate"),
    "coefficients": Key(Integer(1, 4096), "Those that `mfcc` keeps", default_doc="the input's"),
}


class _Function(Type):
    expected = "FILE.py:FUNCTION"

    def read(self, node: Node, key: str) -> str:
        path, _, name = node.value.strip().rpartition(":") if isinstance(node.value, str) else ("", "", "")
        if not path.endswith(".py") or not name.isidentifier():
            raise self.refuse(node, key)
        return f"{File().read(replace(node, value=path), key)}:{name}"


FUNCTION_KEYS = {
    "function": Key(_Function(), "`FILE.py:FUNCTION`", required=True),
    "better": Key(
        Choice("direction", ("higher", "lower")), "Of a metric, which needs it: `higher` or `lower`"
    ),
    "files": Key(ListOf(File(), is_set=True), "Other files that it reads. The modules beside it are found"),
    "packages": Key(ListOf(Text(), is_set=True), "Installed packages whose versions its results depend on"),
}


@dataclass(frozen=True)
class Functions(Type):
    """The declarations of metrics, or else of transforms."""

    are_metrics: bool
    expected = "a mapping of names to functions"

    def read(self, node: Node, key: str) -> dict[str, dict[str, Any]]:
        found = {}
        taken = (
            (*figures.FIGURES, *figures.METRICS, *figures.OTHER_KEYS)
            if self.are_metrics
            else BUILT_IN_TRANSFORMS
        )
        for name, value in MapOf(_NAME, _Unread()).read(node, key).items():
            if name in taken:
                raise value.key_error(f"{name!r} is a name of edgebuild's own; choose another")
            is_short = isinstance(value.value, str)
            given = (
                {"function": _Function().read(value, name)}
                if is_short
                else Record(FUNCTION_KEYS).read(value, name)
            )
            if self.are_metrics and "better" not in given:
                raise value.error(
                    f"the metric {name} needs a direction: "
                    f"`{{function: {os.path.basename(given['function'])}, "
                    "better: higher}`, or `lower`"
                )
            found[name] = given
        return found

    def json_schema(self) -> Schema:
        return {"type": "object", "additionalProperties": any_of(_Function(), Record(FUNCTION_KEYS))}


class _Unread(Type):
    expected = "anything"

    def read(self, node: Node, key: str) -> Node:
        return node


@dataclass(frozen=True)
class MetricName(Type):
    declared: tuple[str, ...] = ()
    expected = "the name of a metric"

    def read(self, node: Node, key: str) -> str:
        name, known = Text().read(node, key).lower(), ("accuracy", *figures.METRICS, *self.declared)
        if name not in known:
            raise node.error(f"unknown metric {node.describe()}; {suggest(name, known)}")
        return name

    def json_schema(self) -> Schema:
        return {"type": "string", "examples": ["accuracy", *figures.METRICS]}

    def with_names(self, names: Names) -> Type:
        return MetricName(names["metric"])


@dataclass(frozen=True)
class Transform(Type):
    declared: tuple[str, ...] = ()
    expected = "the name of a transform, or a mapping with `name`"

    def read(self, node: Node, key: str) -> Mapping[str, Any]:
        is_mapping = isinstance(node.value, dict)
        given = Record(TRANSFORM_KEYS).read(node, key) if is_mapping else {"name": Text().read(node, key)}
        name = given["name"] = given["name"].lower()
        if name not in BUILT_IN_TRANSFORMS and name not in self.declared:
            advice = suggest(name, (*BUILT_IN_TRANSFORMS, *self.declared))
            raise node.error(f"unknown transform {name!r}; {advice}. Your own are declared in edgebuild.yml")
        if name in self.declared and len(given) > 1:
            raise node.error(f"the transform {name} is the project's own, and takes no settings here")
        return given

    def json_schema(self) -> Schema:
        return any_of(Text(), Record(TRANSFORM_KEYS))

    def with_names(self, names: Names) -> Type:
        return Transform(names["transform"])
