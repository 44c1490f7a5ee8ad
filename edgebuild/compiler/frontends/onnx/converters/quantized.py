"""Conversions to and from integers, and the operators that work on integers without scales."""

from dataclasses import replace

import numpy as np

from edgebuild.compiler.frontends.onnx.converters import layers, products
from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts, type_name
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.graph import ABSENT, Tensor
from edgebuild.compiler.ir.operator import Rounding
from edgebuild.compiler.ir.types import DTYPES, Quantization
from edgebuild.compiler.ops.movement import Reshape
from edgebuild.compiler.ops.quantization import BYTES, Centre, Dequantize, DequantizeBy, Quantize, QuantizeBy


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


def _axis(operator: Operator) -> int:
    """Returns the axis of the scales and zero points, which does not matter if there is one of each."""
    return operator.axis(1) if max(operator.input(1).size, operator.optional(2).size) > 1 else 0


def _parameters(operator: Operator) -> Quantization | None:
    """Returns them if they are constants of a kind that integer kernels take."""
    if not operator.are_constant(1, 2) or _stored_type(operator) not in BYTES or operator.get("block_size"):
        return None
    scales = operator.constant(1).astype(np.float32).reshape(-1)
    zero_points = operator.constant(2).reshape(-1) if operator.has(2) else np.zeros(1)
    if not np.all(np.isfinite(scales) & (scales > 0)):
        return None
    return Quantization(scales, np.broadcast_to(zero_points.astype(np.int64), scales.shape), _axis(operator))


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in DTYPES else Tensor.constant(tensor.name, tensor.value.astype(np.float32))


def quantize(operator: Operator, x: Tensor, dtype: str, parameters: Quantization) -> Tensor:
    return operator.add(
        Quantize(rounding=Rounding.EVEN), x, like=Tensor(operator.name, x.shape, dtype, parameters)
    )


@converts("QuantizeLinear", _WHOLE_BYTES)
def _quantize(operator: Operator) -> Tensor:
    x, dtype, parameters = operator.input(), _stored_type(operator), _parameters(operator)
    if parameters and parameters.scales.size == 1 and not x.is_constant and x.dtype == "float32":
        return quantize(operator, x, dtype, parameters)
    conversion = QuantizeBy(_axis(operator), operator.get("block_size", 0), dtype)
    return operator.add(conversion, x, _widened(operator.input(1)), _widened(operator.optional(2)))


@converts("DequantizeLinear", _WHOLE_BYTES)
def _dequantize(operator: Operator) -> Tensor:
    x, parameters = _widened(operator.input()), _parameters(operator)
    if parameters and parameters.scales.size == 1 and not x.is_constant:
        x.quantization = x.quantization or parameters
        if not x.q.equals(parameters):
            x = operator.add(Reshape(x.shape), x, like=replace(x, quantization=parameters))
        return operator.add(Dequantize(), x)
    conversion = DequantizeBy(_axis(operator), operator.get("block_size", 0))
    result = operator.add(conversion, x, _widened(operator.input(1)), _widened(operator.optional(2)))
    if not result.is_constant or not parameters:
        return result
    # Weights keep their scales, so that a layer which turns out to be integer can get its integers back.
    return replace(result, name=x.name, quantization=parameters.shifted(-128 if x.dtype == "uint8" else 0))


def _centred(operator: Operator, position: int, axis: int) -> Tensor:
    x = operator.input(position)
    zero = operator.input(position + 2) if operator.has(position + 2) else operator.made(0, x.dtype)
    if zero.rank == 1:
        zero = operator.reshape(zero, (zero.size, *[1] * len(x.shape[axis:][1:])))
    return operator.add(Centre(), x, zero)


@converts("MatMulInteger")
def _matmul_integer(operator: Operator) -> Tensor:
    return products.matmul(operator, _centred(operator, 0, -2), _centred(operator, 1, -1))


@converts("ConvInteger", layers.AUTO_PAD)
def _conv_integer(operator: Operator) -> Tensor:
    return layers.convolve(operator, _centred(operator, 0, 0), _centred(operator, 1, 0), ABSENT)
