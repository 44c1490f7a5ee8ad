"""Cuts a graph into layers, the same on every target. Any number of tensors may cross a cut."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.codegen.calls import Call
from edgebuild.compiler.codegen.selection import Selector
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.passes.fusion import groups_of
from edgebuild.compiler.passes.pipeline import run_passes, to_kernels


@dataclass(frozen=True)
class Layer:
    nodes: list[Node]
    crossing: list[Tensor]  # the cut after it

    @property
    def name(self) -> str:
        return next((node for node in self.nodes if not node.has(Trait.VIEW)), self.nodes[0]).name


def prepared(graph: Graph) -> Graph:
    """Returns the graph in which each node has a kernel, on any target."""
    return run_passes(graph, to_kernels(Selector()))


def cut(graph: Graph) -> list[Layer]:
    """Cuts between kernels, at tensors of the model's own. A reshape joins the layer before it."""
    groups: list[list[Node]] = [[]]
    for group in groups_of(graph, Selector()):
        nodes = groups[-1]
        has_work = not all(node.has(Trait.VIEW) for node in nodes)
        is_whole = has_work and any(tensor.index is not None for tensor in nodes[-1].outputs)
        if is_whole and (not group.anchor.has(Trait.VIEW) or group.output.index is None):
            groups.append([])
        groups[-1] += group.nodes
    groups = _with_states_whole(graph, groups)
    last_use = {tensor: at for at, nodes in enumerate(groups) for node in nodes for tensor in node.inputs}
    last_use.update(dict.fromkeys(graph.outputs, len(groups)))
    layers, alive = [], list(graph.inputs)
    for at, nodes in enumerate(filter(None, groups)):
        written = [tensor for node in nodes for tensor in node.outputs]
        alive = [tensor for tensor in (*alive, *written) if last_use.get(tensor, 0) > at]
        layers.append(Layer(nodes, alive))
    return [*layers[:-1], replace(layers[-1], crossing=list(graph.outputs))] if layers else []


def _with_states_whole(graph: Graph, groups: list[list[Node]]) -> list[list[Node]]:
    """Joins the layers from a state's first use to its last, since nothing flows back across a cut."""
    joined_to_previous: set[int] = set()
    for old, new in graph.states:
        places = [
            at
            for at, nodes in enumerate(groups)
            if any(old in node.inputs or new in node.outputs for node in nodes)
        ]
        if places:
            joined_to_previous.update(range(places[0] + 1, places[-1] + 1))
    joined: list[list[Node]] = []
    for at, nodes in enumerate(groups):
        if at not in joined_to_previous:
            joined.append([])
        joined[-1] += nodes
    return joined


def labelled(graph: Graph, layers: list[Layer]) -> Graph:
    """Gives each node the number of its layer. Passes keep that, and fuse nothing across layers."""
    numbers = {node: number for number, layer in enumerate(layers) for node in layer.nodes}
    nodes = [replace(node, layer=numbers[node]) for node in graph.nodes]
    return replace(graph, nodes=nodes)


def layer_of_each(calls: list[Call], count: int) -> list[int]:
    """Returns the layer of each call, by its labels. A change of layout counts for the next layer."""
    numbers, following = [], count - 1
    for call in reversed(calls):
        labels = (node.layer for node in call.group.nodes if node.layer is not None)
        numbers.append(following := next(labels, following))
    return numbers[::-1]


def batch_size(graph: Graph) -> int:
    """Returns the first dimension that all inputs share, and that the outputs keep."""
    firsts = {tensor.shape[0] if len(tensor.shape) > 1 else 1 for tensor in graph.inputs}
    firsts |= {tensor.shape[0] if tensor.shape else 1 for tensor in graph.outputs}
    return firsts.pop() if len(firsts) == 1 else 1


def sample_shape(tensor: Tensor, batch: int, dtype: str) -> list[int]:
    """Returns the shape of one sample in elements of `dtype`: a wider type has a further dimension."""
    widths = np.dtype(tensor.dtype).itemsize // np.dtype(dtype).itemsize
    if tensor.shape[:1] == (batch,):
        shape = list(tensor.shape[1:])
    else:
        shape = list(tensor.shape) if batch == 1 else [math.ceil(tensor.size / batch)]
    return [*shape, widths] if widths > 1 else shape
