"""Conversions between real values and integers, and tables over bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.expr import INDEX, Expr, Index, call, load, look_up, where
from edgebuild.compiler.ir.fixedpoint import Multiplier, round_away
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import UNLIMITED, Rounding, Trait
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array, replaced
from edgebuild.compiler.ops.base import Elementwise, FormulaOperator
from edgebuild.compiler.ops.integers import (
    EVERY_BYTE,
    TOO_FINE,
    centred,
    check_activations,
    most_steps,
    output_range,
    rescaled,
)

BYTES = ("int8", "uint8")
_CONVERTIBLE = (*BYTES, "int16")


class Quantize(Elementwise):
    """From float32 to the output's scale. Its `rounding` is NEAREST or EVEN."""

    name = "quantize"
    traits = Trait.ELEMENTWISE | Trait.QUANTIZES | Trait.TIPS | Trait.CLAMPS_INTEGERS
    integer_types = _CONVERTIBLE

    def activations(self, node: Node) -> Sequence[Tensor]:
        return node.outputs

    def quantization_step(self, node: Node, values: Sequence[Array]) -> float:
        return node.output.q.scale

    def steps(self, node: Node, index: Index) -> Expr:
        x = load(node.inputs[0], index)
        whole = call("rint" if self.rounding is Rounding.EVEN else "round", x / node.output.q.scale)
        return where(x.equals(x), whole, -math.inf)


class Dequantize(Elementwise):
    name = "dequantize"
    traits = Trait.ELEMENTWISE | Trait.DEQUANTIZES

    def element(self, index: Index, *inputs: Tensor) -> Expr:
        check_activations(inputs, _CONVERTIBLE)
        return centred(inputs[0], index).to("float32") * inputs[0].q.scale

    def is_quantized(self, node: Node) -> bool:
        return True

    def is_exact(self, node: Node) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Lookup(Elementwise):
    name = "lookup"

    table: Array  # in the order of EVERY_BYTE

    def apply(self, x: Expr) -> Expr:
        require(x.dtype in BYTES, f"its input is {x.dtype}, not {' or '.join(BYTES)}")
        return load(Tensor.constant("table", self.table), [x.to("uint8").to(INDEX)])


class Tabulated(Elementwise):
    """An operator with one input, whose integer form from bytes to bytes is a Lookup."""

    integer_types: ClassVar[tuple[str, ...]] = ("int8", "int16")

    def on_integers(self, stored: Expr, node: Node) -> Expr:
        """Returns the stored result for a stored input, both as int32. It may be beyond the output's type."""
        raise NotImplementedError

    def formula(self, node: Node) -> Formula | None:
        if not self.rounding:
            return super().formula(node)
        return None if self._is_table(node) else self._formula_of(node.inputs[0], node)

    def decompose(self, node: Node) -> list[Node] | None:
        if not self._is_table(node):
            return None
        every_byte = Tensor.constant("", EVERY_BYTE.view(node.inputs[0].dtype))
        return [replace(node, operator=Lookup(np.array(evaluate(self._formula_of(every_byte, node), {}))))]

    def check(self, node: Node) -> None:
        super().check(node)
        if self.rounding:
            self._formula_of(node.inputs[0], node)  # raises if the scales are out of range

    def _is_table(self, node: Node) -> bool:
        return bool(self.rounding) and node.inputs[0].dtype in BYTES and node.output.dtype in BYTES

    def _formula_of(self, x: Tensor, node: Node) -> Formula:
        limits = node.output.element_type

        def element(index: Index) -> Expr:
            result = self.on_integers(load(x, index).to("int32"), node)
            return result.clip(limits.lowest, limits.highest).to(limits.name)

        return Formula.over(x.shape, element)


class Requantize(Tabulated):
    """From one integer type or scale to another."""

    name = "quantize"
    integer_types = (*_CONVERTIBLE, "int32")

    def on_integers(self, stored: Expr, node: Node) -> Expr:
        x, y = node.inputs[0], node.output
        multiplier = Multiplier.of(x.q.scale / y.q.scale)
        # Values that the multiplier's shift would push out of 32 bits are far beyond a narrower output.
        reach = 2 ** (31 - int(multiplier.exponent.clip(0, 31)[0]))
        steps = stored - x.q.zero_point
        if most_steps(x) > reach:
            require(y.dtype != "int32", TOO_FINE)
            steps = steps.clip(-reach, reach - 1)
        result = rescaled(steps, multiplier) + y.q.zero_point
        return result if self.clamp == UNLIMITED else result.clip(*output_range(node))


