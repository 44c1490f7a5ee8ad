"""Removes tables between integer layers where no bit of a result depends on it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Graph, Node, Tensor

_CLAMPING = ("conv", "dense", "add", "max_pool", "avg_pool", "quantize")


def merge_lookups(graph: Graph) -> Graph:
    """Two tables become one, and a table that only clamps becomes the activation of the layer before."""
    if not any(node.op == "lookup" for node in graph.nodes):
        return graph
    readers = Counter([tensor for node in graph.nodes for tensor in node.inputs] + graph.outputs)
    nodes: list[Node] = []
    places: dict[Tensor, int] = {}
    for node in graph.nodes:
        x = node.inputs[0]
        merged = node.op == "lookup" and x in places and readers[x] == 1 and _merged(nodes[places[x]], node)
        if merged:
            nodes[places[x]], places[node.output] = merged, places[x]
        else:
            places[node.output] = len(nodes)
            nodes.append(node)
    return replace(graph, nodes=[_as_view(node) for node in nodes])


def _merged(first: Node, lookup: Node) -> Node | None:
    table, x, y = lookup["table"], first.output, lookup.output
    if first.op == "lookup":
        attributes = {**first.attributes, "table": table[first["table"].view(np.uint8)]}
        return replace(first, output=y, attributes=attributes)
    if first.op not in _CLAMPING or (x.dtype, y.dtype) != ("int8", "int8") or not x.q.equals(y.q):
        return None
    low, high = table.min(), table.max()
    if not np.array_equal(table, np.arange(256, dtype=np.uint8).view(np.int8).clip(low, high)):
        return None
    limits = fixedpoint.dequantize(np.clip(fixedpoint.output_range(first), low, high), y.q)
    return replace(first, output=y, clamp=(float(limits[0]), float(limits[1])))


def _as_view(node: Node) -> Node:
    if node.op == "lookup" and np.array_equal(node["table"].view(np.uint8), np.arange(256)):
        return replace(node, op="reshape")
    return node
