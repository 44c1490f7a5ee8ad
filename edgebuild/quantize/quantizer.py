"""Calibrates a model, chooses what gets more bits, and writes the result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgebuild import progress
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.load import load_model
from edgebuild.datasets import open_dataset
from edgebuild.errors import InputError
from edgebuild.files import StrPath
from edgebuild.formats.declarations import keys_of
from edgebuild.formats.schema import Choice
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.calibration import Calibrator
from edgebuild.quantize.network import Network
from edgebuild.quantize.planning import Planner
from edgebuild.quantize.precision import Search
from edgebuild.quantize.ranges import Range
from edgebuild.quantize.scheme import Choices


@dataclass(frozen=True)
class Quantized:
    """Each model is an `onnx.ModelProto`, or the bytes of a TFLite file."""

    model: Any
    float_model: Any  # as it was simplified and balanced; its tensors have the same names
    ranges: dict[str, Range]
    samples: int
    first_samples: list[dict[str, Array]]
    warnings: list[str]
    search: Search | None = None  # what chose the scales; `quantize` always gives it
    set_aside: list[dict[str, Array]] = field(default_factory=list)  # samples that nothing was chosen by

    def save(self, path: StrPath) -> None:
        Path(path).write_bytes(content_of(self.model))


def content_of(model: Any) -> bytes:
    return model if isinstance(model, bytes) else model.SerializeToString()


def quantize(
    model: StrPath,
    calibration: Any,
    options: Options | None = None,
    samples: int | None = None,
    graph: Graph | None = None,
    sets_aside: bool = False,
) -> Quantized:
    """Quantises a float ONNX or TFLite model, and returns it in the same format.

    `calibration` is as for `datasets.open_dataset`. `graph` is the model as read with its dimensions.
    If it `sets_aside`, some of the samples are kept from calibration, for the result to be judged on.
    """
    path = str(model)
    options = options or Options()
    graph = graph or load_model(model)
    _check_choices(options)
    if is_quantized(graph):
        raise InputError(f"{path}: is quantised already; give the float model, or remove `quantize`")
    network, kept = _network(path, graph, options)
    dataset = open_dataset(calibration, graph.inputs, samples)
    total = min(filter(None, (dataset.count, samples)), default=None)
    calibrator = Calibrator(network, options, sets_aside, dataset.starts_anew)
    found = calibrator.run(
        progress.track(dataset.inputs(graph.inputs, samples, spare=True), total, "calibrating")
    )
    has_float_input = any(tensor.dtype == "float32" for tensor in graph.inputs)
    if has_float_input and all(found.ranges.get(name, (0, 0)) == (0, 0) for name in network.inputs):
        raise InputError(
            f"{dataset.name}: every sample is zero; calibrate on samples like those the model will see"
        )
    choices = Choices(calibrator.unfit | dict.fromkeys(kept, "`keep_float` names it"))
    search = Search(Planner(network, found, options), choices, calibrator.first)
    if options.mixed_precision:
        search.run()
    if options.io != "float" and options.per_channel:
        search.drop_dense_scales()
    return Quantized(
        network.written(search.scheme, options.io),
        network.model,
        found.ranges,
        calibrator.count,
        calibrator.first,
        dataset.warnings,
        search,
        calibrator.set_aside,
    )


def is_quantized(graph: Graph) -> bool:
    return graph.is_quantized or any(node.macs and node.output.dtype == "int32" for node in graph.nodes)


def _check_choices(options: Options) -> None:
    for name, key in keys_of(Options).items():
        if isinstance(key.type, Choice) and (value := getattr(options, name)) not in key.type.names:
            raise InputError(f"unknown {name} {value!r}; choose from {', '.join(key.type.names)}")


def _network(path: str, graph: Graph, options: Options) -> tuple[Network, list[str]]:
    """Returns the model, and its layers that `keep_float` names."""
    # Each format brings a large library with it, so only the one in use is imported.
    if graph.format == "tflite":
        from edgebuild.quantize.tflite_network import read_tflite

        return read_tflite(path, graph, options)
    from edgebuild.quantize.onnx_network import read_onnx

    return read_onnx(path, graph, options)
