"""Conversions to and from integers, and the operators that work on integers without scales."""

from dataclasses import replace

import numpy as np

from edgebuild.compiler.frontends.onnx.converters import layers, products
from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts, type_name
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.graph import ABSENT, Tensor
from edgebuild.compiler.ir.operator import Rounding
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import DTYPES, Array, Quantization, replaced
from edgebuild.compiler.ops.base import FormulaOperator
from edgebuild.compiler.ops.dynamic import OnStoredWeights
from edgebuild.compiler.ops.matmul import MatMul
from edgebuild.compiler.ops.movement import Reshape
from edgebuild.compiler.ops.quantization import BYTES, Centre, Dequantize, DequantizeBy, Quantize, QuantizeBy

_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}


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
    dtype = _stored_type(operator)
    if not operator.are_constant(1, 2) or dtype not in (*BYTES, "int16") or operator.get("block_size"):
        return None
    scales = operator.constant(1).astype(np.float32).reshape(-1)
    zero_points = operator.constant(2).reshape(-1) if operator.has(2) else np.zeros(1)
    if not np.all(np.isfinite(scales) & (scales > 0)) or (dtype == "int16" and zero_points.any()):
        return None
    zero_points = np.broadcast_to(zero_points.astype(np.int64), scales.shape)
    return Quantization(scales, zero_points, _axis(operator), bits=DTYPES[dtype].bits)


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
        return _with_narrow_scales(operator, result)
    # Weights keep their scales, so that a layer which turns out to be integer can get its integers back.
    return replace(result, name=x.name, quantization=parameters.shifted(-128 if x.dtype == "uint8" else 0))


def _with_narrow_scales(operator: Operator, real: Tensor) -> Tensor:
    """Notes the scales on weights that are stored in blocks or in fewer than 8 bits."""
    stored, block = operator.input(), operator.get("block_size", 0)
    if not real.is_constant or stored.dtype not in _BITS or not (block or stored.dtype not in BYTES):
        return real
    scales = operator.constant(1) if block else operator.constant(1).reshape(-1)
    zero_points = operator.constant(2).reshape(scales.shape) if operator.has(2) else np.zeros(())
    axis = operator.axis(1) if block else _axis(operator)
    weights = stored_weights(stored.name, stored.value, scales, zero_points, axis, block, _BITS[stored.dtype])
    return replace(real, name=stored.name, quantization=weights.quantization)


def stored_weights(
    name: str, values: Array, scales: Array, zero_points: Array, axis: int = 0, block: int = 0, bits: int = 8
) -> Tensor:
    """Returns weights that stay integers in the program, or floats if their zero points are not whole."""
    fitting = replaced(values.shape, axis, -(-values.shape[axis] // block)) if block else scales.shape
    require(scales.shape == fitting, "its scales do not fit its weights")
    zero_points = np.broadcast_to(zero_points.astype(np.float32), scales.shape)
    parameters = Quantization(scales.astype(np.float32), zero_points, axis, block, bits)
    if (zero_points % 1).any():
        return Tensor.constant(name, parameters.real_values(values))
    shift = 2 ** (bits - 1) if values.dtype.name.startswith("uint") else 0
    signed = (values.astype(np.float32) - shift).astype(np.int8)
    return Tensor.constant(name, signed, parameters.shifted(-shift))


def _zero_points(operator: Operator, x: Tensor, given: Tensor, axis: int) -> Tensor:
    """Returns zero points in a shape that broadcasts to x. Several in a vector lie along `axis`."""
    if not given.is_given:
        return operator.made(0, x.dtype)
    if given.size == 1:
        return operator.reshape(given, ())
    return operator.reshape(given, (given.size, *[1] * len(x.shape[axis:][1:]))) if given.rank == 1 else given


def _on_centred(
    operator: Operator, layer: FormulaOperator, weights: Tensor, zero_points: Tensor
) -> tuple[FormulaOperator, Tensor]:
    """Returns a layer on int32 and its second input. Constant weights are left as bytes."""
    if weights.is_constant and zero_points.is_constant and weights.rank > 1:
        return OnStoredWeights(layer, zero_points.value), weights
    return layer, operator.add(Centre(), weights, zero_points)


def integer_product(operator: Operator, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """Adds the int32 product of two matrices, less their zero points, which may be absent."""
    rows = operator.add(Centre(), a, _zero_points(operator, a, a_zero, -2))
    product, columns = _on_centred(operator, MatMul(), b, _zero_points(operator, b, b_zero, -1))
    return products.matmul(operator, rows, columns, product)


converts("MatMulInteger")(lambda operator: integer_product(operator, *map(operator.optional, range(4))))


@converts("ConvInteger", layers.AUTO_PAD)
def _conv_integer(operator: Operator) -> Tensor:
    x, weights, x_zero, zero_points = map(operator.optional, range(4))
    centred = operator.add(Centre(), x, _zero_points(operator, x, x_zero, 0))
    zero_points = _zero_points(operator, weights, zero_points, 0)
    layer, weights = _on_centred(operator, layers.general_conv(operator), weights, zero_points)
    return operator.add(layer, centred, weights, ABSENT)
