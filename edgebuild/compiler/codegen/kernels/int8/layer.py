"""What the kernels with a sliding window share: the geometry, and the way from sums to outputs."""

import math
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.codegen.kernel import IN_PLACE, Argument, Overlap
from edgebuild.compiler.codegen.kernels.int8.rescale import Addition, Rescale, for_addition, for_layer
from edgebuild.compiler.ir.graph import Array, Node, Window
from edgebuild.compiler.passes.fusion import Group
from edgebuild.targets.cores import Core, Goal


@dataclass(frozen=True)
class Geometry:
    batch: int
    height: int
    width: int
    depth: int
    out_height: int
    out_width: int
    out_depth: int
    window: Window

    @classmethod
    def of(cls, node: Node) -> "Geometry":
        """A dense layer is a 1 x 1 convolution over its rows."""
        if node.op == "dense":
            out_depth, depth = node.inputs[1].shape
            rows = node.output.size // out_depth
            return cls(1, 1, rows, depth, 1, rows, out_depth, Window((1, 1)))
        batch, height, width, depth = node.inputs[0].shape
        _, out_height, out_width, out_depth = node.output.shape
        return cls(batch, height, width, depth, out_height, out_width, out_depth, node["window"])

    @property
    def pixels(self) -> int:
        return self.batch * self.out_height * self.out_width

    @property
    def is_pointwise(self) -> bool:
        """Each output pixel reads the input pixel with the same number, and no other."""
        return self.window.kernel == self.window.strides == (1, 1) and not self.is_padded

    @property
    def is_padded(self) -> bool:
        return any(self.window.before + self.window.after)

    def first_reads(self) -> Array:
        """For each output pixel, the lowest input byte that it or any later pixel reads."""
        (top, left), (row_step, column_step) = self.window.before, self.window.strides
        rows = np.maximum(np.arange(self.out_height) * row_step - top, 0)
        columns = np.maximum(np.arange(self.out_width) * column_step - left, 0)
        images = np.arange(self.batch) * self.height
        starts = (((images[:, None] + rows)[:, :, None] * self.width + columns) * self.depth).reshape(-1)
        return np.minimum.accumulate(starts[::-1])[::-1]

    def overlap(self, block: int, reads_while_writing: bool = False) -> Overlap:
        """For a kernel that reads the windows of `block` pixels and then writes those pixels."""
        ends = np.arange(block, self.pixels + reads_while_writing, block)
        room = self.first_reads()[ends - reads_while_writing] - ends * self.out_depth
        return Overlap(-math.inf, int(room.min()) if room.size else math.inf)


@dataclass(frozen=True)
class Finish:
    """Rescales a layer's sums and, if an addition was fused into it, adds the other tensor."""

    rescale: Rescale
    addition: Addition | None
    arguments: list[Argument]  # the table of parameters if there is one, then the other tensor

    @classmethod
    def of(cls, group: Group, core: Core, goal: Goal) -> "Finish":
        own = for_layer(group.anchor, core.is_vector, compact=not goal.unroll)
        arguments = list(map(Argument, own.table()))
        if len(group.nodes) == 1:
            return cls(own, None, arguments)
        result, add = group.anchor.output, group.nodes[1]
        other = next(tensor for tensor in add.inputs if tensor is not result)
        return cls(own, for_addition(add, core.is_vector, result), [*arguments, Argument(other, IN_PLACE)])
