"""Finds which part of a tensor a part of a formula's result reads, by arithmetic on intervals."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping

from edgebuild.compiler.ir.expr import INDEX, Expr, load_index
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Tensor

Box = tuple[range, ...]  # for each axis
_Interval = tuple[int, int]  # with both ends

_ANY = (-(2**31), 2**31 - 1)
# Each takes its extremes where its arguments take theirs.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def whole(tensor: Tensor) -> Box:
    return tuple(map(range, tensor.shape))


def read_by(formula: Formula, part: Box, tensor: Tensor) -> Box:
    """Returns a box around the elements of `tensor` that the formula reads for `part` of its result."""
    spans = {place: (span[0], span[-1]) for place, span in zip(formula.index, part, strict=True)}
    indices = [load_index(load) for load in formula.loads if load.value is tensor]
    if not indices:  # a single number, which stands in the formula itself
        return whole(tensor)
    interval_of = _intervals(spans)
    box = []
    for axis, size in enumerate(tensor.shape):
        lows, highs = zip(*(interval_of(index[axis]) for index in indices), strict=True)
        box.append(range(max(min(lows), 0), min(max(highs) + 1, size)))
    return tuple(box)


def _intervals(spans: Mapping[Expr, _Interval]) -> Callable[[Expr], _Interval]:
    @functools.cache
    def interval_of(place: Expr) -> _Interval:
        if place.dtype != INDEX:
            is_table = place.op == "load" and place.value.is_constant and not place.is_float
            return _table_interval(place, interval_of) if is_table else _ANY
        if place.op == "constant":
            return place.value, place.value
        if place.op == "counter":
            return spans.get(place, (0, place.value - 1))
        return _combined(place.op, [interval_of(argument) for argument in place.args])

    return interval_of


def _table_interval(load: Expr, interval_of: Callable[[Expr], _Interval]) -> _Interval:
    intervals = map(interval_of, load_index(load))
    entries = load.value.value[tuple(slice(max(low, 0), high + 1) for low, high in intervals)]
    return (int(entries.min()), int(entries.max())) if entries.size else _ANY


def _combined(op: str, arguments: list[_Interval]) -> _Interval:
    if op in ("cast", "nearest"):
        return arguments[0]
    if op == "where":
        return min(arguments[1][0], arguments[2][0]), max(arguments[1][1], arguments[2][1])
    if op in _MONOTONIC:
        corners = list(itertools.starmap(_MONOTONIC[op], itertools.product(*arguments)))
        return min(corners), max(corners)
    if op not in ("div", "rem") or not 0 < arguments[1][0] == arguments[1][1]:
        return _ANY
    (low, high), (divisor, _) = arguments
    if op == "div":
        return math.trunc(low / divisor), math.trunc(high / divisor)
    if low >= 0 and low // divisor == high // divisor:
        return low % divisor, high % divisor
    return 0 if low >= 0 else 1 - divisor, divisor - 1
