"""Inputs for a model, drawn from a seed."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor, decomposed
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops.integers import output_range
from edgebuild.errors import InputError
from edgebuild.units import format_bytes

MAX_BYTES = 1024**3  # of all samples, unpacked


def seeded_inputs(graph: Graph, count: int, seed: int) -> list[Array]:
    """Returns `count` samples for each input. A larger count starts with the same ones."""
    total = count * sum(tensor.nbytes for tensor in graph.inputs)
    if total > MAX_BYTES:
        raise InputError(
            f"{count} trials need {format_bytes(total)} of inputs, over the limit of "
            f"{format_bytes(MAX_BYTES)}; "
            "lower `trials`"
        )
    arrays = []
    for position, tensor in enumerate(graph.inputs):
        random, shape = np.random.default_rng([seed, position]), (count, *tensor.shape)
        if tensor.dtype.startswith("float"):
            arrays.append(random.uniform(*_float_range(graph, tensor), shape).astype(tensor.dtype))
        else:
            arrays.append(random.integers(*_whole_range(graph, tensor), shape).astype(tensor.dtype))
    return arrays


def _whole_range(graph: Graph, tensor: Tensor) -> tuple[int, int]:
    """Returns all that a byte or a quantised type holds. Any other integer is likely an index."""
    if tensor.dtype != "bool" and any(
        node.has(Trait.DIVIDES) for node in _readers(graph.nodes, {tensor}, Trait.NONE)
    ):
        return 1, 100  # no runtime divides by zero
    if tensor.dtype in ("int8", "uint8") or tensor.quantization:
        return int(tensor.element_type.lowest), int(tensor.element_type.highest) + 1
    bounds = (node.operator.index_bound(node) for node in _readers(graph.nodes, {tensor}, Trait.KEEPS_VALUES))
    return 0, next(filter(None, bounds), 2)


def _readers(nodes: Sequence[Node], tensors: set[Tensor], through: Trait) -> Iterator[Node]:
    """Yields the nodes that read one of the tensors: also in regions, and behind nodes with a trait."""
    for node in decomposed(nodes):
        if not tensors.intersection(node.inputs):
            continue
        yield node
        tensors.update(node.outputs if node.has(through) else ())
        tensors.update(inner for outer, inner in node.operator.bindings(node) if outer in tensors)
        for region in node.operator.regions:
            yield from _readers(region.nodes, tensors, through)


def _float_range(graph: Graph, tensor: Tensor) -> tuple[float, float]:
    """Returns what the model's own quantisation of the input covers, else -1 to 1."""
    for node in graph.nodes:
        if node.has(Trait.QUANTIZES) and node.inputs[0] is tensor:
            low, high = output_range(node)
            scale, zero_point = node.output.q.scale, node.output.q.zero_point
            return (low - zero_point) * scale, (high - zero_point) * scale
    return -1.0, 1.0
