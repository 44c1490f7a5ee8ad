"""Any function of one int16 tensor, as straight lines between some of its values."""

from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.expr import INDEX, Expr, Index, load
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Limits, Rounding
from edgebuild.compiler.ir.rules import UnsupportedError
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops.base import Elementwise

_LOWEST = -(2**15)
_SEGMENT_BITS = range(10, 3, -1)  # from 64 lines to 4,096
_MOST_STEPS = 2**17  # of a corner from the zero point; far beyond any output
_FRACTION_BITS = 2  # of the corners
_ALLOWED_STEPS = {"int8": 0.4, "int16": 4.0}  # of error, before the result is rounded


@dataclass(frozen=True, eq=False)
class Curve(Elementwise):
    name = "curve"
    integer_types = ("int8", "int16")

    corners: Array  # in fractions of the output's steps, one for each 2^bits inputs from the lowest
    bits: int

    @classmethod
    def through(cls, values: Array, y: Tensor, clamp: Limits) -> "Curve":
        """Returns the one with the fewest lines that follows the real `values`, for all inputs in order."""
        steps = np.nan_to_num(values.astype(np.float64) / y.q.scale, nan=-_MOST_STEPS)
        steps = np.append(steps, steps[-1]).clip(-_MOST_STEPS, _MOST_STEPS)
        ends = np.array([y.element_type.lowest, y.element_type.highest]) - y.q.zero_point
        seen = (np.array(clamp) / y.q.scale).clip(*ends)
        places = np.arange(steps.size)
        for bits in _SEGMENT_BITS:
            corners = np.rint(steps[:: 2**bits] * 2**_FRACTION_BITS)
            lines = np.interp(places, places[:: 2**bits], corners / 2**_FRACTION_BITS)
            if np.abs(lines.clip(*seen) - steps.clip(*seen)).max() <= _ALLOWED_STEPS[y.dtype]:
                return cls(corners.astype(np.int32), bits, clamp=clamp, rounding=Rounding.NEAREST)
        raise UnsupportedError("it bends too sharply for a table")

    def steps(self, node: Node, index: Index) -> Expr:
        place = load(node.inputs[0], index).to("int32") - _LOWEST
        table, segment = Tensor.constant("curve", self.corners), (place >> self.bits).to(INDEX)
        low, high = (load(table, [segment + at]) for at in (0, 1))
        height = (low << self.bits) + (high - low) * (place & (2**self.bits - 1))
        shift = self.bits + _FRACTION_BITS
        return (height + 2 ** (shift - 1)) >> shift
