"""Finds the parts of an output that were computed apart, such as a detector's boxes and its scores."""

from collections.abc import Mapping

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.interpreter import run_node
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array

CONSTANT = 0  # the number of the part that no input affects

_DECADES = 100  # more than float32 spans
_DEAD_DECADES = 6


def parts_of_outputs(graph: Graph, for_quantizing: bool = False) -> list[Array]:
    """Returns, for each output, the number of the part that each element belongs to.

    `for_quantizing`, a last layer's channels are also told apart by the size of their weights. What is a
    million times smaller than the rest is then taken for dead, and is no part of its own.
    """
    wanted, tail = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.output in wanted and (_moves(node) or _factors(node) is not None):
            tail.append(node)
            wanted.update(node.inputs)
    numbers = _Numbers(_DEAD_DECADES if for_quantizing else _DECADES)
    for node in graph.nodes if for_quantizing else ():
        if node.output in wanted and node.has(Trait.WEIGHTED) and node.inputs[1].is_constant:
            numbers.split_channels(node)
    for node in reversed(tail):
        numbers.follow(node)
    return [numbers.of(output) for output in graph.outputs]


def _moves(node: Node) -> bool:
    return node.has(Trait.KEEPS_VALUES | Trait.QUANTIZES | Trait.DEQUANTIZES)


def _factors(node: Node) -> Array | None:
    """Returns what a node multiplies its one computed input by, if it only scales and shifts it."""
    if sorted(tensor.is_constant for tensor in node.inputs) != [False, True] or node.operator.rounding:
        return None
    constant_is_second = node.inputs[1].is_constant
    affine = node.operator.as_affine(node.inputs[constant_is_second].value, constant_is_second)
    return None if affine is None else affine[0]


class _Numbers:
    def __init__(self, dead_decades: int) -> None:
        self._dead_decades = dead_decades
        self._known: dict[Tensor, Array] = {}
        self._count = CONSTANT

    def of(self, tensor: Tensor) -> Array:
        if tensor not in self._known:
            self._count += 1
            number = CONSTANT if tensor.is_constant else self._count
            self._known[tensor] = np.broadcast_to(np.int32(number), tensor.shape)
        return self._known[tensor]

    def follow(self, node: Node) -> None:
        if not node.has(Trait.ELEMENTWISE):
            self._known[node.output] = self._moved(node)
            return
        (source,) = (tensor for tensor in node.inputs if not tensor.is_constant)
        numbers = np.broadcast_to(self.of(source), node.output.shape)
        factors = _factors(node)
        self._known[node.output] = numbers if factors is None else self._split(numbers, factors)

    def split_channels(self, layer: Node) -> None:
        weights = layer.inputs[1].in_float().value
        sizes = np.linalg.norm(weights.reshape(len(weights), -1), axis=1)
        factors = sizes.reshape(layer.operator.channel_shape(layer))
        self._known[layer.output] = self._split(self.of(layer.output), factors)

    def _moved(self, node: Node) -> Array:
        twins: Mapping[Tensor, Tensor] = {
            x: Tensor("", x.shape, "int32") for x in (*node.inputs, node.output)
        }
        return run_node(node.renamed(twins), [self.of(tensor) for tensor in node.inputs])[0]

    def _split(self, numbers: Array, factors: Array) -> Array:
        """Gives elements whose factors are orders of magnitude apart numbers of their own."""
        sizes = np.nan_to_num(np.abs(factors.astype(np.float64)))
        with np.errstate(all="ignore"):
            decades = np.nan_to_num(np.log10(sizes.max() / sizes)).clip(0, _DECADES - 1).astype(np.int64)
        decades = np.where(decades < self._dead_decades, decades, 0)
        if not decades.any():
            return numbers
        pairs, new = np.unique(numbers.astype(np.int64) * _DECADES + decades, return_inverse=True)
        first = self._count + 1
        self._count += len(pairs)
        is_constant = (numbers == CONSTANT) | (sizes == 0)
        return np.where(is_constant, CONSTANT, first + new.reshape(numbers.shape)).astype(np.int32)
