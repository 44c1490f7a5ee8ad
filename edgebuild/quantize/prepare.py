"""Brings a float ONNX model into the form in which it is quantised."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnx import numpy_helper

from edgebuild.compiler.frontends.onnx import classical_outputs, external, rewrites
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.window import Window
from edgebuild.compiler.reference import onnx_session
from edgebuild.errors import InputError, first_line
from edgebuild.quantize.patterns import named_layers

LEAST_OPSET = 13  # the first with a scale for each channel
OPSET = 21  # the first with int16 and int4. ONNX Runtime then also joins the parts of GELU and LayerNorm

# Positions among a Gemm's inputs.
_WEIGHTS = 1
_BIAS = 2


def load(path: str, graph: Graph) -> onnx.ModelProto:
    """Loads a model with its weights inside, its inputs' shapes fixed, and a name for each node."""
    model = external.load_with_weights(path)
    rewrites.widen_halves(model)
    rewrites.trim_output_shapes(model)
    classical_outputs.make_plain(model)
    shapes = {tensor.name: tensor.shape for tensor in graph.inputs}
    weights = {tensor.name for tensor in model.graph.initializer}
    for at in reversed(range(len(model.graph.input))):
        if (info := model.graph.input[at]).name in weights:
            del model.graph.input[at]
        elif info.name in shapes:
            info.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shapes[info.name])
            )
    model.ir_version = max(model.ir_version, 4)  # before it, weights had to be listed as inputs
    _name_nodes(model)
    return model


def _name_nodes(model: onnx.ModelProto) -> None:
    taken: set[str] = set()
    for node in model.graph.node:
        node.name = node.name or next(filter(None, node.output), "")
        while node.name in taken:
            node.name += "_"
        taken.add(node.name)


def simplified(path: str, model: onnx.ModelProto) -> onnx.ModelProto:
    """Has ONNX Runtime fold constants, and move biases and batch normalisations into their layers."""
    chosen = onnx_session.options()
    chosen.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as folder:
        chosen.optimized_model_filepath = str(Path(folder, "model.onnx"))
        try:
            try:
                onnx_session.first_accepted(_with_opset(model, OPSET), chosen)
            except Exception:  # not all operators can be converted so far
                onnx_session.first_accepted(_with_opset(model, LEAST_OPSET), chosen)
        except Exception as error:  # both libraries have exception classes of their own
            raise InputError(
                f"{path}: ONNX Runtime cannot prepare this model ({first_line(error)}); export it again with "
                f"an opset from {LEAST_OPSET} to 22"
            ) from None
        result = onnx.load(chosen.optimized_model_filepath)
    used = {"", *(node.domain for graph in rewrites.graphs(result.graph) for node in graph.node)}
    imports = sorted((opset.domain, opset.version) for opset in result.opset_import if opset.domain in used)
    del result.opset_import[:]
    result.opset_import.extend(onnx.helper.make_opsetid(domain, version) for domain, version in imports)
    _plain_products(result.graph)
    # Their order in the file would otherwise differ from run to run.
    result.graph.initializer.sort(key=lambda tensor: tensor.name)
    result.graph.value_info.sort(key=lambda info: info.name)
    _name_joined_nodes(result.graph, model.graph)
    _name_nodes(result)
    _name_recurrent_outputs(result.graph)
    result = onnx.shape_inference.infer_shapes(result)
    _write_out_padding(result.graph)
    return result


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OPSET)


def _with_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    if opset_of(model) >= least:
        return model
    newer = onnx.version_converter.convert_version(model, least)
    newer.ir_version = max(
        newer.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", least)])
    )
    return newer


def _name_joined_nodes(graph: onnx.GraphProto, given: onnx.GraphProto) -> None:
    """Gives a GELU or a layer normalisation that was written in parts the name of the last."""
    makers = {name: node.name for node in given.node for name in node.output}
    for node in graph.node:
        if node.op_type in ("Gelu", "LayerNormalization"):
            node.name = makers.get(node.output[0], node.name)


def _name_recurrent_outputs(graph: onnx.GraphProto) -> None:
    """Has each recurrent layer give all of its outputs, so that their ranges can be seen."""
    for node in graph.node:
        count = {"RNN": 2, "GRU": 2, "LSTM": 3}.get(node.op_type, 0)
        if count:
            names = [*node.output, *[""] * count][:count]
            node.output[:] = [name or f"{node.name}/unread_output_{at}" for at, name in enumerate(names)]


def _write_out_padding(graph: onnx.GraphProto) -> None:
    """Gives dilated SAME convolutions their pads, since ONNX Runtime runs them only so."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        shapes.setdefault(info.name, tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim))
    for node in graph.node:
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        mode, dilations = given.get("auto_pad", b""), tuple(given.get("dilations", ()))
        if node.op_type != "Conv" or not mode.startswith(b"SAME") or set(dilations) <= {1}:
            continue
        size, kernel = (shapes.get(name, ())[2:] for name in node.input[:2])
        if len(size) == len(kernel) == len(dilations) and all(size):
            window = Window(kernel, tuple(given.get("strides", [1] * len(size))), dilations)
            window = window.padded_same(size, extra_first=mode == b"SAME_LOWER")
            kept = [attribute for attribute in node.attribute if attribute.name not in ("auto_pad", "pads")]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute("pads", window.before + window.after)])


def _plain_products(graph: onnx.GraphProto) -> None:
    """Folds each Gemm's factors into its constants and makes its bias a vector, as integer layers need."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[_WEIGHTS] in stored:
            _fold_factors(graph, node, stored)
    rewrites.drop_unread_constants(graph)


def _fold_factors(
    graph: onnx.GraphProto, node: onnx.NodeProto, stored: Mapping[str, onnx.TensorProto]
) -> None:
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    weights = numpy_helper.to_array(stored[node.input[_WEIGHTS]])
    bias_name = node.input[_BIAS] if len(node.input) > _BIAS else ""
    changed = {}
    if given.get("alpha", 1) != 1:
        changed[_WEIGHTS] = weights * np.float32(given["alpha"])
    if bias_name in stored and np.prod(stored[bias_name].dims[:-1]) == 1:
        bias = numpy_helper.to_array(stored[bias_name]).reshape(-1) * np.float32(given.get("beta", 1))
        changed[_BIAS] = np.broadcast_to(bias, weights.shape[0 if given.get("transB") else 1])
    for position, values in changed.items():
        name = f"{node.output[0]}/{node.input[position]}"
        node.input[position] = name
        graph.initializer.append(numpy_helper.from_array(values.astype(weights.dtype), name))
    for attribute in node.attribute:
        if {"alpha": _WEIGHTS, "beta": _BIAS}.get(attribute.name) in changed:
            attribute.f = 1


def survivors(path: str, names: Sequence[str], before: onnx.ModelProto, after: onnx.ModelProto) -> list[str]:
    """Finds, for each layer that a name or a pattern fits, the node that it has become or was folded into."""
    given = {node.name: node for node in before.graph.node}
    makers = {output: node for node in after.graph.node for output in node.output}
    readers = {source: node for node in before.graph.node for source in node.input}
    kept = {node.name for node in after.graph.node}
    found = []
    for name in named_layers(path, names, [*given, *kept - given.keys()]):
        if name in kept:
            found.append(name)
            continue
        output = given[name].output[0]
        while output not in makers and output in readers:
            output = readers[output].output[0]
        if output in makers:
            found.append(makers[output].name)
    return found
