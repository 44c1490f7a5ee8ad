"""Cuts a graph into layers, the same on every target. Any number of tensors may cross a cut."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.codegen.program import Call
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.passes.fusion import fuse


@dataclass(frozen=True)
class Layer:
    nodes: list[Node]
    crossing: list[Tensor]  # the cut after it

    @property
    def name(self) -> str:
        return next((node for node in self.nodes if node.op != "reshape"), self.nodes[0]).name


def cut(graph: Graph) -> list[Layer]:
    """Cuts fall between kernels, at tensors of the model's own. A reshape joins the layer before it."""
    groups: list[list[Node]] = [[]]
    for group in fuse(graph):
        nodes = groups[-1]
        is_whole = (
            nodes and nodes[-1].output.index is not None and any(node.op != "reshape" for node in nodes)
        )
        if is_whole and (group.anchor.op != "reshape" or group.output.index is None):
            groups.append([])
        groups[-1] += group.nodes
    last_use = {tensor: at for at, nodes in enumerate(groups) for node in nodes for tensor in node.inputs}
    last_use.update(dict.fromkeys(graph.outputs, len(groups)))
    layers, alive = [], list(graph.inputs)
    for at, nodes in enumerate(filter(None, groups)):
        alive = [each for each in (*alive, *(node.output for node in nodes)) if last_use.get(each, 0) > at]
        layers.append(Layer(nodes, alive))
    return [*layers[:-1], replace(layers[-1], crossing=list(graph.outputs))] if layers else []


def labelled(graph: Graph, layers: list[Layer]) -> Graph:
    """With each node's layer among its attributes, where rewrites leave it."""
    numbers = {node: number for number, layer in enumerate(layers) for node in layer.nodes}
    nodes = [replace(node, attributes={**node.attributes, "layer": numbers[node]}) for node in graph.nodes]
    return replace(graph, nodes=nodes)


def layer_of_each(calls: list[Call], count: int) -> list[int]:
    """For a labelled graph's program. A change of layout counts for the layer that needs it."""
    numbers, following = [], count - 1
    for call in reversed(calls):
        labels = (node["layer"] for node in call.group.nodes if "layer" in node.attributes)
        numbers.append(following := next(labels, following))
    return numbers[::-1]


def batch_size(graph: Graph) -> int:
    """The first dimension that all inputs share, and that the outputs keep."""
    firsts = {tensor.shape[0] if len(tensor.shape) > 1 else 1 for tensor in graph.inputs}
    firsts |= {tensor.shape[0] if tensor.shape else 1 for tensor in graph.outputs}
    return firsts.pop() if len(firsts) == 1 else 1


def sample_shape(tensor: Tensor, batch: int, dtype: str) -> list[int]:
    """In elements of `dtype`: a wider type has a further dimension."""
    widths = np.dtype(tensor.dtype).itemsize // np.dtype(dtype).itemsize
    if tensor.shape[:1] == (batch,):
        shape = list(tensor.shape[1:])
    else:
        shape = list(tensor.shape) if batch == 1 else [math.ceil(tensor.size / batch)]
    return [*shape, widths] if widths > 1 else shape
