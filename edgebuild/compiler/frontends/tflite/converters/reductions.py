"""Reductions, softmax and normalisations."""

import math
from dataclasses import replace

from edgebuild.compiler.frontends.tflite.converters.elementwise import REAL
from edgebuild.compiler.frontends.tflite.converters.operator import (
    FLOAT_ONLY,
    Operator,
    converts,
    converts_stored,
)
from edgebuild.compiler.frontends.tflite.converters.quantized import add_in_float, is_plain
from edgebuild.compiler.ir import operator as ir
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ir.types import Shape
from edgebuild.compiler.ops.integer_softmax import LogSoftmaxOfBytes, ShortSoftmax, WideningSoftmax
from edgebuild.compiler.ops.normalization import LocalResponseNorm, LpNormalize, NormalizeBytes
from edgebuild.compiler.ops.reduction import ArgExtreme, Mean, Reduce, Sum
from edgebuild.compiler.ops.segments import ReduceSegments
from edgebuild.compiler.ops.softmax import LogSoftmax, Softmax

_IntegerForm = LogSoftmaxOfBytes | Mean | NormalizeBytes | ShortSoftmax | Sum | WideningSoftmax


def _add_either(operator: Operator, function: ir.Operator, in_micro: _IntegerForm | None) -> Tensor:
    """Adds a function of the first input; for a quantised one, TFLite Micro's form where that is right."""
    x = operator.input()
    if is_plain(operator, x):
        return operator.add(function, x)
    if in_micro and in_micro.is_right_for(x, operator.output):
        return operator.add_layer(in_micro, x)
    operator.is_unlike_micro = in_micro is not None
    return add_in_float(operator, function, x)


@converts("SOFTMAX", REAL)
def _softmax(operator: Operator) -> Tensor:
    x, beta = operator.input(), operator.get("Beta")
    function = Softmax(axis_of(-1, x.rank), beta)
    if x.dtype == operator.output.dtype == "int8":
        return operator.add_layer(function, x)
    in_micro = WideningSoftmax(beta) if operator.is_int8 else ShortSoftmax(beta)
    if operator.output.dtype == "int16" and not is_plain(operator, x) and beta > 0:
        operator.is_unlike_micro = not in_micro.is_right_for(x, operator.output)
        if operator.is_unlike_micro:
            return operator.add(replace(function, rounding=ir.Rounding.NEAREST), x, like=operator.output)
    return _add_either(operator, function, in_micro if operator.output.dtype == "int16" else None)


@converts("LOG_SOFTMAX", REAL)
def _log_softmax(operator: Operator) -> Tensor:
    function = LogSoftmax(axis_of(-1, operator.input().rank))
    return _add_either(operator, function, LogSoftmaxOfBytes() if operator.is_int8 else None)


def _axes(operator: Operator) -> Shape:
    rank = operator.input().rank
    return tuple(sorted({axis_of(axis, rank) for axis in operator.constant(1).flat})) if rank else ()


converts("MEAN", constants=(1,))(lambda op: _add_either(op, Mean(_axes(op)), Mean(_axes(op))))
converts("SUM", constants=(1,))(lambda op: _add_either(op, Reduce(_axes(op), "sum"), Sum(_axes(op))))
converts("REDUCE_PROD", constants=(1,))(lambda op: _add_either(op, Reduce(_axes(op), "prod"), None))


@converts_stored("REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", constants=(1,))
def _extreme(operator: Operator) -> Tensor:
    kind = "max" if operator.type in ("REDUCE_MAX", "REDUCE_ANY") else "min"
    return operator.add(Reduce(_axes(operator), kind), operator.input())


@converts("ARG_MAX ARG_MIN", constants=(1,))
def _arg_extreme(operator: Operator) -> Tensor:
    (axis,) = _axes(operator)
    return operator.add(
        ArgExtreme(operator.kind.removeprefix("arg_"), axis, operator.output.dtype), operator.input()
    )


@converts("L2_NORMALIZATION", REAL)
def _normalization(operator: Operator) -> Tensor:
    function = LpNormalize(axis_of(-1, operator.input().rank), least=1e-6)
    return _add_either(operator, function, NormalizeBytes() if operator.is_int8 else None)


@converts("LOCAL_RESPONSE_NORMALIZATION", FLOAT_ONLY)
def _local_response(operator: Operator) -> Tensor:
    x = operator.input()
    depth = x.shape[axis_of(-1, x.rank)]
    require(operator.get("Radius") >= 0, "its radius is negative")
    size = 2 * min(operator.get("Radius"), depth - 1) + 1
    layer = LocalResponseNorm(size, operator.get("Alpha") * size, operator.get("Beta"), operator.get("Bias"))
    rows = operator.reshape(x, (math.prod(x.shape[:-1]), depth))
    return operator.reshape(operator.add(layer, rows), x.shape)


@converts("SEGMENT_SUM", constants=(1,))
def _sorted_segments(operator: Operator) -> Tensor:
    count = int(operator.constant(1).max(initial=-1)) + 1
    return operator.add(ReduceSegments("sum", count), *operator.all_inputs())


@converts(
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM", constants=(2,)
)
def _segments(operator: Operator) -> Tensor:
    kind, count = operator.kind.removeprefix("unsorted_segment_"), int(operator.constant(2).item())
    return operator.add(ReduceSegments(kind, count), operator.input(0), operator.input(1))
