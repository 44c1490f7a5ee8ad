"""Reads an ONNX file into the graph: binds its dimensions, folds constants and converts the rest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from edgebuild.compiler.frontends.onnx import classical_outputs, external, rewrites, state, ways_out
from edgebuild.compiler.frontends.onnx.converters.operator import stored_tensor, type_name
from edgebuild.compiler.frontends.onnx.nodes import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    Scope,
    needed,
    opsets_of,
    sources,
)
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.graph import Graph, Node, Tensor, needed_nodes, shapes_by_name
from edgebuild.compiler.ir.rules import UnsupportedError, require
from edgebuild.compiler.ir.types import Shape
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.movement import view
from edgebuild.errors import InputError, MissingFilesError, first_line, suggest
from edgebuild.units import format_bytes, format_names, format_shape, quoted, shortened


def parse(path: str, content: bytes) -> onnx.ModelProto:
    """Returns the model in a file, without its external weights."""
    with _reading(path):
        model = onnx.load_model_from_string(content)
        if not model.graph.output:
            raise DecodeError("it holds no graph")
        if not all(isinstance(name, str) for name in _names(model.graph)):
            raise DecodeError("a name in it is not UTF-8")
        require(len(model.graph.node) <= rules.MAX_NODES, rules.TOO_MANY_NODES)
    return model


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """Turns what a damaged or oversized file raises into the user's error."""
    try:
        yield
    except UnsupportedError as problem:
        raise rules.refusal(path, list(problem.args)) from None
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path}: not an ONNX model, or truncated or corrupt ({first_line(error, 100)}); export "
            "or copy it again"
        ) from None


