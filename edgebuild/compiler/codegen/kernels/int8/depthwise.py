"""Depthwise convolution.

Four channels at a time, a band of input rows is copied into a small plane that has the border in
it. The sums then need no bounds checks, and the output can replace the input that was copied.
"""

import math

import numpy as np

from edgebuild.compiler.codegen.ctext import C_TYPES, render_function
from edgebuild.compiler.codegen.kernel import IN_PLACE, NEVER, Argument, Kernel
from edgebuild.compiler.codegen.kernels.geometry import Geometry
from edgebuild.compiler.codegen.kernels.int8.layer import Finish, is_layer, layer_cost
from edgebuild.compiler.codegen.kernels.int8.rescale import LANES, centred_weights
from edgebuild.compiler.codegen.registry import Target, implements
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ops.convolution import Conv
from edgebuild.compiler.ops.fused import Group
from edgebuild.targets.cores import CORES
from edgebuild.units import round_up


def _accepts(group: Group, target: Target) -> bool:
    return is_layer(group) and Geometry.of(group.anchor).groups > 1 and group.anchor.inputs[1].shape[3] == 1


@implements(Conv, dtypes=("int8",), accepts=_accepts, cost=layer_cost, needs_channels_last=True)
def depthwise_kernel(group: Group, target: Target) -> Kernel:
    core, goal = target.core, target.goal
    filters, is_wide = centred_weights(group.anchor), bool(group.anchor.inputs[1].q.zero_points.any())
    if is_wide and core.is_vector:  # the vector kernel loads its weights as bytes
        core = CORES["cortex-m4"]
    node, shape, finish = group.anchor, Geometry.of(group.anchor), Finish.of(group, core, goal)
    window = shape.window
    plane_width = (shape.out_width - 1) * window.strides[1] + window.span[1]
    affordable = (goal.plane_bytes // (LANES * plane_width) - window.span[0]) // window.strides[0] + 1
    band = min(max(affordable, 1), shape.out_height)  # output rows
    plane_height = (band - 1) * window.strides[0] + window.span[0]

    filters = filters.astype(np.int16 if is_wide else np.int8)
    if core.is_vector:
        filters = np.pad(filters, ((0, round_up(shape.out_depth, LANES) - shape.out_depth), (0, 0)))
        filters = filters.reshape(-1, LANES, filters.shape[1]).transpose(0, 2, 1)
    ranges = target.ranges(shape.result, 1)
    source = render_function(
        "depthwise.c.j2",
        shape=shape,
        ranges=ranges,
        finish=finish,
        core=core,
        goal=goal,
        band=band,
        weight=C_TYPES[filters.dtype.name],
        plane_width=plane_width,
        plane_height=plane_height,
        strip=_strip(shape.out_width, core.strip if goal.unroll else 1),
        zero_point=node.inputs[0].q.zero_point,
    )
    x = Argument(node.inputs[0], IN_PLACE if _works_in_place(shape, band) else NEVER)
    arguments = [x, Argument(Tensor.constant("weights", filters)), *finish.arguments]
    return Kernel(arguments, [LANES * plane_width * plane_height], source, ranges=ranges)


def _strip(width: int, most: int) -> int:
    """Returns how many neighbours to sum at once: few strips, and if possible no narrower one at the end."""
    return min(
        range(1, min(most, width) + 1),
        key=lambda size: math.ceil(width / size) * (1.1 if width % size else 1),
    )


def _works_in_place(shape: Geometry, band: int) -> bool:
    """Says whether no band's outputs reach an input row that is still to be copied."""
    window = shape.window
    if shape.out_depth != shape.depth or shape.out_height * shape.out_width > shape.height * shape.width:
        return False
    for row in range(band, shape.out_height, band):
        unread = row * window.strides[0] - window.before[0] + max(window.span[0] - window.strides[0], 0)
        if unread < shape.height and row * shape.out_width > max(unread, 0) * shape.width:
            return False
    return True
