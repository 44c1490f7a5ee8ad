"""Operators that combine the elements along some axes. The result keeps those, with size 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgebuild.compiler.ir.expr import INDEX, Expr, Index, call, load, neutral, reduce, replaced, where
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Shape
from edgebuild.compiler.ops.arithmetic import Add
from edgebuild.compiler.ops.base import Elementwise, FormulaOperator
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.composite import Composite
from edgebuild.compiler.ops.integers import rescaled


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def reduced(
    kind: str, x: Tensor, axes: Sequence[int], index: Index, term: Callable[[Expr], Expr] = lambda x: x
) -> Expr:
    """Returns the sum, prod, max or min along `axes`, at `index` along the others."""
    order = sorted(set(axes))

    def one(inner: Index) -> Expr:
        places = dict(zip(order, inner, strict=True))
        return term(load(x, [places.get(axis, at) for axis, at in enumerate(index)]))

    return reduce(kind, [x.shape[axis] for axis in order], one)


@dataclass(frozen=True, eq=False)
class _Reduction(FormulaOperator):
    axes: Shape

    def shape(self, x: Tensor) -> Shape:
        return kept_shape(x.shape, self.axes)


@dataclass(frozen=True, eq=False)
class Reduce(_Reduction):
    kind: str  # "sum", "prod", "max" or "min"
    first: Elementwise | None = None  # is applied to each element
    last: str = ""  # a function of the C library that is applied to the total

    def element(self, index: Index, x: Tensor) -> Expr:
        total = reduced(
            self.kind, x, self.axes, index, self.first.apply if self.first else lambda value: value
        )
        if not self.last:
            return total
        return call(self.last, total if total.is_float else total.to("float64")).to(total.dtype)


class Mean(_Reduction):
    name = "mean"
    traits = Trait.RESCALES

    def element(self, index: Index, x: Tensor) -> Expr:
        return reduced("sum", x, self.axes, index) / self._count(x)

    def steps(self, node: Node, index: Index) -> Expr:
        (x,) = node.inputs
        count = self._count(x)
        whole = Multiplier.of(x.q.scale / node.output.q.scale)
        shift = min(count.bit_length() - 1, 31 + int(whole.exponent[0]))
        multiplier = Multiplier((whole.mantissa << shift) // count, whole.exponent - shift)
        total = reduced("sum", x, self.axes, index, lambda value: value.to("int32"))
        return rescaled(total - count * x.q.zero_point, multiplier)

    def reordered(self, node: Node, order: Shape) -> Operator:
        return replace(self, axes=tuple(map(order.index, self.axes)))

    def _count(self, x: Tensor) -> int:
        return math.prod(x.shape[axis] for axis in set(self.axes))


@dataclass(frozen=True, eq=False)
class Norm(_Reduction):
    power: float = 2

    def element(self, index: Index, x: Tensor) -> Expr:
        if self.power == 2:
            return call("sqrt", reduced("sum", x, self.axes, index, lambda value: value * value))
        total = reduced("sum", x, self.axes, index, lambda value: call("pow", abs(value), self.power))
        return call("pow", total, 1 / self.power)


def log_sum_exp(builder: Builder, x: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    """Adds it in two parts: a shift that keeps the exponentials small, and the logarithm that is left."""
    largest = builder.add(Reduce(axes, "max"), x)
    shift = builder.map(lambda value: where(abs(value) < math.inf, value, 0), largest)

    def element(index: Index) -> Expr:
        # The terms that are exactly 1 are counted apart, so that far smaller ones are not lost beside them.
        top = load(shift, index)
        ones = reduced("sum", x, axes, index, lambda value: value.equals(top).to(x.dtype))
        rest = reduced(
            "sum", x, axes, index, lambda value: where(value.equals(top), 0, call("exp", value - top))
        )
        return call("log1p", ones - 1 + rest)

    return shift, builder.compute(shift.shape, element)


@dataclass(frozen=True, eq=False)
class LogSumExp(Composite):
    axes: Shape

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [builder.add(Add(), *log_sum_exp(builder, x, self.axes))]


@dataclass(frozen=True, eq=False)
class ArgExtreme(Composite):
    """The place of the greatest or least value. Of equal ones the first wins, or the last."""

    kind: str  # "max" or "min"
    axis: int
    dtype: str
    takes_last: bool = False

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        size = x.shape[self.axis]
        extreme = builder.add(Reduce((self.axis,), self.kind), x)

        def element(index: Index) -> Expr:
            def candidate(at: Index) -> Expr:
                value = load(x, replaced(index, self.axis, *at))
                is_found = value.equals(load(extreme, index)) | ~value.equals(value)
                return where(is_found, at[0], 0 if self.takes_last else size - 1)

            return reduce("max" if self.takes_last else "min", [size], candidate).to(self.dtype)

        return [builder.compute(extreme.shape, element)]


@dataclass(frozen=True, eq=False)
class Cumulative(FormulaOperator):
    kind: str  # "sum" or "prod"
    axis: int
    is_exclusive: bool = False
    is_reversed: bool = False

    def element(self, index: Index, x: Tensor) -> Expr:
        own, gap = index[self.axis], int(self.is_exclusive)

        def term(at: Index) -> Expr:
            counts = at[0] >= own + gap if self.is_reversed else at[0] <= own - gap
            return where(counts, load(x, replaced(index, self.axis, *at)), neutral(self.kind, x.dtype))

        return reduce(self.kind, [x.shape[self.axis]], term)


@dataclass(frozen=True, eq=False)
class TopK(Composite):
    """The best values along an axis, in order, and their places."""

    axis: int
    count: int
    takes_largest: bool = True

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        axis, size = self.axis, x.shape[self.axis]
        require(0 <= self.count <= size, f"it takes {self.count} of {size} elements")

        def rank(index: Index) -> Expr:
            def is_ahead(at: Index) -> Expr:
                own, other = load(x, index), load(x, replaced(index, axis, *at))
                is_better = other > own if self.takes_largest else other < own
                return (is_better | (other.equals(own) & (at[0] < index[axis]))).to("int32")

            return reduce("sum", [size], is_ahead)

        def place(index: Index) -> Expr:
            def candidate(at: Index) -> Expr:
                return where(load(ranks, replaced(index, axis, *at)).equals(wanted), at[0], 0)

            wanted = index[axis].to("int32")
            return reduce("max", [size], candidate).to("int64")

        ranks = builder.compute(x.shape, rank)
        places = builder.compute(replaced(x.shape, axis, self.count), place)
        values = builder.compute(
            places.shape, lambda at: load(x, replaced(at, axis, load(places, at).to(INDEX)))
        )
        return [values, places]
