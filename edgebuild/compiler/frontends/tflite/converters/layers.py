"""Convolutions, dense layers, pools and reductions."""

import math
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.frontends.tflite.converters.operator import (
    FLOAT_ONLY,
    FLOAT_OR_INT8,
    PLAIN_ACTIVATION,
    Operator,
    converts,
)
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import Expr, Index, call, load
from edgebuild.compiler.ir.graph import Node, Shape, Tensor, Window
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import integers as quantized
from edgebuild.compiler.ops import patterns

_SYMMETRIC = Rule(
    "int8 weights must have a zero point of 0",
    "convert the model with the default quantisation",
    lambda op: not (op.input(1).quantization and op.input(1).q.zero_points.any()),
)
_LAYER = (FLOAT_OR_INT8, _SYMMETRIC, PLAIN_ACTIVATION)


def _window(operator: Operator, kernel: Shape, size: Shape, dilations: Shape = (1, 1)) -> Window:
    window = Window(kernel, (operator.get("StrideH"), operator.get("StrideW")), dilations)
    require(len(size) == len(kernel) + 2 == 4, "its input does not have four dimensions")
    require(min(*kernel, *window.strides, *dilations) > 0, "its kernel, stride or dilation is not positive")
    return window.padded_same(size[1:3]) if operator.get("Padding") == schema.Padding.SAME else window


def _parameters(operator: Operator, x: Tensor, channel_axis: int, bias_at: int = 2) -> tuple[Tensor, Tensor]:
    """Weights with their output channels first, and bias."""
    stored = operator.input(1)
    if stored.quantization and stored.q.scales.size > 1:
        axis = operator.axes[stored]
        require(axis == channel_axis, f"its weights have scales along axis {axis}, not by output channel")
    weights = Tensor.constant(stored.name, np.swapaxes(stored.value, 0, channel_axis), stored.quantization)
    if not operator.has(bias_at):
        return weights, Tensor.constant(
            "", np.zeros(weights.shape[0], "float32" if x.dtype == "float32" else "int32")
        )
    return weights, Tensor.constant(operator.input(bias_at).name, operator.constant(bias_at).reshape(-1))


@converts("CONV_2D DEPTHWISE_CONV_2D", *_LAYER, constants=(1, 2))
def _convolution(operator: Operator) -> Tensor:
    x = operator.input()
    weights, bias = _parameters(operator, x, 0 if operator.type == "CONV_2D" else 3)
    dilations = tuple(operator.get(f"Dilation{axis}Factor", 1) for axis in "HW")
    window, groups = (
        _window(operator, weights.shape[1:3], x.shape, dilations),
        x.shape[-1] // max(weights.shape[3], 1),
    )
    node = operator.node(
        "conv", x, weights, bias, clamp=operator.clamp, window=window, groups=groups, channels_first=False
    )
    if not operator.is_int8 or groups == 1 or weights.shape[3] == 1:
        return operator.add(node)
    rules.output_shape(node)
    rules.check_scales(node)
    return operator.give(quantized.conv(node), node.macs)


@converts("TRANSPOSE_CONV", *_LAYER, constants=(1, 3))
def _transposed_convolution(operator: Operator) -> Tensor:
    x, shape = operator.input(2), operator.output.shape
    weights, bias = _parameters(operator, x, 0, bias_at=3)
    rules.check_tensor(operator.output)
    require(
        len(x.shape) == 4 and (x.shape[0], weights.shape[0]) == shape[::3],
        "its output does not fit its inputs",
    )
    window = _window(operator, weights.shape[1:3], shape)
    require(max(window.strides) <= patterns.MAX_STRIDE, f"its stride is over {patterns.MAX_STRIDE}")
    phases = patterns.Phases(window, x.shape[1:3], shape[1:3])
    attributes = {"window": phases.window, "groups": 1, "channels_first": False}
    node = Node(
        "conv", operator.name, [x, phases.weights(weights), phases.bias(bias)], x, attributes, operator.clamp
    )
    node.output = Tensor(operator.name, rules.output_shape(node), x.dtype, operator.output.quantization)
    stacked = operator.add(node)
    return operator.compute(shape, lambda at: load(stacked, (at[0], *phases.source(*at[1:]))))


