"""Products of two int8 matrices that are both computed, as in attention.

The second is laid out as the filters of a dense layer, and the first goes through that layer's dot product.
The zero points are taken off afterwards, with the sums of each row and each column.
"""

import math

import numpy as np

from edgebuild.compiler.codegen.ctext import render_function
from edgebuild.compiler.codegen.kernel import Argument, Kernel
from edgebuild.compiler.codegen.kernels.int8 import rescale
from edgebuild.compiler.codegen.kernels.int8.filters import arranged, plain_block
from edgebuild.compiler.codegen.registry import Target, implements
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ops.fused import Group
from edgebuild.compiler.ops.integers import most_steps, output_range
from edgebuild.compiler.ops.matmul import MatMul
from edgebuild.units import round_up

_FEWEST = 4  # rows, columns and products in a sum, for which laying out the matrices pays
_LONGEST_SUM = 2**15  # that fits in 32 bits


def _accepts(group: Group, target: Target) -> bool:
    node = group.anchor
    a, b = node.inputs
    if len(group.nodes) > 1 or not node.operator.rounding or b.dtype != "int8" or b.q.scales.size > 1:
        return False
    if node.output.dtype != "int8":
        return False
    stacks = math.prod(node.output.shape[:-2])
    has_plain_stacks = all(math.prod(x.shape[:-2]) in (1, stacks) for x in (a, b))
    is_worth_it = min(*a.shape[-2:], b.shape[-1]) >= _FEWEST and target.goal.several_pixels
    return has_plain_stacks and is_worth_it and a.shape[-1] <= _LONGEST_SUM


@implements(MatMul, dtypes=("int8",), accepts=_accepts, cost=lambda group, _: 2 * group.anchor.macs)
def _matmul(group: Group, target: Target) -> Kernel:
    node = group.anchor
    (a, b), y = node.inputs, node.output
    rows, (depth, width) = a.shape[-2], b.shape[-2:]
    block = plain_block(rows, depth, width, target.core, target.goal)
    filters = round_up(width, block.channels)
    # Where the values of one step of one block of filters go.
    numbers = np.arange(block.channels * block.step).reshape(block.channels, block.step)
    places = np.argsort(arranged(numbers, block).ravel()).reshape(numbers.shape)
    reach = np.array([depth * most_steps(a) * most_steps(b)])
    multiplier = Multiplier.of(a.q.scale * b.q.scale / y.q.scale)
    ending = rescale.plan(
        multiplier, np.zeros(1, np.int64), (-reach, reach), y.q.zero_point, output_range(node), vector=False
    )
    source = render_function(
        "matmul.c.j2", a=a, b=b, y=y, block=block, filters=filters, places=places.tolist(), ending=ending
    )
    scratch = {
        "filters": filters * block.depth,
        "offsets": 4 * filters,
        "columns": block.pixels * block.depth * block.value_bytes,
        "joined": block.depth,
        "sums": 4 * block.pixels * filters,
    }
    helper = render_function("dot.c.j2", block=block, ending=None)
    return Kernel([Argument(a), Argument(b)], list(scratch.values()), source, helper)
