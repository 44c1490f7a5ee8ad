"""Normalisations. Those with parameters for each channel have their channels first."""

import math
from dataclasses import dataclass

from edgebuild.compiler.ir.expr import Expr, Index, call, load, maximum, reduce, where
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Rounding, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import replaced
from edgebuild.compiler.ops.arithmetic import Add, Cast, Mul, Square, Sub
from edgebuild.compiler.ops.base import Compute, FormulaOperator
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.composite import Composite
from edgebuild.compiler.ops.fixed_functions import inverse_root, lowered, product
from edgebuild.compiler.ops.integer_layer_norm import IntegerLayerNorm
from edgebuild.compiler.ops.integers import centred, most_steps
from edgebuild.compiler.ops.reduction import Mean, Norm, Reduce, reduced


def _by_channel(builder: Builder, given: Tensor, x: Tensor) -> Tensor:
    return builder.reshape(given, (*given.shape, *[1] * (x.rank - 1 - given.rank)))


@dataclass(frozen=True, eq=False)
class BatchNorm(Composite):
    """Its inputs are x, gain, shift, mean and variance."""

    epsilon: float

    def build(self, builder: Builder, x: Tensor, *parameters: Tensor) -> list[Tensor]:
        gain, shift, mean, variance = (_by_channel(builder, tensor, x) for tensor in parameters)
        wide = "float64" if all(tensor.is_constant for tensor in parameters) else x.dtype
        factor = builder.map(
            lambda g, v: g.to(wide) / call("sqrt", v.to(wide) + self.epsilon), gain, variance
        )
        addend = builder.map(lambda s, m, f: (s.to(wide) - m.to(wide) * f).to(x.dtype), shift, mean, factor)
        if wide != x.dtype:
            factor = builder.add(Cast(x.dtype), factor)
        return [builder.add(Add(), builder.add(Mul(), x, factor), addend)]


@dataclass(frozen=True, eq=False)
class InstanceNorm(Composite):
    epsilon: float

    def build(self, builder: Builder, x: Tensor, gain: Tensor, shift: Tensor) -> list[Tensor]:
        axes, count = tuple(range(2, x.rank)), math.prod(x.shape[2:])
        deviations = builder.add(Sub(), x, builder.add(Mean(axes), x))
        squares = builder.add(Reduce(axes, "sum", Square()), deviations)
        gains = _by_channel(builder, gain, x)
        factor = builder.map(lambda g, s: g / call("sqrt", s / count + self.epsilon), gains, squares)
        return [builder.add(Add(), builder.add(Mul(), deviations, factor), _by_channel(builder, shift, x))]


@dataclass(frozen=True, eq=False)
class LayerNorm(Composite):
    """Over all axes from `axis` on. It also gives the mean and the reciprocal of the deviation."""

    name = "layer_norm"
    traits = Trait.STAYS_FLOAT | Trait.RESCALES | Trait.REAL_PARAMETERS

    axis: int
    epsilon: float

    def build(self, builder: Builder, x: Tensor, gain: Tensor, shift: Tensor) -> list[Tensor]:
        count = math.prod(x.shape[self.axis :])
        rows = builder.reshape(x, (math.prod(x.shape[: self.axis]), count))
        mean = builder.add(Mean((1,)), rows)
        deviations = builder.add(Sub(), rows, mean)
        squares = builder.add(Reduce((1,), "sum", Square()), deviations)
        factor = builder.map(lambda total: 1 / call("sqrt", total / count + self.epsilon), squares)
        kept = (*x.shape[: self.axis], *[1] * (x.rank - self.axis))
        mean, factor = builder.reshape(mean, kept), builder.reshape(factor, kept)
        result = builder.add(Mul(), builder.add(Mul(), builder.reshape(deviations, x.shape), factor), gain)
        if shift.is_given:
            result = builder.add(Add(), result, shift)
        require(result.shape == x.shape, "its scale or bias does not fit its input")
        return [result, mean, factor]

    def integer_form(self, node: Node) -> Operator:
        require(all(tensor.is_constant for tensor in node.inputs[1:]), "its scale or bias is computed")
        return IntegerLayerNorm(self.axis, self.epsilon, rounding=Rounding.NEAREST)


class JoinedLayerNorm(Compute):
    """The pieces of a layer normalisation, whatever they were, as one formula."""

    name = "layer_norm"


@dataclass(frozen=True, eq=False)
class LpNormalize(Composite):
    """Divides by the length along an axis, or by `least` if that is greater. A length of 0 gives 0."""

    axis: int
    power: float = 2
    least: float = 0.0

    def build(self, builder: Builder, x: Tensor) -> list[Tensor]:
        lengths = builder.add(Norm((self.axis,), self.power, clamp=(self.least or -math.inf, math.inf)), x)
        if self.least:
            return [builder.map(Expr.__truediv__, x, lengths)]
        return [builder.map(lambda value, length: where(length.equals(0), 0, value / length), x, lengths)]


class NormalizeBytes(FormulaOperator):
    """Divides int8 values by their length along the last axis, as TFLite Micro does."""

    _FRACTION_BITS = 7  # of the result

    def is_right_for(self, x: Tensor, y: Tensor) -> bool:
        has_room = x.shape[-1] * most_steps(x) ** 2 < 2**31
        return has_room and (y.q.scale, y.q.zero_point) == (2**-self._FRACTION_BITS, 0)

    def steps(self, node: Node, index: Index) -> Expr:
        (x,) = node.inputs
        total = reduced(
            "sum", x, [x.rank - 1], index, lambda value: Square().apply(value.to("int32") - x.q.zero_point)
        )
        fraction, bits = inverse_root(total)
        raised = centred(x, index) << maximum(self._FRACTION_BITS - bits, 0)
        return lowered(product(raised, fraction), maximum(bits - self._FRACTION_BITS, 0))


@dataclass(frozen=True, eq=False)
class LocalResponseNorm(FormulaOperator):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def element(self, index: Index, x: Tensor) -> Expr:
        def square(at: Index) -> Expr:
            channel = index[1] + at[0] - (self.size - 1) // 2
            nearest = channel.clip(0, x.shape[1] - 1)
            value = load(x, replaced(index, 1, nearest))
            return where(nearest.equals(channel), value * value, 0)

        base = reduce("sum", [self.size], square) * (self.alpha / self.size) + self.bias
        return load(x, index) / call("pow", base, self.beta)
