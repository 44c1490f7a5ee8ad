"""Layer normalisation from integers to integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.expr import Expr, Index, leading_zeros, load, look_up, maximum
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ops.base import FormulaOperator
from edgebuild.compiler.ops.fixed_functions import inverse_root, product
from edgebuild.compiler.ops.integers import TOO_FINE
from edgebuild.compiler.ops.reduction import reduced

_LONGEST_LINE = 2**15 - 1
_SPREAD_BITS = 60  # the most that a line's variance takes, times its length squared
_STANDARD_BITS = 20  # of the fraction of a value that is divided by its line's deviation


@dataclass(frozen=True, eq=False)
class IntegerLayerNorm(FormulaOperator):
    """Its inputs are x, and the gain and the shift as float constants. The shift may be absent.

    A line's sums are exact, so the result is rounded only once.
    """

    name = "layer_norm"
    integer_types = ("int8", "int16")

    axis: int
    epsilon: float

    def activations(self, node: Node) -> Sequence[Tensor]:
        return [node.inputs[0], node.output]

    def steps(self, node: Node, index: Index) -> Expr:
        x, gain, shift = node.inputs
        gains = gain.value.astype(np.float64) / node.output.q.scale
        shifts = np.asarray(shift.value if shift.is_given else 0, np.float64) / node.output.q.scale
        lost_bits = 31 - _STANDARD_BITS  # by `product`
        bits = 30 - max(lost_bits + _whole_bits(gains), _whole_bits(shifts) + 1)
        require(bits > 0, TOO_FINE)
        factor = look_up(np.rint(gains * 2 ** (bits + lost_bits)), index, "int32")
        addend = look_up(np.rint(shifts * 2**bits) + 2 ** (bits - 1), index, "int32")
        return (product(self._standard(x, index), factor) + addend) >> bits

    def _standard(self, x: Tensor, index: Index) -> Expr:
        """Returns an element's distance from the mean of its line, in deviations."""
        axes, count = range(self.axis, x.rank), math.prod(x.shape[self.axis :])
        require(count <= _LONGEST_LINE, "its lines are too long")
        total = reduced("sum", x, axes, index, lambda value: value.to("int32"))
        squares = reduced("sum", x, axes, index, lambda value: _square(value, x.element_type.accumulator))
        # All is in steps, and multiplied by the count, so that nothing is divided.
        spread = squares.to("int64") * count - total.to("int64") * total.to("int64")
        floor = self.epsilon * (count / x.q.scale) ** 2
        most = (count * 2 ** (x.element_type.bits - 1)) ** 2 + floor
        spare_pairs = (_SPREAD_BITS - math.ceil(most).bit_length()) // 2
        require(spare_pairs >= 0 and floor >= 0, "its epsilon is out of range")
        raised = (spread << 2 * spare_pairs) + round(floor * 4**spare_pairs)
        cut_pairs = (33 - leading_zeros((raised >> 30).to("int32"))) >> 1
        fraction, bits = inverse_root((raised >> (2 * cut_pairs).to("int64")).to("int32"))
        lowered_by = maximum(bits + cut_pairs + (31 - _STANDARD_BITS - spare_pairs), 0)
        distance = load(x, index).to("int32") * count - total
        return ((distance.to("int64") * fraction.to("int64")) >> lowered_by.to("int64")).to("int32")


def _whole_bits(values: np.typing.ArrayLike) -> int:
    require(np.isfinite(values).all(), "its scale or bias is not finite")
    return math.ceil(np.abs(values).max()).bit_length()


def _square(value: Expr, dtype: str) -> Expr:
    wide = value.to("int32")
    return (wide * wide).to(dtype)