@dataclass(frozen=True, eq=False)
class FakeQuantize(Elementwise):
    """Rounds a float to one of some even steps. Their range is moved so that 0 is one of them."""

    traits = Trait.ELEMENTWISE | Trait.TIPS

    low: float
    high: float
    count: int  # of steps

    def quantization_step(self, node: Node, values: Sequence[Array]) -> float:
        return float(self._step)

    def apply(self, x: Expr) -> Expr:
        step = self._step
        zero = np.float32(round_away(np.asarray(-np.float32(self.low) / step)).clip(0, self.count))
        low, high = -zero * step, (self.count - zero) * step
        return call("round", (x.clip(low, high) - low) * (1 / step)) * step + low

    @property
    def _step(self) -> np.float32:
        return (np.float32(self.high) - np.float32(self.low)) / self.count


class Affine(Elementwise):
    """x * factors + addends, of the real values of a quantised x. The other inputs are float constants."""

    name = "scale"
    integer_types = ("int8", "int16")

    def activations(self, node: Node) -> Sequence[Tensor]:
        return [node.inputs[0], node.output]

    def steps(self, node: Node, index: Index) -> Expr:
        x, factors, addends = node.inputs
        slopes = np.asarray(factors.value * x.q.scale / node.output.q.scale)
        offsets = np.asarray(addends.value / node.output.q.scale)
        reach = float(
            ((255 if x.dtype == "int8" else most_steps(x)) * np.abs(slopes) + np.abs(offsets)).max()
        )
        require(reach < 2**20, "its constants are too large")
        bits = 30 - max(math.ceil(reach), 1).bit_length()
        slope = look_up(np.rint(slopes * 2**bits), index, "int32")
        offset = look_up(np.rint(offsets * 2**bits), index, "int32")
        return (centred(x, index) * slope + offset + 2 ** (bits - 1)) >> bits


@dataclass(frozen=True, eq=False)
class _ByParameters(FormulaOperator):
    """A conversion whose scales and zero points are inputs: one, one for each channel, or one for a block."""

    axis: int
    block_size: int

    def parameter(self, given: Tensor, x: Tensor, index: Index) -> Expr:
        if given.size == 1:
            return load(given, [0] * given.rank)
        axis, block = self.axis, self.block_size
        fitting = replaced(x.shape, axis, -(-x.shape[axis] // block)) if block else (x.shape[axis],)
        require(given.shape == fitting, "its scales do not fit its input")
        return load(given, replaced(index, axis, index[axis] / block) if block else [index[axis]])


@dataclass(frozen=True, eq=False)
class QuantizeBy(_ByParameters):
    traits = Trait.TIPS

    to: str

    def quantization_step(self, node: Node, values: Sequence[Array]) -> float:
        return float(values[1].min())

    def element(self, index: Index, x: Tensor, scales: Tensor, zero_points: Tensor) -> Expr:
        steps = call("rint", load(x, index).to("float32") / self.parameter(scales, x, index).to("float32"))
        if zero_points.is_given:
            steps += self.parameter(zero_points, x, index).to("float32")
        return steps.to(self.to)


class DequantizeBy(_ByParameters):
    def element(self, index: Index, x: Tensor, scales: Tensor, zero_points: Tensor) -> Expr:
        wide = x.dtype if x.dtype == "float32" else "int32"
        steps = load(x, index).to(wide)
        if zero_points.is_given:
            steps -= self.parameter(zero_points, x, index).to(wide)
        return steps.to("float32") * self.parameter(scales, x, index)


class Centre(Elementwise):
    """An integer less its zero point, as int32."""

    def apply(self, value: Expr, zero_point: Expr) -> Expr:
        return value.to("int32") - zero_point.to("int32")
