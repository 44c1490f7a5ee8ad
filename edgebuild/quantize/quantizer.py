"""Calibrates a model, and has ONNX Runtime's quantiser put the ranges in.

Its calibrators are not used: they keep every sample's activations, and none minimises the squared error.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationMethod
from onnxruntime.quantization.calibrate import TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from edgebuild import progress
from edgebuild.compiler.ir.graph import Array, Graph
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference import onnx_session
from edgebuild.datasets import open_dataset
from edgebuild.errors import InputError, first_line
from edgebuild.files import StrPath
from edgebuild.formats.calibration import METHODS
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize import prepare
from edgebuild.quantize.ranges import Observer, Range

# These only move values, and keep their input's scale.
MOVING = ("Flatten", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
QUANTIZED = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "Concat", "Softmax"),
    *("AveragePool", "GlobalAveragePool", "ReduceMean", *MOVING),
    *("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Elu", "Gelu", "Softplus"),
)
KEPT_SAMPLES, KEPT_BYTES = 32, 2**25  # for the layers' signal-to-noise ratios


@dataclass(frozen=True)
class Quantized:
    model: onnx.ModelProto
    float_model: onnx.ModelProto  # as it was simplified; its tensors have the same names
    ranges: dict[str, Range]
    samples: int
    first_samples: list[dict[str, Array]]
    warnings: list[str]


def quantize(
    model: StrPath,
    calibration: Any,
    options: Options | None = None,
    samples: int | None = None,
    graph: Graph | None = None,
) -> Quantized:
    """`calibration` is as for `datasets.open_dataset`. `graph` is the model as read with its dimensions."""
    path, options, graph = str(model), options or Options(), graph or load_model(model)
    if options.method not in METHODS:
        raise InputError(f"unknown method {options.method!r}; choose from {', '.join(METHODS)}")
    if graph.format != "onnx" or is_quantized(graph):
        raise InputError(
            f"{path}: only float ONNX is quantised here; export the model to that, or quantise it with its "
            "own converter and remove `quantize`"
        )
    given = prepare.load(path, graph)
    simple = prepare.simplified(path, given)
    spared = set(prepare.survivors(path, options.keep_float, given, simple))
    dataset = open_dataset(calibration, graph.inputs, samples)
    total = min(filter(None, (dataset.count, samples)), default=None)
    runs = progress.track(dataset.inputs(graph.inputs, samples, spare=True), total, "calibrating")
    observers = {name: Observer(options) for name in _float_tensors(simple)}
    count, first = _observe(simple, graph, runs, observers)

    stored = {tensor.name: tensor for tensor in simple.graph.initializer}
    for node in simple.graph.node:
        constants = [numpy_helper.to_array(stored[name]) for name in node.input if name in stored]
        has_wide_bias = node.op_type == "Gemm" and any(each.ndim > 1 for each in constants[1:])
        if has_wide_bias or not all(np.isfinite(each).all() for each in constants):
            spared.add(node.name)
        if not all(observers[name].is_finite for name in (*node.input, *node.output) if name in observers):
            spared.add(node.name)
    whole = _decisive(simple)
    ranges = {name: each.extremes if name in whole else each.range() for name, each in observers.items()}
    if all(each == (0, 0) for name, each in ranges.items() if name in {x.name for x in graph.inputs}) and any(
        tensor.dtype == "float32" for tensor in graph.inputs
    ):
        raise InputError(
            f"{dataset.name}: every sample is zero; calibrate on samples like those the model will see"
        )
    try:
        result = _insert(simple, ranges, options, spared)
    except (ValueError, RuntimeError, KeyError, AssertionError) as error:
        raise InputError(
            f"{path}: ONNX Runtime's quantiser cannot take this model ({first_line(error)}); try "
            "`per_channel: false`, or name its unusual layers in `keep_float`"
        ) from None
    return Quantized(result, simple, ranges, count, first, dataset.warnings)


def is_quantized(graph: Graph) -> bool:
    return any(node.is_quantized or (node.macs and node.output.dtype == "int32") for node in graph.nodes)


def _float_tensors(model: onnx.ModelProto) -> list[str]:
    weights, infos = (
        {each.name for each in model.graph.initializer},
        (*model.graph.input, *model.graph.value_info, *model.graph.output),
    )
    floats = {
        each.name for each in infos if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    } - weights
    known = [
        *(each.name for each in model.graph.input),
        *(name for node in model.graph.node for name in node.output),
    ]
    return [name for name in dict.fromkeys(known) if name in floats]


def _observe(
    model: onnx.ModelProto, graph: Graph, runs: Iterable[Sequence[Array]], observers: Mapping[str, Observer]
) -> tuple[int, list[dict[str, Array]]]:
    run, names = onnx_session.open_model(model, list(observers)), [tensor.name for tensor in graph.inputs]
    count, first, most = (
        0,
        [],
        min(KEPT_SAMPLES, KEPT_BYTES // sum(each.nbytes for each in graph.inputs) or 1),
    )
    for inputs in runs:
        feeds, count = dict(zip(names, inputs, strict=True)), count + 1
        for observer, values in zip(observers.values(), run(feeds), strict=False):
            observer.see(values)
        if count <= most:  # copied, since a generator may fill one array again and again
            first.append({name: array.copy() for name, array in feeds.items()})
    return count, first


def _decisive(model: onnx.ModelProto) -> set[str]:
    """Outputs and scores are never clipped: their largest values are the answer."""
    names = {each.name for each in model.graph.output}
    for node in reversed(model.graph.node):
        if node.op_type in ("Softmax", "LogSoftmax", "ArgMax") or (
            node.op_type in MOVING and node.output[0] in names
        ):
            names.add(node.input[0])
    return names


def _with_one_scale(model: onnx.ModelProto) -> list[str]:
    """In groups, a transposed convolution's weights have no axis that is its output channels."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return [
        node.input[1]
        for node in model.graph.node
        if node.op_type == "ConvTranspose" and node.input[1] in stored
        if any(each.name == "group" and each.i > 1 for each in node.attribute)
    ]


def _insert(
    model: onnx.ModelProto, ranges: Mapping[str, Range], options: Options, spared: set[str]
) -> onnx.ModelProto:
    limits = {name: tuple(np.array(end, np.float32) for end in each) for name, each in ranges.items()}
    # Left to itself, it drops a ReLU whose input has a scale that does not start at zero.
    extra = {
        "TensorQuantOverrides": {name: [{"symmetric": True}] for name in _with_one_scale(model)},
        "ActivationSymmetric": not options.asymmetry,
        "WeightSymmetric": True,
        "QDQKeepRemovableActivations": True,
    }
    copy, int8 = onnx.ModelProto.FromString(model.SerializeToString()), onnx.TensorProto.INT8
    data, kinds = TensorsData(CalibrationMethod.MinMax, limits), list(QUANTIZED)
    logging.disable(logging.WARNING)
    try:
        quantizer = QDQQuantizer(
            copy, options.per_channel, False, int8, int8, data, [], sorted(spared), kinds, extra
        )
        quantizer.quantize_model()
        quantizer.model.topological_sort()
    finally:
        logging.disable(logging.NOTSET)
    return quantizer.model.model
