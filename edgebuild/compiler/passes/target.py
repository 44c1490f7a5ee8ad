"""What passes may ask about the kernels of the machine that they prepare a graph for."""

from typing import Protocol

from edgebuild.compiler.ir.graph import Node
from edgebuild.compiler.ops.fused import Group


class Kernels(Protocol):
    @property
    def prefers_channels_last(self) -> bool:
        """Says whether the layout pass pays even where no kernel needs it."""

    def cost(self, group: Group) -> float | None:
        """Estimates the instructions of the best kernel for a group, if there is any."""

    def is_tuned(self, group: Group) -> bool:
        """Says whether the group has a kernel other than its formula in plain loops."""

    def needs_channels_last(self, node: Node) -> bool:
        """Says whether the node's kernel takes only channels-last tensors."""
