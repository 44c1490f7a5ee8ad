"""Replaces each operator for which there is no kernel by its parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgebuild.compiler.ir.graph import Graph, Node
from edgebuild.compiler.ops.fused import Group
from edgebuild.compiler.passes.target import Kernels


def decompose(graph: Graph, kernels: Kernels) -> Graph:
    return replace(graph, nodes=list(_decomposed(graph.nodes, kernels)))


def _decomposed(nodes: Sequence[Node], kernels: Kernels) -> Iterator[Node]:
    for node in nodes:
        if node.parts is None or kernels.cost(Group([node])) is not None:
            yield node
        else:
            parts = [
                part if part.layer == node.layer else replace(part, layer=node.layer) for part in node.parts
            ]
            yield from _decomposed(parts, kernels)
