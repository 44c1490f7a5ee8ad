"""Where a case's samples come from: a file or a folder, and how to read it."""

import math
from collections.abc import Mapping
from typing import Any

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
    Scalar,
    Schema,
    Text,
    Type,
    any_of,
)
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.functions import FREQUENCY, Length, Transform

WAYS_TO_RESIZE = Choice("way to resize", ("stretch", "crop"))
_IMAGE_SIZE = ListOf(Integer(1, 2**14))


class _Ratio(Scalar):
    expected = "a number other than 0, or a fraction such as 1/255"

    def parse(self, text: str) -> float:
        above, _, below = text.partition("/")
        numbers = [Number().parse(part.strip()) for part in (above, below or "1")]
        if not all(numbers) or not math.isfinite(numbers[0] / numbers[1]):
            raise ValueError(text)
        return numbers[0] / numbers[1]


class ByChannel(Type):
    def __init__(self, item: Type) -> None:
        self.item = item

    @property
    def expected(self) -> str:
        return f"{self.item.expected}, or a list with one for each channel"

    def read(self, node: Node, key: str) -> list[float]:
        if not node.value:
            raise self.refuse(node, key)
        is_list = isinstance(node.value, list)
        return list(ListOf(self.item).read(node, key)) if is_list else [self.item.read(node, key)]

    def json_schema(self) -> Schema:
        return any_of(self.item, ListOf(self.item))


class Resize(Type):
    expected = "stretch, crop, or [height, width]"

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node.value, str):
            return WAYS_TO_RESIZE.read(node, key)
        if not isinstance(node.value, list) or len(node.value) != 2:
            raise self.refuse(node, key)
        return list(_IMAGE_SIZE.read(node, key))

    def json_schema(self) -> Schema:
        return any_of(WAYS_TO_RESIZE, _IMAGE_SIZE)


class ListOfNames(Type):
    expected = "a list of names"

    def read(self, node: Node, key: str) -> list[str]:
        return list(ListOf(Text()).read(node, key))

    def json_schema(self) -> Schema:
        return ListOf(Text()).json_schema()


class _Three(ListOfNames):
    expected = "a list of three names"

    def read(self, node: Node, key: str) -> list[str]:
        if not isinstance(node.value, list) or len(node.value) != 3:
            raise self.refuse(node, key)
        return super().read(node, key)


class _Rate(Scalar):
    expected = "a whole frequency such as 16000 or 16 kHz"

    def parse(self, text: str) -> float:
        rate = FREQUENCY.parse(text)
        if not rate or not isinstance(rate, int):
            raise ValueError(text)
        return rate


