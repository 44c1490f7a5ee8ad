"""Says how each kind of ONNX node is quantised."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper

from edgebuild.compiler.ir.types import Shape
from edgebuild.quantize import onnx_recurrent
from edgebuild.quantize.network import Layer, Role, Trait, Weights

_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVING = (*_RESHAPING, "MaxPool", "Slice", "Split", "Transpose")
_AVERAGING = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_ARITHMETIC = ("Add", "Sub", "Mul")
_FUNCTIONS = (
    *("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Elu", "Gelu", "Softplus"),
    *("Celu", "Selu", "Mish", "Softsign", "Erf", "Abs", "Neg", "PRelu", "Pow", "Div", "Max", "Min"),
    *("Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", *_ARITHMETIC),
)

Constants = Mapping[str, onnx.TensorProto]


def layers_of(graph: onnx.GraphProto, stored: Constants, shapes: Mapping[str, Shape]) -> Iterator[Layer]:
    """Describes each node. `shapes` has the float tensors that are computed."""
    arguments: dict[str, str] = {}  # for the result of a function, the tensor from which its chain starts
    for node in graph.node:
        layer = Layer(node.name, node.op_type, tuple(node.input), tuple(node.output))
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        computed = [position for position, name in enumerate(node.input) if name and name not in stored]
        starts = {arguments.get(node.input[position], node.input[position]) for position in computed}
        are_numbers = all(math.prod(stored[name].dims) == 1 for name in node.input if name in stored)
        if node.op_type in ("ArgMax", "ArgMin", "LogSoftmax"):
            yield replace(layer, traits=Trait.READS_SCORES)
        elif node.output[0] not in shapes:
            yield layer
        elif node.op_type in _FUNCTIONS and len(starts) == 1 and are_numbers and starts <= shapes.keys():
            arguments[node.output[0]] = starts.pop()
            yield _function(layer, tuple(computed))
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            yield _product(layer, given, stored)
        elif node.op_type in onnx_recurrent.KINDS:
            yield onnx_recurrent.described(layer, given, stored, shapes)
        else:
            yield _other(layer, given, stored, shapes, computed)


def _function(layer: Layer, operands: tuple[int, ...]) -> Layer:
    traits = {"Relu": Trait.CLAMPS | Trait.KEEPS_FACTORS, "Clip": Trait.CLAMPS}.get(layer.kind, Trait.NONE)
    return replace(layer, role=Role.FUNCTION, operands=operands, traits=traits | Trait.FOLLOWS)


def _product(layer: Layer, given: Mapping[str, Any], stored: Constants) -> Layer:
    x, weights, *others = layer.inputs
    bias = others[0] if others else ""
    if bias and (bias not in stored or len(stored[bias].dims) != 1):
        return replace(layer, obstacle="its bias is a matrix" if bias in stored else "its bias is computed")
    if x in stored or weights not in stored or (layer.kind == "MatMul" and len(stored[weights].dims) != 2):
        return replace(layer, role=Role.COMPUTES, operands=(0, 1))
    groups, is_transposed = given.get("group", 1), layer.kind == "Conv" or given.get("transB")
    layout = Weights(
        (1,),
        *((0, 1) if is_transposed else (1, 0)),
        groups,
        2 if bias else None,
        int4_inputs=("int8", "int16"),
    )
    if layer.kind == "ConvTranspose":  # in groups, it has no axis of output channels
        layout = replace(layout, output_axis=1 if groups == 1 else None, input_axis=None)
    elif given.get("transA"):
        layout = replace(layout, input_axis=None)
    axis = 1 if layer.kind.startswith("Conv") else -1
    return replace(layer, role=Role.COMPUTES, traits=Trait.KEEPS_FACTORS, weights=layout, axis=axis)


def _other(
    layer: Layer,
    given: Mapping[str, Any],
    stored: Constants,
    shapes: Mapping[str, Shape],
    computed: list[int],
) -> Layer:
    kind, every_input = layer.kind, tuple(range(len(layer.inputs)))
    has_constant_parameters = computed == [0]
    if kind in _MOVING:
        traits = Trait.KEEPS_FACTORS if kind in (*_RESHAPING, "MaxPool") else Trait.NONE
        traits |= Trait.RESHAPES if kind in _RESHAPING else Trait.NONE
        return replace(layer, role=Role.MOVES, traits=traits, axis=1 if kind == "MaxPool" else -1)
    if kind in _ARITHMETIC:
        traits = (Trait.ADDS if kind == "Add" else Trait.NONE) | (
            Trait.FOLLOWS if len(computed) == 1 else Trait.NONE
        )
        return replace(layer, role=Role.COMPUTES, operands=every_input, traits=traits)
    if kind in ("Concat", *_AVERAGING):
        return replace(layer, role=Role.COMPUTES, operands=every_input if kind == "Concat" else (0,))
    if kind in ("BatchNormalization", "Div") and has_constant_parameters:
        return replace(layer, role=Role.COMPUTES, traits=Trait.FOLLOWS)
    if kind == "Softmax":
        axis = given.get("axis", -1)
        axis = -1 if axis == len(shapes[layer.outputs[0]]) - 1 else axis
        return replace(layer, role=Role.COMPUTES, traits=Trait.SOFTMAX, axis=axis, limits=(0, 1))
    if kind == "LayerNormalization" and has_constant_parameters and not any(layer.outputs[1:]):
        channels = shapes[layer.outputs[0]][-1:]
        is_by_channel = all(tuple(stored[name].dims) == channels for name in layer.inputs[1:] if name)
        return replace(layer, role=Role.COMPUTES, traits=Trait.NORMALIZES if is_by_channel else Trait.NONE)
    if kind == "Gather" and layer.inputs[0] in stored:
        return replace(layer, role=Role.JOINS)
    return layer