_PLAIN_WEIGHTS = Rule(
    "its weights must not be shuffled", "convert it again", lambda op: not op.get("WeightsFormat")
)


@converts("FULLY_CONNECTED", *_LAYER, _PLAIN_WEIGHTS, constants=(1, 2))
def _dense(operator: Operator) -> Tensor:
    x = operator.input()
    return operator.add(operator.node("dense", x, *_parameters(operator, x, 0), clamp=operator.clamp))


@converts("BATCH_MATMUL", FLOAT_OR_INT8)
def _batch_matmul(operator: Operator) -> Tensor:
    a, b = (
        patterns.swapped(operator, x) if operator.get(flag) else x
        for x, flag in zip(operator.all_inputs(), ("AdjX", "AdjY"), strict=True)
    )
    if b.data is not None and a.data is None and math.prod(b.shape[:-2]) == 1:
        weights = operator.transpose(operator.reshape(b, b.shape[-2:]), (1, 0))
        if not operator.is_int8 or (weights.quantization and weights.q.scales.size == 1):
            bias = Tensor.constant("", np.zeros(weights.shape[0], "int32" if operator.is_int8 else "float32"))
            return operator.add(operator.node("dense", a, weights, bias))
    if not operator.is_int8:
        return patterns.matmul(operator, a, b)
    operator.check_scales(a, b, operator.output)
    shape = (*rules.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    require(
        a.shape[-1] == b.shape[-2] and shape == operator.output.shape, "the sizes of its inputs do not fit"
    )
    return operator.give(quantized.matmul(operator.node("matmul", a, b)), operator.output.size * a.shape[-1])


@converts("AVERAGE_POOL_2D MAX_POOL_2D", FLOAT_OR_INT8, PLAIN_ACTIVATION)
def _pool(operator: Operator) -> Tensor:
    window = _window(
        operator, (operator.get("FilterHeight"), operator.get("FilterWidth")), operator.input().shape
    )
    attributes = {"window": window, "channels_first": False, "counted_pads": None, "ignores_scales": True}
    op = "max_pool" if operator.type == "MAX_POOL_2D" else "avg_pool"
    return operator.add(replace(operator.node(op, clamp=operator.clamp), attributes=attributes))


@converts("SOFTMAX", FLOAT_OR_INT8)
def _softmax(operator: Operator) -> Tensor:
    axis = axis_of(-1, len(operator.input().shape))
    return operator.add(operator.node("softmax", axis=axis, beta=operator.get("Beta")))


def _axes(operator: Operator) -> tuple[int, ...]:
    return tuple(sorted({axis_of(axis, len(operator.input().shape)) for axis in operator.constant(1).flat}))


@converts("MEAN", FLOAT_OR_INT8, constants=(1,))
def _mean(operator: Operator) -> Tensor:
    if not operator.is_int8:
        return operator.emit("mean", operator.input(), axes=_axes(operator))
    operator.check_scales(operator.input(), operator.output)
    return operator.give(quantized.mean(operator.node("mean", axes=_axes(operator))))


@converts("SUM", FLOAT_ONLY, constants=(1,))
def _sum(operator: Operator) -> Tensor:
    return patterns.reduction(operator, "sum", operator.input(), _axes(operator))


@converts("REDUCE_MAX REDUCE_MIN", constants=(1,))
def _extreme(operator: Operator) -> Tensor:
    return patterns.reduction(operator, operator.kind[-3:], operator.input(), _axes(operator))


@converts("ARG_MAX ARG_MIN", constants=(1,))
def _arg_extreme(operator: Operator) -> Tensor:
    (axis,) = _axes(operator)
    return patterns.arg_extreme(operator, operator.kind[-3:], operator.input(), axis, operator.output.dtype)


@converts("L2_NORMALIZATION", FLOAT_ONLY)
def _normalization(operator: Operator) -> Tensor:
    x = operator.input()
    squares = patterns.reduction(operator, "sum", x, [len(x.shape) - 1], lambda value: value * value)

    def element(index: Index) -> Expr:
        return load(x, index) / call("sqrt", load(squares, index)).clip(1e-6, math.inf)

    return operator.compute(x.shape, element)
