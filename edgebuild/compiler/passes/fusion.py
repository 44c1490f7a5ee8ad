"""Groups nodes whose intermediate results need never be stored."""

import math
from collections import Counter
from dataclasses import dataclass

from edgebuild.compiler.ir.graph import BINARY_OPS, UNARY_OPS, Graph, Node, Tensor

MAX_NODES = 16  # in a group; keeps the expression for one element small
# TVM's analysis writes each value out wherever it is used, so repeated uses multiply along a group.
MAX_COPIES = 16
_USES = {"leaky_relu": 3, "hard_swish": 2}


@dataclass
class Group:
    """A node, then elementwise nodes that each take the result of the one before."""

    nodes: list[Node]

    @property
    def anchor(self) -> Node:
        return self.nodes[0]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


def fuse(graph: Graph) -> list[Group]:
    """In an order in which they can run: a group runs where its last node did."""
    readers = Counter([tensor for node in graph.nodes for tensor in set(node.inputs)] + graph.outputs)
    ending_in: dict[Tensor, Group] = {}
    position = {node.output: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        # Only the input computed last: joining another would keep that one's own inputs alive longer.
        latest = max(node.inputs, key=lambda tensor: position.get(tensor, -1))
        group = ending_in.get(latest)
        if group and readers[latest] == 1 and _can_follow(group, node):
            del ending_in[latest]
            group.nodes.append(node)
        else:
            group = Group([node])
        ending_in[node.output] = group
    return list(ending_in.values())


def _can_follow(group: Group, node: Node) -> bool:
    anchor = group.anchor
    if (
        node.output.shape != group.output.shape
        or anchor.op in ("reshape", "formula")
        or len(group.nodes) == MAX_NODES
    ):
        return False
    if not anchor.is_quantized:
        copies = math.prod(map(_uses, (*group.nodes, node)))
        return not node.is_quantized and node.op in BINARY_OPS + UNARY_OPS and copies <= MAX_COPIES
    first, last = node.inputs[0], node.inputs[-1]
    is_residual = node.op == "add" and first is not last and first.shape == last.shape
    return is_residual and len(group.nodes) == 1 and anchor.op in ("conv", "dense")


def _uses(node: Node) -> int:
    return _USES.get(node.op, node.inputs.count(node.inputs[0]) if node.op in BINARY_OPS else 1)