_TYPES = ("float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64")
SOURCE_KEYS = {
    "path": Key(File(or_folder=True), "The file or folder", required=True),
    "scale": Key(
        _Ratio(),
        "Each value is multiplied by this first. "
        "Images need `scale`, `mean` or `std`, unless the input is uint8",
    ),
    "mean": Key(ByChannel(Number()), "Then this is taken off: one number, or one for each channel"),
    "std": Key(ByChannel(_Ratio()), "The rest is divided by this: one number, or one for each channel"),
    "resize": Key(
        Resize(),
        "For images of another size: `stretch`; `crop`, which takes the largest middle part; or "
        "`[height, width]`, which resizes to that and then takes the middle",
    ),
    "layout": Key(
        Choice("layout", ("nchw", "nhwc")),
        "The model's: `nchw` or `nhwc`. Needed only where its input's shape could be either",
    ),
    "channels": Key(
        Choice("order of channels", ("rgb", "bgr")),
        "The model's order of colours: `rgb` or `bgr`",
        default="rgb",
    ),
    "background": Key(
        Choice("background", ("white", "black", "none")),
        "What shows through a transparent image: `white` or `black`. `none` takes the colours as they are "
        "stored, as Keras and PyTorch do",
    ),
    "dtype": Key(
        Choice("type", _TYPES),
        "The type of the values in `.bin` files. For a quantised input, also whether a CSV's whole numbers "
        "are stored or real values. `uint16` keeps the values of 16-bit images",
        default_doc="the input's",
    ),
    "header": Key(
        Flag(), "Whether a CSV's first row names its columns. Needed only where it could be a sample"
    ),
    "decimal": Key(
        Choice("decimal mark", ("point", "comma")),
        "A CSV's decimal mark: `point` or `comma`. With it, numbers may have separators of thousands",
    ),
    "label_column": Key(Text(), "A CSV column's name, `first`, `last` or `none`"),
    "columns": Key(
        ListOfNames(),
        "The names of the CSV columns that hold a sample, in the model's order",
        default_doc="all but the label, as they stand",
    ),
    "classes": Key(
        ListOfNames(),
        "The classes' names in the model's order, for subfolders and labels. They may be numbers",
        default_doc="subfolders in sorted order, unless their names are numbers",
    ),
    "folder_order": Key(
        Choice("order of folders", ("text", "numbers")),
        "For subfolders that are named by numbers: `text` counts them in sorted order, as Keras and PyTorch "
        "do, and `numbers` takes each name for its class's number",
    ),
    "rate": Key(_Rate(), "The samples in a second that the model takes", default_doc="the first file's"),
    "resample": Key(Flag(), "Whether to convert sound of another rate to `rate`", default=False),
    "mono": Key(Flag(), "Whether to mix a sound's channels into one", default=False),
    "transform": Key(Transform(), "What makes [features](#transforms) of each file or sample"),
    "stride": Key(
        Length(),
        "From one [window](#recordings) of a recording to the next: rows or frames, or a time",
        default_doc="for sound, a window's length",
    ),
    "pad": Key(Flag(), "Whether to fill up a recording that is shorter than a window", default=False),
    "time": Key(
        Choice("place of time", ("first", "last")),
        "Whether the model's input has time as its `first` or `last` axis",
        default_doc="first, if that fits",
    ),
}
# They say how outputs are scored, and no sample depends on them.
SCORING_KEYS = {
    "pool": Key(
        Choice("way to pool", ("mean", "max", "last", "none")),
        "Under `data`: how the scores of a file's windows become one: `mean`, `max`, `last` or `none`",
        default="mean",
    ),
    "score": Key(
        Choice("score", ("output", "reconstruction")),
        "Under `data`: whether the `output` is the score, or its error as a `reconstruction` of the input",
        default_doc="by the output's shape",
    ),
    "threshold": Key(
        Number(), "Under `data`: above which a single score means class 1", default_doc="0.5; for logits 0"
    ),
    "detections": Key(
        _Three(),
        "Under `data`: a detector's outputs with the boxes, classes and scores",
        default_doc="the first three",
    ),
}
DATA_KEYS = {
    **SOURCE_KEYS,
    **SCORING_KEYS,
    "targets": Key(
        File(or_folder=True),
        "Under `data`: what the model should give, such as clean sound. It is read as `path` is",
    ),
    "output": Key(
        Text(),
        "Under `data`: the name of the output that the labels are for, or its position from 0",
        default_doc="the first",
    ),
    "sequence": Key(
        Flag(),
        "Under `data`, for a model that keeps state: `true` if each sample continues the one before in its "
        "recording, `false` to reset the state before each",
        default_doc="`true`",
    ),
}


class Source(Type):
    expected = "the path of a file or folder, or a mapping with `path`"

    def __init__(self, keys: Mapping[str, Key] = SOURCE_KEYS) -> None:
        self.keys = keys

    def read(self, node: Node, key: str) -> dict[str, Any]:
        if isinstance(node.value, dict):
            return Record(self.keys).read(node, key)
        return {"path": SOURCE_KEYS["path"].type.read(node, key)}

    def json_schema(self) -> Schema:
        return any_of(File(), Record(self.keys))

    def with_names(self, names: Names) -> Type:
        return Source(Record(self.keys).with_names(names).keys)
