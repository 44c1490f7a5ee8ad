"""Conversions to and from integers, and the operators that work on integers without scales."""

from dataclasses import replace

import numpy as np

from edgebuild.compiler.frontends.onnx.converters import layers
from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts, type_name
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.expr import Expr, Index, call, load, replaced
from edgebuild.compiler.ir.graph import Node, Quantization, Tensor
from edgebuild.compiler.ir.rules import DTYPES, require


def _stored_type(operator: Operator) -> str:
    if operator.proto.op_type == "DequantizeLinear":
        return operator.input().dtype
    return operator.input(2).dtype if operator.has(2) else type_name(operator.get("output_dtype") or 2)


_WHOLE_BYTES = Rule(
    "its integers must have 8 bits or more, unless they are weights",
    "quantise to int8",
    lambda op: (
        _stored_type(op) in DTYPES or (op.proto.op_type == "DequantizeLinear" and op.are_constant(0, 1, 2))
    ),
)


def _parameters(operator: Operator) -> Quantization | None:
    """If they are constants of a kind that integer kernels take."""
    if (
        not operator.are_constant(1, 2)
        or _stored_type(operator) not in ("int8", "uint8")
        or operator.get("block_size")
    ):
        return None
    scales = operator.constant(1).astype(np.float32).reshape(-1)
    zero_points = operator.constant(2).reshape(-1) if operator.has(2) else np.zeros(1)
    is_usable = np.all(np.isfinite(scales) & (scales > 0))
    return (
        Quantization(scales, np.broadcast_to(zero_points.astype(np.int64), scales.shape))
        if is_usable
        else None
    )


def _parameter(operator: Operator, position: int, index: Index) -> Expr:
    given, x = _widened(operator.input(position)), operator.input()
    if given.size == 1:
        return load(given, [0] * len(given.shape))
    axis, block = operator.axis(1), operator.get("block_size", 0)
    fitting = (
        (*x.shape[:axis], -(-x.shape[axis] // block), *x.shape[axis + 1 :]) if block else (x.shape[axis],)
    )
    require(given.shape == fitting, "its scales do not fit its input")
    return load(given, replaced(index, axis, index[axis] / block) if block else [index[axis]])


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in DTYPES else Tensor.constant(tensor.name, tensor.value.astype(np.float32))


def quantize(operator: Operator, x: Tensor, dtype: str, parameters: Quantization) -> Tensor:
    result = Tensor(operator.name, x.shape, dtype, parameters)
    return operator.add(Node("quantize", operator.name, [x], result, {"to_even": True}))


def dequantize(operator: Operator, x: Tensor) -> Tensor:
    return operator.add(Node("dequantize", operator.name, [x], Tensor(operator.name, x.shape)))


@converts("QuantizeLinear", _WHOLE_BYTES)
def _quantize(operator: Operator) -> Tensor:
    x, dtype, parameters = operator.input(), _stored_type(operator), _parameters(operator)
    if parameters and parameters.scales.size == 1 and x.data is None and x.dtype == "float32":
        return quantize(operator, x, dtype, parameters)

    def element(index: Index) -> Expr:
        steps = call("rint", load(x, index).to("float32") / _parameter(operator, 1, index).to("float32"))
        return (steps + (_parameter(operator, 2, index).to("float32") if operator.has(2) else 0)).to(dtype)

    return operator.compute(x.shape, element)


@converts("DequantizeLinear", _WHOLE_BYTES)
def _dequantize(operator: Operator) -> Tensor:
    x, parameters = _widened(operator.input()), _parameters(operator)
    if parameters and parameters.scales.size == 1 and x.data is None:
        x.quantization = x.quantization or parameters
        if not x.q.equals(parameters):
            view = Tensor(x.name, x.shape, x.dtype, parameters)
            x = operator.add(Node("reshape", operator.name, [x], view))
        return dequantize(operator, x)

    def element(index: Index) -> Expr:
        wide = x.dtype if x.dtype == "float32" else "int32"
        steps = load(x, index).to(wide) - (_parameter(operator, 2, index).to(wide) if operator.has(2) else 0)
        return steps.to("float32") * _parameter(operator, 1, index)

    result = operator.compute(x.shape, element)
    if result.data is None or not parameters:
        return result
    # Weights keep their scales, so that a layer which turns out to be integer can get its integers back.
    return replace(result, name=x.name, quantization=parameters.shifted(-128 if x.dtype == "uint8" else 0))


def _centred(operator: Operator, position: int, axis: int) -> Tensor:
    x = operator.input(position)
    zero = operator.input(position + 2) if operator.has(position + 2) else operator.made(0, x.dtype)
    if len(zero.shape) == 1:
        zero = operator.reshape(zero, (zero.size, *[1] * len(x.shape[axis:][1:])))
    return operator.map(lambda value, middle: value.to("int32") - middle.to("int32"), x, zero)


@converts("MatMulInteger")
def _matmul_integer(operator: Operator) -> Tensor:
    return layers.matmul(operator, _centred(operator, 0, -2), _centred(operator, 1, -1))


@converts("ConvInteger", layers.AUTO_PAD)
def _conv_integer(operator: Operator) -> Tensor:
    return layers.convolve(operator, _centred(operator, 0, 0), _centred(operator, 1, 0), None)
