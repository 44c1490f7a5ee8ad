"""Dense layers, and products of matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import Expr, Index, load, load_as, reduce
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.compiler.ops.base import FormulaOperator
from edgebuild.compiler.ops.integers import centred, rescaled
from edgebuild.compiler.ops.weighted import Weighted, rescaled_from_64_bits
from edgebuild.compiler.ops.weights import centred_weight, factor, has_integers, real_value, scaled
from edgebuild.units import format_shape


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Multiplies the rows of x by weights [out, in]. `rows` is the result's shape without its last axis."""

    name = "dense"
    traits = Weighted.traits | Trait.READS_ROWS

    rows: Shape

    def shape(self, x: Tensor, weights: Tensor, bias: Tensor) -> Shape:
        require(weights.rank == 2, f"its weights have the shape {format_shape(weights.shape)}")
        self.check_parameters(x, weights, bias)
        outputs, depth = weights.shape
        fits = x.size == math.prod(self.rows) * depth
        require(fits, f"its input {format_shape(x.shape)} does not split into rows of {depth}")
        return *self.rows, outputs

    def element(self, index: Index, x: Tensor, weights: Tensor, bias: Tensor) -> Expr:
        def term(at: Index) -> Expr:
            return self._feature(x, index, *at) * factor(weights, (index[-1], *at))

        return scaled(reduce("sum", weights.shape[1:], term), weights, index[-1]) + load(bias, index[-1:])

    def steps(self, node: Node, index: Index) -> Expr:
        x, weights, bias = node.inputs

        def term(at: Index) -> Expr:
            value = self._feature(x, index, *at).to("int32") - x.q.zero_point
            return (value * centred_weight(weights, (index[-1], *at))).to(bias.dtype)

        return self.finished(node, reduce("sum", weights.shape[1:], term), index[-1])

    def products(self, x: Array, weights: Array) -> Array:
        return x.reshape(-1, weights.shape[1]) @ weights.T

    def _feature(self, x: Tensor, index: Index, at: Expr) -> Expr:
        return load_as(x, (*self.rows, x.size // max(math.prod(self.rows), 1)), (*index[:-1], at))


class InnerDense(Dense):
    """The products of a recurrent layer."""

    name = ""


class MatMul(FormulaOperator):
    """Multiplies matrices, or stacks of them that broadcast."""

    name = "matmul"
    traits = Trait.RESCALES
    integer_types = ("int8", "int16")

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        require(a.shape[-1] == b.shape[-2], "the sizes of its inputs do not fit")
        return *rules.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]

    def element(self, index: Index, a: Tensor, b: Tensor) -> Expr:
        *batch, row, column = index
        read = real_value if a.dtype == "float32" and has_integers(b) else load

        def term(at: Index) -> Expr:
            return load(a, (*batch, row, *at)) * read(b, (*batch, *at, column))

        return reduce("sum", a.shape[-1:], term)

    def steps(self, node: Node, index: Index) -> Expr:
        a, b = node.inputs
        *batch, row, column = index

        def term(at: Index) -> Expr:
            product = centred(a, (*batch, row, *at)) * centred_weight(b, (*batch, *at, column))
            return product.to(a.element_type.accumulator)

        rescale = rescaled if a.dtype == "int8" else rescaled_from_64_bits
        return rescale(
            reduce("sum", a.shape[-1:], term), Multiplier.of(a.q.scale * b.q.scale / node.output.q.scale)
        )

    def evaluate(self, node: Node, values: Sequence[Array]) -> list[Array]:
        """Multiplies in double precision, which is quick, wherever that holds every sum."""
        a, b = (array.astype(np.float64) for array in values)
        if node.output.dtype == "float32" and has_integers(node.inputs[1]):
            b = node.inputs[1].q.real_values(values[1]).astype(np.float64)
        is_small = np.abs(a).max() * np.abs(b).max() * a.shape[-1] < 2**31
        if self.rounding or not (
            node.output.dtype == "float32" or (node.output.dtype == "int32" and is_small)
        ):
            return super().evaluate(node, values)
        with np.errstate(all="ignore"):
            return [np.clip(a @ b, *self.clamp).astype(node.output.dtype)]

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[0].shape[-1]


@dataclass(frozen=True, eq=False)
class Einsum(FormulaOperator):
    terms: Sequence[str]  # for each input, a letter for each axis
    kept: str

    def shape(self, *inputs: Tensor) -> Shape:
        sizes = self._sizes(inputs)
        return tuple(sizes[letter] for letter in self.kept)

    def element(self, index: Index, *inputs: Tensor) -> Expr:
        sizes = self._sizes(inputs)
        summed = [letter for letter in sizes if letter not in self.kept]

        def product(inner: Index) -> Expr:
            places = dict(zip((*self.kept, *summed), (*index, *inner), strict=True))
            factors = [
                load(tensor, [places[letter] for letter in term])
                for tensor, term in zip(inputs, self.terms, strict=True)
            ]
            return math.prod(factors[1:], start=factors[0])

        return reduce("sum", [sizes[letter] for letter in summed], product)

    def macs(self, node: Node) -> int:
        return math.prod(self._sizes(node.inputs).values()) * (len(self.terms) - 1)

    def _sizes(self, inputs: Sequence[Tensor]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for term, tensor in zip(self.terms, inputs, strict=True):
            for letter, size in zip(term, tensor.shape, strict=True):
                (sizes[letter],) = rules.broadcast((size,), (sizes.get(letter, 1),))
        return sizes
