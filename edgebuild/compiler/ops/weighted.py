"""What convolutions and dense layers share: weights with their output channels first, and a bias."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgebuild.compiler.ir.expr import Expr, load, look_up
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Rounding, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops import integers
from edgebuild.compiler.ops.base import FormulaOperator
from edgebuild.compiler.ops.weights import check_real, has_integers
from edgebuild.units import format_shape


@dataclass(frozen=True, eq=False)
class Weighted(FormulaOperator):
    """In its integer form, the sums have the type of the bias. A float layer may have integer weights."""

    traits = Trait.WEIGHTED | Trait.RESCALES | Trait.CLAMPS_INTEGERS
    integer_types = ("int8", "int16")

    may_widen: bool = field(default=False, kw_only=True)  # from int8 inputs to an int16 result

    def is_plain(self, node: Node) -> bool:
        """Says whether it is a usual layer, which has kernels and an integer form of its own."""
        return all(tensor.is_constant and tensor.is_given for tensor in node.inputs[1:])

    def products(self, x: Array, weights: Array) -> Array:
        """Computes a plain layer's sums in numpy."""
        raise NotImplementedError

    def multiplier(self, node: Node) -> Multiplier:
        """Returns what takes the sums to the output's scale, for each output channel."""
        x, weights, _ = node.inputs
        product = x.q.scale * weights.q.scales.astype(np.float64)
        return Multiplier.of(np.broadcast_to(product / node.output.q.scale, weights.shape[0]))

    def check_parameters(self, x: Tensor, weights: Tensor, bias: Tensor) -> None:
        require(weights.rank > 1, f"its weights have the shape {format_shape(weights.shape)}")
        channels = weights.shape[0]
        fits = not bias.is_given or bias.shape == (channels,)
        require(fits, f"its bias has {bias.size} values for {channels} channels")
        if self.rounding:
            return
        is_hybrid = x.dtype == "float32" and has_integers(weights)
        if is_hybrid:
            check_real(weights)
        for tensor in (bias,) if is_hybrid else (weights, bias):
            is_alike = not tensor.is_given or tensor.dtype == x.dtype
            require(is_alike, f"its input {tensor.name!r} is {tensor.dtype}, not {x.dtype}")

    def activations(self, node: Node) -> Sequence[Tensor]:
        return [node.inputs[0], node.output]

    def check(self, node: Node) -> None:
        super().check(node)
        if not self.rounding:
            return
        x, weights, bias = node.inputs
        require(x.dtype == node.output.dtype or self.may_widen, "its output has another type than its input")
        sums = sorted({"int32", x.element_type.accumulator})
        has_types = weights.dtype in ("int8", x.dtype) and bias.dtype in sums
        require(has_types, f"its weights must be int8 and its bias {' or '.join(sums)}")
        integers.check_scales(weights, (1, weights.shape[0]))
        require(weights.q.is_by_row, "its weights do not have their scales by output channel")
        check_real(weights)
        require(self.multiplier(node).exponent.max() <= 30, integers.TOO_FINE)

    def finished(self, node: Node, total: Expr, channel: Expr) -> Expr:
        """Adds the bias to a sum of integer products, and returns it in steps of the output."""
        bias = node.inputs[2]
        rescale = rescaled_from_64_bits if bias.dtype == "int64" else integers.rescaled
        return rescale(total + load(bias, [channel]), self.multiplier(node), channel)

    def integer_form(self, node: Node) -> Operator:
        require(self.is_plain(node) and node.inputs[1].dtype == "int8", "it has no integer form")
        widens = (node.inputs[0].dtype, node.output.dtype) == ("int8", "int16")
        return replace(self, rounding=Rounding.MICRO, may_widen=widens)

    def macs(self, node: Node) -> int:
        return node.output.size * math.prod(node.inputs[1].shape[1:])

    def evaluate(self, node: Node, values: Sequence[Array]) -> list[Array]:
        """Computes a plain layer in double precision, which is quick, and exact for integers."""
        y = node.output
        if not self.is_plain(node) or not (self.rounding or y.dtype == "float32"):
            return super().evaluate(node, values)
        x, weights, bias = (array.astype(np.float64) for array in values)
        if self.rounding:
            zero_points = node.inputs[1].q.zero_points.reshape(-1, *[1] * (weights.ndim - 1))
            sums = self.products(x - node.inputs[0].q.zero_point, weights - zero_points) + bias
            rescale = apply_to_64_bits if node.inputs[2].dtype == "int64" else Multiplier.apply
            steps = rescale(self.multiplier(node), sums.astype(np.int64))
            result = np.clip(steps + y.q.zero_point, *integers.output_range(node))
        else:
            if has_integers(node.inputs[1]):
                weights = node.inputs[1].q.real_values(values[1]).astype(np.float64)
            result = np.clip(self.products(x, weights) + bias, *self.clamp)
        return [self.arranged(node, result.astype(y.dtype))]

    def arranged(self, node: Node, result: Array) -> Array:
        """Gives the output's shape to a result that has its channels last."""
        return result.reshape(node.output.shape)


def shortened_multiplier(multiplier: Multiplier) -> tuple[Array, Array]:
    """Returns a mantissa of 16 bits, whose product with a sum of 48 fits in 64, and the shift after that."""
    require(multiplier.exponent.max() < 8, integers.TOO_FINE)
    return np.minimum((multiplier.mantissa + 2**15) >> 16, 2**15 - 1), 15 - multiplier.exponent


def apply_to_64_bits(multiplier: Multiplier, sums: Array) -> Array:
    """Rescales sums of 64 bits as TFLite Micro does. It rounds once, and halves go up."""
    mantissa, shift = shortened_multiplier(multiplier)
    return ((sums * mantissa >> (shift - 1)) + 1) >> 1


def rescaled_from_64_bits(total: Expr, multiplier: Multiplier, channel: Expr | int = 0) -> Expr:
    """Returns the expression for `apply_to_64_bits`."""
    mantissas, shifts = shortened_multiplier(multiplier)
    mantissa = look_up(mantissas, [channel], "int16").to("int64")
    shift = look_up(shifts - 1, [channel], "int8").to("int64")
    return ((total * mantissa >> shift) + 1) >> 1
