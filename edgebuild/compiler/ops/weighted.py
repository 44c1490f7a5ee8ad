"""What convolutions and dense layers share: weights with their output channels first, and a bias."""

import math
from collections.abc import Sequence

import numpy as np

from edgebuild.compiler.ir.expr import Expr, load, look_up
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops import integers
from edgebuild.compiler.ops.base import FormulaOperator
from edgebuild.units import format_shape


class Weighted(FormulaOperator):
    traits = Trait.WEIGHTED | Trait.RESCALES | Trait.CLAMPS_INTEGERS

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
        for tensor in () if self.rounding else (weights, bias):
            is_alike = not tensor.is_given or tensor.dtype == x.dtype
            require(is_alike, f"its input {tensor.name!r} is {tensor.dtype}, not {x.dtype}")

    def activations(self, node: Node) -> Sequence[Tensor]:
        return [node.inputs[0], node.output]

    def check(self, node: Node) -> None:
        super().check(node)
        if not self.rounding:
            return
        x, weights, bias = node.inputs
        require(self.is_plain(node), "its weights or bias are computed at run time")
        require(x.dtype == node.output.dtype, "its output has another type than its input")
        sums = sorted({"int32", x.element_type.accumulator})
        has_types = weights.dtype == "int8" and bias.dtype in sums
        require(has_types, f"its weights must be int8 and its bias {' or '.join(sums)}")
        integers.check_scales(weights, (1, weights.shape[0]))
        require(self.multiplier(node).exponent.max() <= 30, integers.TOO_FINE)

    def integer_form(self, node: Node) -> Operator:
        require(self.is_plain(node), "it has no integer form")
        return super().integer_form(node)

    def macs(self, node: Node) -> int:
        return node.output.size * math.prod(node.inputs[1].shape[1:])

    def evaluate(self, node: Node, values: Sequence[Array]) -> list[Array]:
        """Computes a plain layer in double precision, which is quick, and exact for int8."""
        y = node.output
        if not self.is_plain(node) or y.dtype != ("int8" if self.rounding else "float32"):
            return super().evaluate(node, values)
        x, weights, bias = (array.astype(np.float64) for array in values)
        if self.rounding:
            zero_points = node.inputs[1].q.zero_points.reshape(-1, *[1] * (weights.ndim - 1))
            sums = self.products(x - node.inputs[0].q.zero_point, weights - zero_points) + bias
            steps = self.multiplier(node).apply(sums.astype(np.int64))
            result = np.clip(steps + y.q.zero_point, *integers.output_range(node))
        else:
            result = np.clip(self.products(x, weights) + bias, *self.clamp)
        return [self.arranged(node, result.astype(y.dtype))]

    def arranged(self, node: Node, result: Array) -> Array:
        """Gives the output's shape to a result that has its channels last."""
        return result.reshape(node.output.shape)


def centred_weight(weights: Tensor, index: Sequence[Expr]) -> Expr:
    """Reads a weight, less the zero point of its output channel."""
    return load(weights, index).to("int32") - look_up(weights.q.zero_points, index[:1], "int32")
