"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts
from edgebuild.compiler.ir.expr import Expr, Index, call, load, neutral, reduce, replaced, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.definitions import kept_shape, reduced


def _in_floats(function: str) -> Callable[[Expr], Expr]:
    return lambda x: call(function, x if x.is_float else x.to("float64")).to(x.dtype)


def _same(x: Expr) -> Expr:
    return x


# The kind, what is done to each element first, and what to the total.
_REDUCTIONS: dict[str, tuple[str, Callable[[Expr], Expr], Callable[[Expr], Expr]]] = {
    "ReduceL1": ("sum", abs, _same),
    "ReduceL2": ("sum", lambda x: x * x, _in_floats("sqrt")),
    "ReduceLogSum": ("sum", _same, _in_floats("log")),
    "ReduceMax": ("max", _same, _same),
    "ReduceMin": ("min", _same, _same),
    "ReduceProd": ("prod", _same, _same),
    "ReduceSum": ("sum", _same, _same),
    "ReduceSumSquare": ("sum", lambda x: x * x, _same),
}


def _kept_or_not(operator: Operator, result: Tensor, axes: Sequence[int]) -> Tensor:
    if operator.get("keepdims", 1):
        return result
    return operator.reshape(result, [size for axis, size in enumerate(result.shape) if axis not in axes])


def _log_sum_exp(operator: Operator, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """In two parts: a shift that keeps the exponentials small, and the logarithm that is left."""
    largest = patterns.reduction(operator, "max", x, axes)
    shift = operator.map(lambda value: where(abs(value) < math.inf, value, 0), largest)

    def element(index: Index) -> Expr:
        # The terms that are exactly 1 are counted apart, so that far smaller ones are not lost beside them.
        top = load(shift, index)
        ones = reduced("sum", x, axes, index, lambda value: value.equals(top).to(x.dtype))
        rest = reduced(
            "sum", x, axes, index, lambda value: where(value.equals(top), 0, call("exp", value - top))
        )
        return call("log1p", ones - 1 + rest)

    return shift, operator.compute(shift.shape, element)


@converts(" ".join((*_REDUCTIONS, "ReduceMean", "ReduceLogSumExp")), constants=(1,))
def _reduce(operator: Operator) -> Tensor:
    x, given, name = operator.input(), operator.setting("axes", 1), operator.proto.op_type
    every = () if operator.get("noop_with_empty_axes", 0) else range(len(x.shape))
    axes = tuple(
        sorted(
            {axis_of(axis, len(x.shape)) for axis in ([given] if isinstance(given, int) else given or every)}
        )
    )
    if name == "ReduceMean":
        result = operator.emit("mean", x, axes=axes) if axes else x
    elif name == "ReduceLogSumExp":
        result = operator.emit("add", *_log_sum_exp(operator, x, axes))
    else:
        kind, first, last = _REDUCTIONS[name]
        result = operator.compute(
            kept_shape(x.shape, axes), lambda at: last(reduced(kind, x, axes, at, first))
        )
    return _kept_or_not(operator, result, axes)


@converts("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(operator: Operator) -> Tensor:
    x, axes, name = operator.input(), tuple(range(2, len(operator.input().shape))), operator.proto.op_type
    if name == "GlobalLpPool":
        return _norm(operator, axes)
    return (
        patterns.reduction(operator, "max", x, axes) if "Max" in name else operator.emit("mean", x, axes=axes)
    )


def _norm(operator: Operator, axes: Sequence[int]) -> Tensor:
    x, power = operator.input(), operator.get("p", 2)

    def element(index: Index) -> Expr:
        if power == 2:
            return call("sqrt", reduced("sum", x, axes, index, lambda value: value * value))
        return call(
            "pow", reduced("sum", x, axes, index, lambda value: call("pow", abs(value), power)), 1 / power
        )

    return operator.compute(kept_shape(x.shape, axes), element)


@converts("LpNormalization")
def _lp_normalization(operator: Operator) -> Tensor:
    norm = _norm(operator, [operator.axis(-1)])
    return operator.map(lambda x, length: where(length.equals(0), 0, x / length), operator.input(), norm)


@converts("ArgMax ArgMin")
def _arg_extreme(operator: Operator) -> Tensor:
    axis, kind, last = (
        operator.axis(0),
        operator.proto.op_type[3:].lower(),
        operator.get("select_last_index", 0),
    )
    return _kept_or_not(
        operator, patterns.arg_extreme(operator, kind, operator.input(), axis, "int64", last), [axis]
    )


@converts("Softmax LogSoftmax Hardmax")
def _softmax(operator: Operator) -> Tensor:
    given, axis, name = (
        operator.input(),
        operator.axis(-1 if operator.opset >= 13 else 1),
        operator.proto.op_type,
    )
    x = given
    if operator.opset < 13 and axis < len(x.shape) - 1:  # then all dimensions from the axis on form one row
        x, axis = operator.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))), 1
    if name == "Softmax" and x.dtype == "float32" and x.data is None:
        result = operator.emit("softmax", x, axis=axis, beta=1.0)
    elif name == "Hardmax":
        first = patterns.arg_extreme(operator, "max", x, axis, "int32")
        result = operator.compute(
            x.shape, lambda at: load(first, at).equals(at[axis].to("int32")).to(x.dtype)
        )
    else:
        finish = _in_floats("exp") if name == "Softmax" else _same
        result = operator.map(
            lambda v, shift, rest: finish(v - shift - rest), x, *_log_sum_exp(operator, x, [axis])
        )
    return result if x is given else operator.reshape(result, given.shape)


@converts("CumSum CumProd", constants=(1,))
def _cumulative(operator: Operator) -> Tensor:
    x, kind = operator.input(), operator.proto.op_type[3:].lower()
    axis, gap = axis_of(operator.constant(1).item(), len(x.shape)), operator.get("exclusive", 0)

    def element(index: Index) -> Expr:
        def term(at: Index) -> Expr:
            counts = at[0] >= index[axis] + gap if operator.get("reverse", 0) else at[0] <= index[axis] - gap
            return where(counts, load(x, replaced(index, axis, *at)), neutral(kind, x.dtype))

        return reduce(kind, [x.shape[axis]], term)

    return operator.compute(x.shape, element)


@converts("TopK", constants=(1,))
def _top(operator: Operator) -> Results:
    x, axis = operator.input(), operator.axis(-1)
    size, count = x.shape[axis], operator.constant(1).item() if operator.has(1) else operator.get("k")
    require(count <= size, f"it takes {count} of {size} elements")

    def rank(index: Index) -> Expr:
        def is_ahead(at: Index) -> Expr:
            own, other = load(x, index), load(x, replaced(index, axis, *at))
            is_better = other > own if operator.get("largest", 1) else other < own
            return (is_better | (other.equals(own) & (at[0] < index[axis]))).to("int32")

        return reduce("sum", [size], is_ahead)

    def place(index: Index) -> Expr:
        wanted = index[axis].to("int32")
        found = reduce(
            "max", [size], lambda at: where(load(ranks, replaced(index, axis, *at)).equals(wanted), at[0], 0)
        )
        return found.to("int64")

    ranks, shape = operator.compute(x.shape, rank), (*x.shape[:axis], count, *x.shape[axis + 1 :])
    places = operator.compute(shape, place)
    return [
        operator.compute(shape, lambda at: load(x, replaced(at, axis, load(places, at).to("index")))),
        places,
    ]
