"""The keys of case.yml and defaults.yml."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from edgebuild.formats import yamlfile
from edgebuild.formats.schema import (
    Choice,
    Duration,
    File,
    Flag,
    Integer,
    Key,
    ListOf,
    MapOf,
    Number,
    OrNothing,
    Record,
    Text,
)
from edgebuild.project.config import BoardName, Config
from edgebuild.project.keys.budgets import Regression, Require
from edgebuild.project.keys.fleet import ScheduleOptions
from edgebuild.project.keys.quantizing import Quantize
from edgebuild.project.keys.sources import Source

MAX_FILE_BYTES = 1024**2
MAX_NAME_LENGTH = 48

_SIZE = Integer(1, 2**31 - 1)
_NAME = Text(
    f"[A-Za-z][A-Za-z0-9_]{{0,{MAX_NAME_LENGTH - 1}}}",
    f"a C identifier (a letter, then letters, digits or _; at most {MAX_NAME_LENGTH})",
)

CASE_KEYS = {
    "model": Key(File(), "The ONNX, TFLite or PyTorch file; needed only where there are several"),
    "name": Key(_NAME, "Prefix of C symbols and files"),
    "dims": Key(MapOf(Text(), _SIZE), "Sizes of an ONNX model's symbolic dimensions"),
    "shapes": Key(MapOf(Text(), ListOf(_SIZE)), "Whole shapes of an ONNX model's inputs, by name or number"),
    "platforms": Key(ListOf(Choice("platform", ()), is_set=True), "Compile to a binary for these"),
    "boards": Key(ListOf(BoardName(), is_set=True), "Build and evaluate firmware on these"),
    "optimize": Key(Choice("goal", ("speed", "ram", "flash")), "What the C for boards is generated for"),
    "trials": Key(Integer(1, 100_000), "Timed inferences"),
    "seed": Key(Integer(0, 2**63 - 1), "Chooses the trials' inputs"),
    "data": Key(Source(), "Samples and, optionally, labels"),
    "quantize": Key(Quantize(), "Make the model int8 first"),
    "config": Key(File(), "A model and optimisation configuration in SiMa's format"),
    "require": Key(Require(BoardName()), "Budgets, for all boards or under a board's name"),
    "regression": Key(Regression(), "How much worse than the baseline a figure may get"),
    "tolerance": Key(Number(0), "Allowed float error, as a share of the output's largest magnitude"),
    "timeout": Key(Duration(), "Time limit of each of the case's tasks"),
    "profiles": Key(
        MapOf(File(), OrNothing(Text())),
        "More profile files, each with its device type or nothing",
    ),
    "profile_on": Key(ListOf(BoardName(), is_set=True), "Measure the layers on these, for the merged files"),
    "model_name": Key(Text(), "The model's name in measured profiles, and the one to schedule"),
    "schedule": Key(ScheduleOptions(), "Whether and how to split the model over the project's hosts"),
}
DEFAULTS_KEYS = {
    **CASE_KEYS,
    "flat": Key(Flag(), "Makes each immediate subfolder a case, whatever it holds"),
}


@dataclass(slots=True)
class Settings:
    """A case's settings once defaults are applied. Paths are relative to the project."""

    name: str
    model: str | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    platforms: tuple[str, ...] = ("host",)
    boards: tuple[str, ...] = ("host",)
    optimize: str = "speed"
    trials: int = 10
    seed: int = 42
    data: Mapping[str, Any] | None = None
    quantize: Mapping[str, Any] | Literal[False] = False
    config: str | None = None
    require: Mapping[str, Any] | None = None
    regression: Mapping[str, float | None] | None = None
    tolerance: float = 1e-4
    timeout: float = 3600.0
    profiles: Mapping[str, str | None] = field(default_factory=dict)
    profile_on: tuple[str, ...] | None = None  # by default, what the project's hosts need
    model_name: str | None = None
    schedule: Mapping[str, Any] | bool | None = None
    metis: tuple[str, ...] = ()  # if the case holds Metis profiles: all its JSON files


def keys_for(config: Config, keys: Mapping[str, Key]) -> dict[str, Key]:
    """`keys`, admitting the targets that the project declares."""
    boards = ListOf(BoardName(tuple(config.boards)), is_set=True)
    platforms = ListOf(Choice("platform", tuple(config.platforms)), is_set=True)
    return {
        **keys,
        "boards": replace(keys["boards"], type=boards),
        "require": replace(keys["require"], type=Require(boards.item)),
        "profile_on": replace(keys["profile_on"], type=boards),
        "platforms": replace(keys["platforms"], type=platforms),
    }


def read(path: str, keys: Mapping[str, Key]) -> dict[str, Any]:
    """The keys that one settings file gives."""
    return Record(keys).read(yamlfile.load(path, MAX_FILE_BYTES), "the file")


def identifier(folder_name: str) -> str:
    """The default `name` of a case."""
    plain = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_]+", "_", plain).strip("_")
    if not name[:1].isalpha():
        name = f"model_{name}".rstrip("_")
    return name[:MAX_NAME_LENGTH]
