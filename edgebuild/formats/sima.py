"""Model and optimisation configurations, in the two-section YAML of SiMa's Model SDK.

Its lists of keys are not published, so few are required. Each class keeps unknown ones in `other`.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import yaml

from edgebuild.files import StrPath, replace_users_file
from edgebuild.formats import yamlfile
from edgebuild.formats.calibration import BINS, METHODS, Percentile
from edgebuild.formats.schema import Flag, Integer, Key, ListOf, OrNothing, Record, Text, Type
from edgebuild.formats.yamlfile import Node

MAX_FILE_BYTES = 1024**2
_MODEL = "Model Configurations"
_OPTIMIZATION = "Optimization Configurations"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class _Section:
    """Sequences are held as lists however they were given, so that a value equals its copy from a file."""

    other: Mapping[str, Any]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _plain(value))

    def content(self) -> dict[str, Any]:
        return {
            **self.other,
            **{key: value for key, value in vars(self).items() if key != "other" and value is not None},
        }

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> Any:
        known = {declared.name for declared in fields(cls)} - {"other"}  # type: ignore[arg-type]
        own = {key: value for key, value in (given or {}).items() if key in known}
        return cls(**own, other={key: value for key, value in (given or {}).items() if key not in known})  # type: ignore[call-arg]


@dataclass(frozen=True)
class ModelConfig(_Section):
    name: str
    framework: str = "onnx"
    input_names: Sequence[str] = ()
    input_shapes: Sequence[Sequence[int]] = ()
    input_dtypes: Sequence[str] = ()
    layout: str = ""
    model_path: str = ""
    model_file_paths: Sequence[str] = ()
    is_quantized: bool = False
    output_names: Sequence[str] | None = None
    output_directory: str | None = None
    other: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CalibrationMethod(_Section):
    name: str | None = None
    num_bins: int | None = None
    percentile_value: float | None = None
    other: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CalibrationConfig(_Section):
    calibration_method: CalibrationMethod = field(default_factory=CalibrationMethod)
    num_calibration_samples: int | None = None
    other: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class QuantizationConfig(_Section):
    asymmetry: bool | None = None
    per_channel: bool | None = None
    node_names: Sequence[str] | None = None  # left in float
    requantization_mode: str | None = None
    other: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CompressionConfig(_Section):
    other: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OptimizationConfig(_Section):
    calibration_configs: CalibrationConfig = field(default_factory=CalibrationConfig)
    quantization_configs: QuantizationConfig = field(default_factory=QuantizationConfig)
    compression_configs: CompressionConfig = field(default_factory=CompressionConfig)
    other: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def create(
        cls,
        method: str = "mse",
        asymmetry: bool = True,
        per_channel: bool = True,
        samples: int | None = None,
        keep_float: Sequence[str] | None = None,
        bins: int | None = None,
        percentile: float | None = None,
    ) -> "OptimizationConfig":
        calibration = CalibrationConfig(CalibrationMethod(method, bins, percentile), samples)
        return cls(calibration, QuantizationConfig(asymmetry, per_channel, keep_float))

    def settings(self) -> dict[str, Any]:
        """Returns what it gives of a case's `quantize` key."""
        method = self.calibration_configs.calibration_method
        scheme = self.quantization_configs
        given = {
            "method": method.name if method.name in METHODS else None,
            "bins": method.num_bins,
            "percentile": method.percentile_value,
            "samples": self.calibration_configs.num_calibration_samples,
            "asymmetry": scheme.asymmetry,
            "per_channel": scheme.per_channel,
            "keep_float": scheme.node_names,
        }
        return {key: value for key, value in given.items() if value is not None}


