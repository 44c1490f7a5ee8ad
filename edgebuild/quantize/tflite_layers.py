"""Says how each kind of TFLite operator is quantised, within what the format's runtimes take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.ir.types import Shape
from edgebuild.quantize.network import Layer, Role, Trait, Weights

# Positions among the inputs of an LSTM.
LSTM_WEIGHTS, LSTM_BIASES, LSTM_HIDDEN, LSTM_CELL = tuple(range(1, 9)), tuple(range(12, 16)), 18, 19

_Activation = schema.ActivationFunctionType
_RESHAPING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
_MOVING = (
    *(*_RESHAPING, *_POOLS, "TRANSPOSE", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER"),
    *("GATHER_ND", "PAD", "MIRROR_PAD", "TILE", "BROADCAST_TO", "REVERSE_V2", "REDUCE_MAX", "REDUCE_MIN"),
    *("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
)
_JOINING = ("CONCATENATION", "PACK", "MAXIMUM", "MINIMUM")
_BINARY = ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "BATCH_MATMUL")
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_FUNCTIONS = (*_CLAMPS, "LOGISTIC", "TANH", "LEAKY_RELU", "HARD_SWISH", "ELU", "GELU", "ABS", "EXP", "RSQRT")
_ONLY_INT8 = (
    *("HARD_SWISH", "ELU", "PRELU", "SQUARED_DIFFERENCE", "L2_NORMALIZATION", "RELU_N1_TO_1", "RELU_0_TO_1"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "REVERSE_V2", "TILE", "ARG_MAX", "ARG_MIN", "LOG_SOFTMAX"),
)
_WEIGHTED = {
    "CONV_2D": Weights((1,), 0, 3, int4_inputs=("int8", "int16")),
    "DEPTHWISE_CONV_2D": Weights((1,), 3, 0, int4_inputs=("int8",)),  # LiteRT misreads them with int16
    "FULLY_CONNECTED": Weights((1,), 0, 1, int4_inputs=("int8", "int16")),
    "TRANSPOSE_CONV": Weights((1,), 0),
    "BATCH_MATMUL": Weights((1,), None),
}
_LIMITS = {
    "LOGISTIC": (0, 1),
    "SOFTMAX": (0, 1),
    "TANH": (-1, 1),
    "L2_NORMALIZATION": (-1, 1),
    "LOG_SOFTMAX": (-255 / 16, 1 / 16),
}


def described(layer: Layer, options: Any, shapes: Mapping[str, Shape], stored: Mapping[str, Shape]) -> Layer:
    """Returns a layer with how it is quantised. `shapes` has the computed floats, `stored` constants."""
    kind, every_input = layer.kind, tuple(range(len(layer.inputs)))
    traits = Trait.ONLY_INT8 if kind in _ONLY_INT8 else Trait.NONE
    traits |= Trait.READS_SCORES if kind in ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX") else Trait.NONE
    if kind in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        return replace(layer, role=Role.RANKS, traits=traits)
    if not layer.outputs or layer.outputs[0] not in shapes:
        return layer
    activation = getattr(options, "fusedActivationFunction", _Activation.NONE)
    if kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return _lstm(layer, activation, stored)
    if activation in (_Activation.NONE, _Activation.RELU) and kind in (
        *_RESHAPING,
        *_POOLS,
        "RELU",
        *_WEIGHTED,
    ):
        traits |= Trait.KEEPS_FACTORS
    layer = replace(layer, traits=traits, limits=_LIMITS.get(kind))
    if kind in _WEIGHTED and (kind != "BATCH_MATMUL" or layer.inputs[1] in stored):
        return _weighted(layer, shapes, stored)
    if kind == "GATHER" and layer.inputs[0] in stored:
        return replace(layer, role=Role.JOINS)
    if kind in _MOVING:
        traits |= Trait.RESHAPES if kind in _RESHAPING else Trait.NONE
        return replace(layer, role=Role.MOVES, traits=traits, operands=(1 if kind == "SPLIT" else 0,))
    if kind in (*_JOINING, "PADV2", "SELECT", "SELECT_V2"):
        operands = every_input if kind in _JOINING else (0, 2) if kind == "PADV2" else (1, 2)
        return replace(layer, role=Role.JOINS, operands=operands, traits=traits | Trait.FOLLOWS)
    return _computing(layer, stored)


def _computing(layer: Layer, stored: Mapping[str, Shape]) -> Layer:
    kind, traits = layer.kind, layer.traits
    if kind in _BINARY:
        traits &= ~Trait.KEEPS_FACTORS
        traits |= Trait.ADDS if kind == "ADD" else Trait.NONE
        has_constant = kind != "BATCH_MATMUL" and any(name in stored for name in layer.inputs)
        traits |= Trait.FOLLOWS if has_constant else Trait.NONE
        return replace(layer, role=Role.COMPUTES, operands=(0, 1), traits=traits)
    if kind in _FUNCTIONS:
        traits |= Trait.FOLLOWS | (Trait.CLAMPS if kind in _CLAMPS else Trait.NONE)
        return replace(layer, role=Role.COMPUTES, traits=traits)
    if kind in ("MEAN", "SUM", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"):
        return replace(
            layer, role=Role.COMPUTES, traits=traits | (Trait.SOFTMAX if kind == "SOFTMAX" else Trait.NONE)
        )
    return layer


def _weighted(layer: Layer, shapes: Mapping[str, Shape], stored: Mapping[str, Shape]) -> Layer:
    source, bias = (2, 3) if layer.kind == "TRANSPOSE_CONV" else (0, 2)
    has_bias = any(layer.inputs[bias:])
    if layer.inputs[1] not in stored or (has_bias and layer.inputs[bias] not in stored):
        return replace(layer, obstacle="its weights or its bias are computed")
    if layer.inputs[source] not in shapes:
        return replace(layer, obstacle="its input is constant")
    layout = replace(_WEIGHTED[layer.kind], bias=bias if has_bias else None)
    channels, shape = shapes[layer.inputs[source]][-1], stored[layer.inputs[1]]
    if layer.kind == "FULLY_CONNECTED" and (channels, shapes[layer.outputs[0]][-1]) != shape[::-1]:
        layout = replace(layout, input_axis=None)
    elif layout.input_axis is not None:
        layout = replace(layout, groups=channels // shape[layout.input_axis])
    return replace(layer, role=Role.COMPUTES, operands=(source,), weights=layout)


def _lstm(layer: Layer, activation: int, stored: Mapping[str, Shape]) -> Layer:
    plain = (*LSTM_WEIGHTS, *LSTM_BIASES)
    others = [name for at, name in enumerate(layer.inputs) if at not in (0, *plain, LSTM_HIDDEN, LSTM_CELL)]
    has_matrices = all(len(stored.get(layer.inputs[at], ())) == 2 for at in LSTM_WEIGHTS)
    has_biases = all(layer.inputs[at] in stored for at in LSTM_BIASES)
    if activation != _Activation.TANH or any(others) or not has_matrices or not has_biases:
        return replace(layer, obstacle="only the plain LSTM with tanh has an integer form")
    weights = Weights(LSTM_WEIGHTS, None)
    return replace(
        layer, role=Role.COMPUTES, traits=Trait.ONLY_INT8, weights=weights, cell=layer.inputs[LSTM_CELL]
    )