def read_onnx(
    path: str, content: bytes, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> Graph:
    model = parse(path, content)
    with _reading(path):
        files = load_external_weights(path, model)
        had_halves = rewrites.widen_halves(model)
        classical_outputs.make_plain(model)
        values = {tensor.name: stored_tensor(tensor.name, tensor) for tensor in model.graph.initializer}
        # Before IR version 4, weights are listed among the inputs.
        declared = [info for info in model.graph.input if info.name not in values]
        shapes = shapes_by_name(shapes, [info.name for info in declared])
        inputs = [Tensor(info.name, bound_shape(path, info, dims, shapes), _dtype(info)) for info in declared]
    opsets = opsets_of(model.opset_import)
    if not opsets:
        raise InputError(f"{path}: names no opset, so it is truncated or corrupt; export or copy it again")
    if not OLDEST_OPSET <= opsets.get("", OLDEST_OPSET) <= NEWEST_OPSET:
        raise InputError(
            f"{path}: uses opset {opsets['']}; export it with opset {OLDEST_OPSET} to {NEWEST_OPSET}"
        )
    for info in model.graph.output:
        if _dtype(info) in ("float16", "bfloat16"):
            raise rules.refusal(path, [rules.wrong_type(info.name, _dtype(info))])

    # An input with no elements has only one value.
    inputs = [x if x.size else replace(x, data=np.zeros(x.shape, x.dtype)) for x in inputs]
    values.update((tensor.name, tensor) for tensor in inputs)
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    scope = Scope(values, opsets, functions)
    nodes = _convert(path, model, scope)
    outputs = _outputs(model, scope, nodes)
    symbols = {dim.dim_param for info in declared for dim in info.type.tensor_type.shape.dim} - {""}
    warnings = [
        f"{path}: `dims` names {name!r}, which is no symbolic dimension; {suggest(name, symbols)}"
        for name in dims
        if name not in symbols
    ]
    if had_halves:
        warnings.append(f"{path}: its 16-bit floats are stored, computed and verified as float32")
    inputs = [tensor for tensor in inputs if tensor.size]
    varying = frozenset(name for name, tensor in scope.values.items() if scope.sizes.varying_axes(tensor))
    graph = Graph("onnx", inputs, outputs, needed_nodes(nodes, outputs), files, warnings, varying=varying)
    return state.with_states(path, model, graph)


def _outputs(model: onnx.ModelProto, scope: Scope, nodes: list[Node]) -> list[Tensor]:
    """Returns the model's own outputs, with zeros as their padding, and then the counts of the padded."""
    outputs, counts = [], []
    makers = {name: position for position, node in enumerate(model.graph.node) for name in node.output}
    for name in (info.name for info in model.graph.output):
        tensor, builder = scope.values[name], Builder(name, "padding")
        axes = scope.sizes.varying_axes(tensor)
        if not axes:
            outputs.append(_named(tensor, name, nodes))
            continue
        outputs.append(scope.sizes.filled(builder, tensor, 0))
        outputs[-1].name, outputs[-1].index = name, makers[name]
        for axis in axes:
            count = builder.reshape(scope.sizes.axes(tensor)[axis].computed(builder), [1])
            count.name, count.counts = f"{name}:count{axis if len(axes) > 1 else ''}", (name, axis)
            counts.append(count)
        nodes += builder.nodes
    return [*outputs, *counts]


def _named(tensor: Tensor, name: str, nodes: list[Node]) -> Tensor:
    """Returns an output under its own name: as a view, if it is another value."""
    if tensor.name == name:
        return tensor
    renamed = replace(tensor, name=name, index=None)
    if not tensor.is_constant:
        nodes.append(view(name, tensor, renamed))
    return renamed


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    yield from (info.name for info in (*graph.input, *graph.output))
    yield from (tensor.name for tensor in graph.initializer)
    yield from (dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim)
    for node in graph.node:
        yield from (node.name, node.op_type, *node.input, *node.output)


def load_external_weights(path: str, model: onnx.ModelProto) -> list[str]:
    folder, tensors = os.path.dirname(path), external.external_tensors(model)
    files = external.weight_files(path, model)
    size = sum(np.prod(x.dims, dtype=float) * np.dtype(type_name(x.data_type)).itemsize for x in tensors)
    require(size <= rules.MAX_FILE_BYTES, f"its weights take more than {format_bytes(rules.MAX_FILE_BYTES)}")
    for tensor in tensors:
        location = external.location_of(tensor)
        try:
            external.read_into(tensor, folder)
        except (OSError, ValueError) as error:
            raise MissingFilesError(
                f"{path}: cannot read the weights of {tensor.name!r} from {location!r} "
                f"({first_line(error, 160)}); "
                "that must be a complete, regular file inside the model's folder",
                files,
            ) from None
    return files


def _dtype(info: onnx.ValueInfoProto) -> str:
    if not info.type.HasField("tensor_type"):
        return str(info.type.WhichOneof("value"))
    return type_name(info.type.tensor_type.elem_type)


def bound_shape(
    path: str, info: onnx.ValueInfoProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> Shape:
    declared = info.type.tensor_type.shape.dim
    has_shape = info.type.tensor_type.HasField("shape")
    written = "[" + ", ".join(str(dim.dim_param or dim.dim_value or "?") for dim in declared) + "]"
    if info.name in shapes:
        given = tuple(shapes[info.name])
        if has_shape and (
            len(given) != len(declared)
            or any(0 < dim.dim_value != size for dim, size in zip(declared, given, strict=True))
        ):
            raise InputError(
                f"{path}: input {info.name!r} is {written}, which {format_shape(given)} in `shapes` "
                "does not fit; "
                "only symbolic dimensions can be set"
            )
        return given
    sizes = [dim.dim_value if dim.dim_value > 0 else dims.get(dim.dim_param, 0) for dim in declared]
    is_empty = any(dim.HasField("dim_value") and not dim.dim_value for dim in declared)
    if sizes and not sizes[0] and not is_empty:
        sizes[0] = 1
    if has_shape and (all(sizes) or is_empty):
        return tuple(sizes)
    symbol = declared[sizes.index(0)].dim_param if has_shape else ""
    # Some exporters write "?" for every free dimension, so that names none of them.
    if symbol in ("", "?"):
        example = f"shapes: {{{quoted(info.name)}: [SIZE, ...]}}"
    else:
        example = f"dims: {{{quoted(symbol)}: SIZE}}"
    raise InputError(
        f"{path}: input {info.name!r} {written} has no fixed size; give it in case.yml: `{example}`"
    )


def _convert(path: str, model: onnx.ModelProto, scope: Scope) -> list[Node]:
    """Converts the nodes. It goes on after one that cannot be built, so that the error names them all."""
    nodes: list[Node] = []
    problems: list[rules.Problem] = []
    wanted, read = needed(model.graph.node, (info.name for info in model.graph.output))
    unknown: set[str] = set()  # results of nodes that could not be converted
    for position, proto in wanted:
        name = proto.name or next(filter(None, proto.output))
        operator = scope.operator(proto, name)
        try:
            if not unknown.intersection(sources(proto)):
                scope.convert(operator)
                for output in read.intersection(proto.output):
                    require(output in scope.values, f"its output {output!r} is not supported")
            elif objections := scope.objections(operator):
                raise UnsupportedError(*objections)
        except UnsupportedError as problem:
            problems.append(rules.problem(f"node {position} {shortened(name)!r}", problem, proto.op_type))
            if rules.TOO_MANY_NODES in str(problem):
                break
        unknown.update(output for output in proto.output if output not in scope.values)
        made = {tensor for node in operator.nodes for tensor in node.outputs}
        for output in proto.output:
            if (tensor := scope.values.get(output)) in made and tensor:
                # No runtime has the padding, so none is asked for such a tensor.
                tensor.name, tensor.index = output, None if scope.sizes.is_padded(tensor) else position
                made.remove(tensor)
        nodes += operator.nodes
    if problems:
        raise rules.refusal(path, problems, ways_out.names_to_cut_at(model.graph, scope.values))
    _check_outputs(path, model, scope)
    return nodes


def _check_outputs(path: str, model: onnx.ModelProto, scope: Scope) -> None:
    if absent := [info.name for info in model.graph.output if info.name not in scope.values]:
        reason = f"nothing computes the output {format_names(absent)}; export the model again"
        raise rules.refusal(path, [reason])
