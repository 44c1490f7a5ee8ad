"""Removes tables between integer layers where no bit of a result depends on it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops.integers import EVERY_BYTE, output_range
from edgebuild.compiler.ops.movement import Reshape
from edgebuild.compiler.ops.quantization import Lookup


def merge_lookups(graph: Graph) -> Graph:
    """Makes one table of two, and of a table that only clamps the activation of the layer before."""
    readers = Counter([tensor for node in graph.nodes for tensor in node.inputs] + graph.results)
    nodes: list[Node] = []
    places: dict[Tensor, int] = {}
    for node in graph.nodes:
        x, operator = node.inputs[0], node.operator
        merged = None
        if isinstance(operator, Lookup) and x in places and readers[x] == 1:
            merged = _merged(nodes[places[x]], operator.table, node.output)
        if merged:
            places[node.output] = places[x]
            nodes[places[x]] = merged
        else:
            places[node.output] = len(nodes)
            nodes.append(node)
    return replace(graph, nodes=[_as_view(node) for node in nodes])


def _merged(first: Node, table: Array, y: Tensor) -> Node | None:
    x = first.output
    if isinstance(first.operator, Lookup):
        return replace(first, operator=Lookup(table[first.operator.table.view(np.uint8)]), outputs=[y])
    takes_clamp = first.has(Trait.CLAMPS_INTEGERS) and first.operator.rounding
    if not takes_clamp or (x.dtype, y.dtype) != ("int8", "int8") or not x.q.equals(y.q):
        return None
    low, high = table.min(), table.max()
    if not np.array_equal(table, EVERY_BYTE.view(np.int8).clip(low, high)):
        return None
    lowest, highest = fixedpoint.dequantize(np.clip(output_range(first), low, high), y.q).tolist()
    return replace(first, operator=replace(first.operator, clamp=(lowest, highest)), outputs=[y])


def _as_view(node: Node) -> Node:
    operator = node.operator
    if not isinstance(operator, Lookup) or node.inputs[0].dtype != node.output.dtype:
        return node
    changes_nothing = np.array_equal(operator.table.view(np.uint8), EVERY_BYTE)
    return replace(node, operator=Reshape(node.output.shape)) if changes_nothing else node