@dataclass(frozen=True)
class Configs(_Section):
    model: ModelConfig
    optimization: OptimizationConfig = field(default_factory=OptimizationConfig)
    other: Mapping[str, Any] = field(default_factory=dict)

    def unapplied(self) -> Iterator[str]:
        """Names the settings that have no effect here."""
        calibration = self.optimization.calibration_configs
        scheme = self.optimization.quantization_configs
        method = calibration.calibration_method
        compression = self.optimization.compression_configs
        for section in (self, self.model, self.optimization, calibration, method, scheme, compression):
            yield from section.other
        yield from (
            key
            for key in ("model_file_paths", "output_names", "output_directory")
            if getattr(self.model, key)
        )
        yield from [f"calibration_method: {method.name}"] * (method.name not in (None, *METHODS))
        yield from [f"requantization_mode: {scheme.requantization_mode}"] * (
            scheme.requantization_mode not in (None, "tflite")
        )


@dataclass(frozen=True)
class _Value(Type):
    """It may be null, or wrapped as `{value: ...}`."""

    type: Type
    expected = "a value"

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node.value, dict) and list(node.value) == ["value"]:
            node = node.value["value"]
        return OrNothing(self.type).read(node, key)


class _Word(Text):
    def parse(self, text: str) -> str:
        return super().parse(text).lower()


class _Method(Type):
    expected = "a name, or a mapping"

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node.value, str):
            return {"name": _Word().read(node, key)}
        return _record(name=_Word(), num_bins=BINS, percentile_value=Percentile()).read(node, key)


def _record(required: str = "", **types: Type) -> Record:
    keys = {
        key: Key(kind, required=True) if key == required else Key(_Value(kind)) for key, kind in types.items()
    }
    return Record(keys, keep_other_keys=True)


_TEXT = Text(r"[^\x00]*")
_TEXTS = ListOf(Text())
_FILE = _record(
    _MODEL,
    **{
        _MODEL: _record(
            "name",
            name=Text(),
            **dict.fromkeys(("framework", "layout", "model_path", "output_directory"), _TEXT),
            **dict.fromkeys(("input_names", "input_dtypes", "model_file_paths", "output_names"), _TEXTS),
            input_shapes=ListOf(ListOf(Integer(1, 2**31 - 1))),
            is_quantized=Flag(),
        ),
        _OPTIMIZATION: _record(
            calibration_configs=_record(
                calibration_method=_Method(), num_calibration_samples=Integer(1, 2**31 - 1)
            ),
            quantization_configs=_record(
                asymmetry=Flag(), per_channel=Flag(), node_names=_TEXTS, requantization_mode=_Word()
            ),
            compression_configs=_record(),
        ),
    },
)


def read_configs(path: StrPath) -> Configs:
    root = yamlfile.load(str(path), MAX_FILE_BYTES)
    given = _FILE.read(root, "the file")
    known = {declared.name for declared in fields(ModelConfig)}
    model = ModelConfig.of(
        {key: value for key, value in given.pop(_MODEL).items() if value is not None or key not in known}
    )
    if model.input_names and model.input_shapes and len(model.input_names) != len(model.input_shapes):
        raise root.at(_MODEL.lower()).at("input_shapes").key_error("give one shape for each of input_names")
    rest = given.pop(_OPTIMIZATION, None) or {}
    calibration = rest.get("calibration_configs") or {}
    calibration["calibration_method"] = CalibrationMethod.of(calibration.get("calibration_method"))
    rest["calibration_configs"] = CalibrationConfig.of(calibration)
    rest["quantization_configs"] = QuantizationConfig.of(rest.get("quantization_configs"))
    rest["compression_configs"] = CompressionConfig.of(rest.get("compression_configs"))
    return Configs(model, OptimizationConfig.of(rest), given)


def _content(value: Any) -> Any:
    return (
        {key: _content(item) for key, item in value.content().items()}
        if isinstance(value, _Section)
        else _plain(value)
    )


def write_configs(path: StrPath, configs: Configs) -> None:
    """Writes plain lists, which both of SiMa's readers can parse, and each path as it is spelled."""
    model = {"output_names": None, "output_directory": None, **_content(configs.model)}
    content = {**configs.other, _MODEL: model, _OPTIMIZATION: _content(configs.optimization)}
    text = yaml.safe_dump(content, default_flow_style=False, allow_unicode=True, width=sys.maxsize)
    replace_users_file(path, text)
