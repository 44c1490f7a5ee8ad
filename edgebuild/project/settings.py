"""The keys of case.yml and defaults.yml."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from edgebuild.formats import yamlfile
from edgebuild.formats.declarations import keys_of, setting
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
from edgebuild.project.config import Config
from edgebuild.project.keys.boards import BoardName
from edgebuild.project.keys.budgets import Regression, Require
from edgebuild.project.keys.constants import TensorValue
from edgebuild.project.keys.fleet import PIPELINE_KEYS, ScheduleOptions, TargetName
from edgebuild.project.keys.functions import MetricName
from edgebuild.project.keys.platforms import PlatformName
from edgebuild.project.keys.quantizing import Quantize
from edgebuild.project.keys.sources import DATA_KEYS, Source
from edgebuild.project.keys.variants import Changes, Matrix, Variants

MAX_FILE_BYTES = 1024**2
MAX_NAME_LENGTH = 48
MAX_THREADS = 64

_SIZE = Integer(1, 2**31 - 1)
_NAME = Text(
    f"[A-Za-z][A-Za-z0-9_]{{0,{MAX_NAME_LENGTH - 1}}}",
    f"a C identifier (a letter, then letters, digits or _; at most {MAX_NAME_LENGTH})",
)


@dataclass(slots=True)
class Settings:
    """A case's settings once defaults are applied. Paths are relative to the project."""

    name: str = setting(
        _NAME,
        f"Prefix of C symbols and files; at most {MAX_NAME_LENGTH} characters",
        default_doc="the folder's name as an identifier",
    )
    model: str | None = setting(
        File(), "The ONNX, TFLite or PyTorch file", default=None, default_doc="the only one in the folder"
    )
    dims: Mapping[str, int] = setting(
        MapOf(Text(), _SIZE),
        "Sizes of an ONNX model's symbolic dimensions: `{batch: 1, time: 49}`",
        factory=dict,
        default_doc="1 for a leading dimension",
    )
    shapes: Mapping[str, tuple[int, ...]] = setting(
        MapOf(Text(), ListOf(_SIZE)),
        "Whole shapes of inputs with symbolic or free axes, by name or number: `{input: [1, 3, 32, 32]}`",
        factory=dict,
    )
    signature: str | None = setting(
        Text(), "Which of a TFLite file's signatures to build", default=None, default_doc="the first"
    )
    outputs: tuple[str, ...] = setting(
        ListOf(Text(), is_set=True),
        "[Build the model only up to these tensors](models.md#cutting-a-model): `[logits]`",
        default=(),
        default_doc="the model's own",
    )
    constants: Mapping[str, Any] = setting(
        MapOf(Text(), TensorValue()), "Inputs to fix, each with its value: `{sr: 16000}`", factory=dict
    )
    state: Mapping[str, str] = setting(
        MapOf(Text(), Text()),
        "Inputs to keep as state, each with the output that feeds it on the next run: `{state: stateN}`",
        factory=dict,
    )
    platforms: tuple[str, ...] = setting(
        ListOf(PlatformName(), is_set=True),
        "Compile to a binary for these [platforms](platforms.md)",
        default=("host",),
    )
    threads: int = setting(
        Integer(1, MAX_THREADS),
        f"[Threads](binaries.md#threads) of a binary, up to {MAX_THREADS}",
        default=1,
    )
    boards: tuple[str, ...] = setting(
        ListOf(BoardName(), is_set=True),
        "Build and evaluate firmware on these [boards](boards.md)",
        default=("host",),
    )
    optimize: str = setting(
        Choice("goal", ("speed", "ram", "flash", "fit")),
        "What the [C for boards](generated-c.md#goals) is generated for: `speed`, `ram`, `flash` or `fit`",
        default="speed",
    )
    trials: int = setting(Integer(1, 100_000), "Timed inferences, up to 100,000", default=10)
    seed: int = setting(Integer(0, 2**63 - 1), "Chooses the trials' inputs", default=42)
    data: Mapping[str, Any] | None = setting(Source(DATA_KEYS), "[Samples and labels](data.md)", default=None)
    metrics: tuple[str, ...] = setting(
        ListOf(MetricName(), is_set=True),
        "[What to judge the outputs by](metrics.md): `[auc, mae]`",
        default=(),
        default_doc="accuracy, if the labels are classes",
    )
    quantize: Mapping[str, Any] | Literal[False] = setting(
        Quantize(),
        "[Quantise the model first](quantization.md): the calibration data, or a mapping of options",
        default=False,
    )
    config: str | None = setting(
        File(), "A [configuration in SiMa's format](quantization.md#configurations)", default=None
    )
    require: Mapping[str, Any] | None = setting(
        Require(BoardName()),
        "[Budgets](ci.md#budgets), for all boards, or under the name of a board or a platform",
        default=None,
    )
    regression: Mapping[str, float | None] | None = setting(
        Regression(), "How much worse than [the baseline](ci.md#the-baseline) a figure may get", default=None
    )
    tolerance: float = setting(
        Number(0),
        "Allowed float error, as a share of the largest magnitude in an element's own sample and part",
        default=1e-4,
    )
    timeout: float = setting(
        Duration(), "Time limit of each of the case's tasks: `90 s`, `10 min`", default=3600.0
    )
    profiles: Mapping[str, str | None] = setting(
        MapOf(File(), OrNothing(Text())),
        "More profile files, each with its device type or nothing: `{pi.yml: pi4}`",
        factory=dict,
    )
    profile_on: tuple[str, ...] | None = setting(
        ListOf(TargetName(), is_set=True),
        "[Measure the layers](scheduling.md#measuring-layers) on these targets, for the merged files",
        default=None,
        default_doc="what the hosts need",
    )
    model_name: str | None = setting(
        Text(),
        "The model's name in measured profiles; of several models, the one to schedule",
        default=None,
        default_doc="the case's name",
    )
    schedule: Mapping[str, Any] | bool | None = setting(
        ScheduleOptions(),
        "Whether or [how](scheduling.md#device-types-and-hosts) to split the model over the hosts",
        default=None,
    )
    pipeline: Mapping[str, float] = setting(
        Record(PIPELINE_KEYS), "How [the pipeline](pipelines.md#running-it) is run", factory=dict
    )
    variants: Mapping[str, Changes] = setting(
        Variants(lambda: CASE_KEYS),
        "[Further cases](#variants), each with the settings that differ: `{small: {optimize: ram}}`",
        factory=dict,
    )
    matrix: Mapping[str, Changes] = setting(
        Matrix(lambda: CASE_KEYS),
        "[A case for each combination](#variants), in place of this one: `{optimize: [speed, ram]}`",
        factory=dict,
    )
    metis: tuple[str, ...] = ()  # if the case holds Metis profiles: all its JSON files


CASE_KEYS: dict[str, Key] = keys_of(Settings)
DEFAULTS_KEYS = {
    **CASE_KEYS,
    "flat": Key(
        Flag(), "In `defaults.yml` only: each immediate subfolder is a case, whatever it holds", default=False
    ),
}


def keys_for(config: Config, keys: Mapping[str, Key]) -> dict[str, Key]:
    """Returns `keys`, made to admit the names that the project declares."""
    names = {
        "board": tuple(config.boards),
        "platform": tuple(config.platforms),
        "metric": tuple(config.metrics),
        "transform": tuple(config.transforms),
    }
    return dict(Record(keys).with_names(names).keys)


def read(path: str, keys: Mapping[str, Key], load: yamlfile.Load = yamlfile.load) -> dict[str, Any]:
    """Reads the keys that one settings file gives."""
    return Record(keys).read(load(path, MAX_FILE_BYTES), "the file")


def identifier(folder_name: str) -> str:
    """Makes the default `name` of a case."""
    plain = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_]+", "_", plain).strip("_")
    if not name[:1].isalpha():
        name = f"model_{name}".rstrip("_")
    return name[:MAX_NAME_LENGTH]
