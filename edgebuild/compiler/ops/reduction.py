"""Operators that combine the elements along some axes. The result keeps those, with size 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgebuild.compiler.ir.expr import Expr, Index, call, load, reduce, where
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Trait
from edgebuild.compiler.ir.types import Shape, replaced
from edgebuild.compiler.ops.arithmetic import Add
from edgebuild.compiler.ops.base import Elementwise, FormulaOperator
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.composite import Composite
from edgebuild.compiler.ops.integers import most_steps, rescaled_within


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


class Sum(_Reduction):
    """The sum that has an integer form: the stored values are added in 32 bits, and rescaled."""

    integer_types = ("int8", "int16")

    def element(self, index: Index, x: Tensor) -> Expr:
        return reduced("sum", x, self.axes, index)

    def steps(self, node: Node, index: Index) -> Expr:
        (x,) = node.inputs
        total = reduced("sum", x, self.axes, index, lambda value: value.to("int32"))
        count, multiplier = self._count(x), self.multiplier(x, node.output)
        return rescaled_within(total - count * x.q.zero_point, multiplier, count * most_steps(x))

    def is_right_for(self, x: Tensor, y: Tensor) -> bool:
        """Says whether no sum of the integer form can overflow."""
        raised_by = max(int(self.multiplier(x, y).exponent[0]), 0)
        return self._count(x) * most_steps(x) << raised_by <= 2**31

    def reordered(self, node: Node, order: Shape) -> Operator:
        return replace(self, axes=tuple(map(order.index, self.axes)))

    def multiplier(self, x: Tensor, y: Tensor) -> Multiplier:
        return Multiplier.of(x.q.scale / y.q.scale)

    def _count(self, x: Tensor) -> int:
        return math.prod(x.shape[axis] for axis in set(self.axes))


class Mean(Sum):
    name = "mean"
    traits = Trait.RESCALES

    def element(self, index: Index, x: Tensor) -> Expr:
        return super().element(index, x) / self._count(x)

    def multiplier(self, x: Tensor, y: Tensor) -> Multiplier:
        count, whole = self._count(x), super().multiplier(x, y)
        shift = min(count.bit_length() - 1, 31 + int(whole.exponent[0]))
        return Multiplier((whole.mantissa << shift) // count, whole.exponent - shift)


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

    traits = Trait.FINDS_PLACES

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
