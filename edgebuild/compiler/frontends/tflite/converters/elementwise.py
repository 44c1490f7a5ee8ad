"""Arithmetic, activations and conversions."""

import functools
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.frontends.tflite.converters import tables
from edgebuild.compiler.frontends.tflite.converters.operator import (
    CLAMPS,
    FLOAT_ONLY,
    FLOAT_OR_INT8,
    PLAIN_ACTIVATION,
    Operator,
    converts,
)
from edgebuild.compiler.ir import fixedpoint, rules
from edgebuild.compiler.ir.expr import Expr, Index, call, maximum, minimum, where
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Array, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ops import integers as quantized
from edgebuild.compiler.ops.definitions import gelu

_ACTIVATIONS: dict[str, tuple[str, Callable[..., Array]]] = {
    "HARD_SWISH": ("hard_swish", tables.hard_swish),
    "LEAKY_RELU": ("leaky_relu", tables.leaky_relu),
    "LOGISTIC": ("sigmoid", tables.logistic),
    "RELU": ("clamp", tables.relu),
    "RELU6": ("clamp", tables.relu6),
    "TANH": ("tanh", tables.tanh),
}
_IN_FLOAT: dict[str, Callable[..., Expr]] = {
    **{
        name: functools.partial(call, name.lower())
        for name in ("CEIL", "COS", "EXP", "FLOOR", "LOG", "POW", "SIN", "SQRT")
    },
    "ABS": abs,
    "ELU": lambda x: where(x < 0, call("expm1", x), x),
    "NEG": Expr.__neg__,
    "RSQRT": lambda x: 1 / call("sqrt", x),
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda x, y: (x - y) * (x - y),
}
_NOT_QUANTIZED = Rule("it must not be int8", "keep this layer in float", lambda op: not op.is_int8)


@converts(" ".join(_ACTIVATIONS), FLOAT_OR_INT8)
def _activation(operator: Operator) -> Tensor:
    (op, table), x = _ACTIVATIONS[operator.type], operator.input()
    attributes = {"alpha": operator.get("Alpha")} if op == "leaky_relu" else {}
    if not operator.is_int8:
        return operator.emit(op, x, clamp=CLAMPS.get(operator.type, CLAMPS["NONE"]), **attributes)
    operator.check_scales(x, operator.output)
    values = table(x.q, operator.output.q, **attributes).clip(-128, 127).astype(np.int8)
    node = operator.node("lookup")
    node.attributes = {"table": values, "kind": operator.kind}
    return operator.add(node)


converts("RELU_N1_TO_1", FLOAT_ONLY)(lambda op: op.emit("clamp", op.input(), clamp=CLAMPS[op.type]))
converts(" ".join(_IN_FLOAT), FLOAT_ONLY)(lambda op: op.map(_IN_FLOAT[op.type], *op.all_inputs()))
converts("MAXIMUM")(lambda operator: operator.map(maximum, *operator.all_inputs()))
converts("MINIMUM")(lambda operator: operator.map(minimum, *operator.all_inputs()))
converts("CAST")(lambda operator: operator.map(lambda x: x.to(operator.output.dtype), operator.input()))
converts("QUANTIZE")(lambda operator: operator.add(operator.node("quantize")))


@converts("GELU", FLOAT_ONLY)
def _gelu(operator: Operator) -> Tensor:
    return operator.map(functools.partial(gelu, with_tanh=operator.get("Approximate")), operator.input())


@converts("DEQUANTIZE")
def _dequantize(operator: Operator) -> Tensor:
    x = operator.input()
    if x.data is None:
        return operator.add(operator.node("dequantize"))
    return Tensor.constant(x.name, fixedpoint.real_values(x, operator.axes.get(x, 0)))


@converts("ADD MUL SUB", PLAIN_ACTIVATION)
def _arithmetic(operator: Operator) -> Tensor:
    inputs = operator.all_inputs()
    if not operator.input().quantization or operator.input().dtype in ("float32", "int32", "int64"):
        return operator.emit(operator.kind, *inputs, clamp=operator.clamp)
    node = operator.node(operator.kind, *inputs, clamp=operator.clamp)
    if operator.type == "ADD":
        return operator.add(node)
    operator.check_scales(*inputs, node.output)
    require(rules.output_shape(node) == node.output.shape, "its output does not fit its inputs")
    require(operator.type == "MUL" or rules.can_add(node), "its output scale is too small")
    return operator.give(quantized.mul(node) if operator.type == "MUL" else quantized.sub(node))


converts("DIV", _NOT_QUANTIZED, PLAIN_ACTIVATION)(lambda op: op.emit("div", *op.all_inputs(), clamp=op.clamp))


@converts("PRELU", FLOAT_OR_INT8)
def _prelu(operator: Operator) -> Tensor:
    x, slope = operator.all_inputs()
    if not operator.is_int8:
        return operator.map(lambda value, factor: where(value < 0, value * factor, value), x, slope)
    operator.check_scales(x, slope, operator.output)
    above, below = (
        Multiplier.of(x.q.scale * factor / operator.output.q.scale) for factor in (1, slope.q.scale)
    )

    def steps(index: Index) -> Expr:
        value = quantized.centred(x, index)
        product = value * quantized.centred(slope, index)
        return where(value < 0, quantized.rescaled(product, below), quantized.rescaled(value, above))

    return operator.give(
        quantized.result(operator.node("prelu"), steps, rules.broadcast(x.shape, slope.shape))
    )
