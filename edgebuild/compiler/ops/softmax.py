"""Softmax and its relatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.expr import INDEX, Expr, Index, call, counter, limited, load, load_as, reduce
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Rounding, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array, TensorType
from edgebuild.compiler.ops import integers
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.composite import Composite, parts_of
from edgebuild.compiler.ops.reduction import ArgExtreme, Reduce, kept_shape, log_sum_exp, reduced

_INPUT_BITS = 5  # whole bits of the distance to a row's maximum
_POWER_BITS = 24


def _fixed(step: float) -> float:
    return float(min(step * 2 ** (31 - _INPUT_BITS), 2**31 - 1))


def _powers(step: float) -> Tensor:
    """Returns exp(-d * step) in fixed point, for each d that a byte holds."""
    return Tensor.constant("", np.round(np.exp(-step * np.arange(256)) * 2**_POWER_BITS).astype(np.int32))


def distances_that_count(step: float) -> Array:
    """Returns -d * step in fixed point, for each distance d below a row's maximum that is in its reach."""
    multiplier = Multiplier.of(_fixed(step))
    reach = (2**_INPUT_BITS - 1) << (31 - _INPUT_BITS) >> int(multiplier.exponent[0])
    return multiplier.apply(-np.arange(min(reach, 255) + 1))


def exponentials_of(step: float) -> Array:
    """Returns exp(-d * step) with 31 fraction bits for each such distance, as long as that is not 0."""
    return np.trim_zeros(fixedpoint.exponential(distances_that_count(step), _INPUT_BITS), "b")


@dataclass(frozen=True, eq=False)
class Softmax(Operator):
    """The rounding MICRO needs the last axis and TFLite's output scale; NEAREST takes any."""

    name = "softmax"
    traits = Trait.RESCALES

    axis: int
    beta: float = 1.0

    def infer(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        return [TensorType(inputs[0].shape, inputs[0].dtype)]

    def check(self, node: Node) -> None:
        if self.rounding:
            integers.check_activations([*node.inputs, node.output], ("int8", "int16"))
        if self.rounding is Rounding.MICRO:
            objection = self._objection_of_micro(node)
            require(not objection, objection)

    def integer_form(self, node: Node) -> Operator:
        return replace(self, rounding=Rounding.NEAREST if self._objection_of_micro(node) else Rounding.MICRO)

    def formula(self, node: Node) -> Formula | None:
        if self.rounding:
            return None
        (x,) = node.inputs
        shape = (math.prod(x.shape[: self.axis]), x.shape[self.axis], math.prod(x.shape[self.axis + 1 :]))
        outer, own, inner = map(counter, shape)

        def value(at: Expr) -> Expr:
            return load_as(x, shape, (outer, at, inner))

        def exponential(at: Expr) -> Expr:
            return call("exp", (value(at) - largest) * self.beta)

        largest = reduce("max", shape[1:2], lambda at: value(*at))
        total = reduce("sum", shape[1:2], lambda at: exponential(*at))
        return Formula((outer, own, inner), limited(exponential(own) / total, *self.clamp), order=(0, 2, 1))

    def decompose(self, node: Node) -> list[Node] | None:
        if self.rounding is not Rounding.NEAREST:
            return None
        return parts_of(node, lambda builder: [self._to_any_scale(builder, node)])

    def evaluate(self, node: Node, values: Sequence[Array]) -> list[Array]:
        (x,) = values
        if self.rounding is Rounding.NEAREST:
            return super().evaluate(node, values)
        if self.rounding:
            return [self._as_micro(node, x)]
        with np.errstate(all="ignore"):
            powers = np.exp((x - x.max(self.axis, keepdims=True)) * self.beta)
            return [np.clip(powers / powers.sum(self.axis, keepdims=True), *self.clamp).astype(x.dtype)]

    def exponentials(self, node: Node) -> Array:
        """Returns the table that the rounding MICRO reads."""
        return exponentials_of(self.beta * node.inputs[0].q.scale)

    def _objection_of_micro(self, node: Node) -> str:
        y = node.output
        if (node.inputs[0].dtype, y.dtype) != ("int8", "int8"):
            return "it is not int8"
        if self.axis != y.rank - 1:
            return "it is not along the last axis"
        if (y.q.scale, y.q.zero_point) != (1 / 256, -128):
            return "its output must have scale 1/256, zero point -128"
        return "" if _fixed(self.beta * node.inputs[0].q.scale) > 1 else "its input scale is too small"

    def _as_micro(self, node: Node, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1]).astype(np.int64)
        results = []
        for row in np.pad(self.exponentials(node), (0, 256))[rows.max(1, keepdims=True) - rows]:
            total = fixedpoint.shift_rounding(row, fixedpoint.SOFTMAX_SUM_BITS).sum()
            scale, shift = fixedpoint.reciprocal(int(total))
            results.append(fixedpoint.shift_rounding(fixedpoint.high_product(row, scale), shift + 23) - 128)
        return np.clip(results, *integers.output_range(node)).astype(np.int8).reshape(x.shape)

    def _to_any_scale(self, builder: Builder, node: Node) -> Tensor:
        (x,), axes = node.inputs, (self.axis,)
        lower, upper = (_powers(self.beta * x.q.scale * steps) for steps in (1, 256))
        largest = builder.add(Reduce(axes, "max"), x)

        def exponential(value: Expr, index: Index) -> Expr:
            distance = load(largest, index).to(INDEX) - value.to(INDEX)
            if x.dtype == "int8":
                return load(lower, [distance]).to("int64")
            factors = load(lower, [distance % 256]), load(upper, [distance / 256])
            return (factors[0].to("int64") * factors[1].to("int64")) >> _POWER_BITS

        def total(index: Index) -> Expr:
            return reduced("sum", x, axes, index, lambda value: exponential(value, index))

        def steps(index: Index) -> Expr:
            factor = min(1 / node.output.q.scale, 2**17)
            return integers.share(exponential(load(x, index), index), factor, load(totals, index))

        totals = builder.compute(kept_shape(x.shape, axes), total)
        return builder.add_formula(integers.stored(node, steps))


@dataclass(frozen=True, eq=False)
class LogSoftmax(Composite):
    axis: int

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        shift, rest = log_sum_exp(builder, x, (self.axis,))
        return [builder.map(lambda value, first, second: value - first - second, x, shift, rest)]


@dataclass(frozen=True, eq=False)
class Hardmax(Composite):
    axis: int

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        first = builder.add(ArgExtreme("max", self.axis, "int32"), x)

        def element(index: Index) -> Expr:
            return load(first, index).equals(index[self.axis].to("int32")).to(x.dtype)

        return [builder.compute(x.shape, element)]
