"""Operators that are defined by simpler ones. They stay whole until no kernel is found for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edgebuild.compiler.ir.graph import Graph, Node, Tensor, needed_nodes
from edgebuild.compiler.ir.operator import Operator
from edgebuild.compiler.ir.types import TensorType
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.movement import view


class Composite(Operator):
    """A subclass gives `build`, with a parameter for a builder and one for each input."""

    def build(self, *builder_and_inputs: Any, **_: Any) -> Sequence[Tensor]:
        """Adds the parts, and returns the outputs."""
        raise NotImplementedError

    def infer(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        return [TensorType(result.shape, result.dtype) for result in self.build(Builder("", ""), *inputs)]

    def decompose(self, node: Node) -> list[Node]:
        return parts_of(node, lambda builder: self.build(builder, *node.inputs))


def parts_of(node: Node, build: Callable[[Builder], Sequence[Tensor]]) -> list[Node]:
    """Returns the nodes that `build` adds, with the outputs of `node` in place of its results."""
    builder = Builder(node.name, node.label)
    results = build(builder)
    made = {tensor for part in builder.nodes for tensor in part.outputs}
    renames: dict[Tensor, Tensor] = {}
    for result, output in zip(results, node.outputs, strict=True):
        if result in made and result not in renames:
            renames[result] = output
        else:
            builder.nodes.append(view(node.name, result, output))
    return needed_nodes([part.renamed(renames) for part in builder.nodes], node.outputs)


@dataclass(frozen=True, eq=False)
class Attention(Composite):
    """Scaled dot-product attention, with the graph by which its format defines it for these inputs."""

    name = "attention"

    definition: Graph

    def build(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        return builder.inline(self.definition, inputs)
