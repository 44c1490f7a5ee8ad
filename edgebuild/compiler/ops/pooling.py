"""Pools of any rank."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.ir.expr import (
    Expr,
    Index,
    all_of,
    call,
    load,
    look_up,
    neutral,
    offset,
    reduce,
    unravel,
    where,
)
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Rounding, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.compiler.ops.integers import share
from edgebuild.compiler.ops.sliding import Sliding, Windowed


class Pool(Windowed):
    """With the rounding MICRO it works on the stored integers, whatever the output's scale."""

    integer_types = ("int8", "int16")

    @property
    def is_plain(self) -> bool:
        """Says whether TFLite Micro has such a pool."""
        return self.window.dilations == (1, 1)

    def shape(self, x: Tensor) -> Shape:
        return self.windowed_shape(x)


class MaxPool(Pool):
    name = "max_pool"
    traits = Trait.CLAMPS_INTEGERS

    def element(self, index: Index, x: Tensor) -> Expr:
        return Sliding(self, x, index).reduce("max", neutral("max", x.dtype))

    def steps(self, node: Node, index: Index) -> Expr:
        return self.element(index, *node.inputs).to("int32") - node.output.q.zero_point

    def on_stored_values(self) -> Operator | None:
        return replace(self, rounding=Rounding.MICRO) if self.is_plain else None


@dataclass(frozen=True, eq=False)
class AvgPool(Pool):
    name = "avg_pool"
    traits = Trait.RESCALES | Trait.CLAMPS_INTEGERS

    counted_pads: Shape = ()  # the padding that counts towards an average: all before, then all after
    halves_go_up: bool = False  # as they do for uint8, and not away from zero

    @property
    def is_plain(self) -> bool:
        return super().is_plain and not any(self.counted_pads)

    def element(self, index: Index, x: Tensor) -> Expr:
        view = Sliding(self, x, index)
        return view.reduce("sum", 0) / self.count(view, x.dtype)

    def steps(self, node: Node, index: Index) -> Expr:
        x, y = node.inputs[0], node.output
        view = Sliding(self, x, index)
        count = self.count(view, self.sum_type(x))
        if self.rounding is Rounding.MICRO:
            total = view.reduce("sum", 0, lambda value: value.to(count.dtype))
            if self.halves_go_up:
                lowest = x.element_type.lowest
                return (total - count * lowest + count / 2) / count + (lowest - y.q.zero_point)
            return where(total > 0, total + count / 2, total - count / 2) / count - y.q.zero_point
        total = view.reduce("sum", x.q.zero_point, lambda value: value.to(count.dtype) - x.q.zero_point)
        return share(total, x.q.scale / y.q.scale, count)

    def sum_type(self, x: Tensor) -> str:
        """Returns the type that holds the sum of a window of integers."""
        return "int64" if x.dtype == "int16" and math.prod(self.window.kernel) >= 2**15 else "int32"

    def integer_form(self, node: Node) -> Operator:
        require(self.window.rank == 2, "it has no integer form")
        x, y = node.inputs[0], node.output
        is_like_micro = self.is_plain and x.dtype == y.dtype and x.q.equals(y.q)
        return replace(self, rounding=Rounding.MICRO if is_like_micro else Rounding.NEAREST)

    def count(self, view: Sliding, dtype: str) -> Expr:
        """Returns how many taps the average divides by."""
        tables = [self._counts_along(axis, view.size) for axis in range(self.window.rank)]
        if all(len(table) == 1 for table in tables):
            return look_up([math.prod(int(table[0]) for table in tables)], [0], dtype)
        factors = [look_up(table, [at], dtype) for table, at in zip(tables, view.corner, strict=True)]
        return math.prod(factors[1:], start=factors[0])

    def _counts_along(self, axis: int, size: Shape) -> Array:
        """Returns the taps that count for each output along an axis, or one number if all are equal."""
        window = self.window
        if not window.is_padded:
            return np.array([window.kernel[axis]])
        before, after = self.counted_pads[axis :: window.rank] or (0, 0)
        starts = np.arange(window.output_size(size)[axis]) * window.strides[axis] - window.before[axis]
        first = np.maximum(-((starts + before) // window.dilations[axis]), 0)
        last = np.minimum(
            (size[axis] + after - 1 - starts) // window.dilations[axis], window.kernel[axis] - 1
        )
        counts = np.maximum(last - first + 1, 0)
        return counts[:1] if (counts == counts[0]).all() else counts


@dataclass(frozen=True, eq=False)
class LpPool(Pool):
    power: float = 2

    def element(self, index: Index, x: Tensor) -> Expr:
        total = Sliding(self, x, index).reduce("sum", 0, lambda value: call("pow", abs(value), self.power))
        return call("pow", total, 1 / self.power)


class RootMeanSquarePool(Pool):
    def element(self, index: Index, x: Tensor) -> Expr:
        view = Sliding(self, x, index)
        count = AvgPool(self.window, self.channels_first).count(view, x.dtype)
        return call("sqrt", view.reduce("sum", 0, lambda value: value * value) / count)


@dataclass(frozen=True, eq=False)
class MaxPoolPlaces(Windowed):
    """The offset in x of the first element that a MaxPool's result, the second input, is equal to."""

    is_column_major: bool = False

    def shape(self, x: Tensor, largest: Tensor) -> Shape:
        return largest.shape

    def element(self, index: Index, x: Tensor, largest: Tensor) -> Expr:
        view, kernel = Sliding(self, x, index), self.window.kernel

        def candidate(tap: Index) -> Expr:
            places = zip(view.places(tap), view.size, strict=True)
            is_inside = all_of((at >= 0) & (at < size) for at, size in places)
            is_largest = view.read(tap, view.channel, 0).equals(load(largest, index))
            return where(is_inside & is_largest, offset(tap, kernel), math.prod(kernel) - 1)

        places = view.places(unravel(reduce("min", kernel, candidate), kernel))
        order = -1 if self.is_column_major else 1
        return offset((*index[:2], *places[::order]), (*x.shape[:2], *view.size[::order])).to("int64")
