"""Finds which values each input of a model is meant to take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor, decomposed, innermost, needed_nodes
from edgebuild.compiler.ir.interpreter import initial_state, run_nodes
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops.fitted import Fitted
from edgebuild.compiler.ops.integers import output_range

_MOST_SPECIAL = 16


@dataclass(frozen=True)
class Range:
    low: float
    high: float  # included
    rest: float = 0.0  # the value that stands for no signal
    is_signal: bool = True  # neighbouring values mean nearly the same
    is_open: bool = False  # nothing is known of it, and values beyond it are valid too
    special: tuple[float, ...] = ()  # that the model compares it with
    rows: tuple[int, int] | None = None  # the first and last index, if the model turns floats into such
    # For elements that a classical model reads, such values as it was fitted to.
    usual: Mapping[int, Array] = field(default_factory=dict)


def input_ranges(graph: Graph) -> list[Range]:
    # Far from the usual values, a cast, a power or a shift has no defined result.
    may_open = not any(node.operator.is_partial(node) for node in innermost(graph.nodes))
    ranges: dict[Tensor, Range] = {}
    for tensor in graph.inputs:
        find = _float_range if tensor.dtype.startswith("float") else _whole_range
        ranges[tensor] = replace(find(graph, tensor, ranges, may_open), usual=_usual_values(graph, tensor))
    return list(ranges.values())


def _float_range(graph: Graph, tensor: Tensor, earlier: dict[Tensor, Range], may_open: bool) -> Range:
    """Returns what the model's own quantisation of the input covers, else -1 to 1."""
    for node in graph.nodes:
        if node.has(Trait.QUANTIZES) and node.inputs[0] is tensor:
            scale, zero_point = node.output.q.scale, node.output.q.zero_point
            low, high = ((limit - zero_point) * scale for limit in output_range(node))
            return Range(low, high)
    special, rows = _compared_with(graph, tensor), _index_range(graph, tensor, earlier)
    return Range(-1.0, 1.0, is_open=may_open and not rows, special=special, rows=rows)


def _whole_range(graph: Graph, tensor: Tensor, earlier: dict[Tensor, Range], may_open: bool) -> Range:
    if tensor.dtype == "bool":
        return Range(0, 1, is_signal=False, special=(0, 1))
    lowest, highest = tensor.element_type.lowest, tensor.element_type.highest
    if any(node.has(Trait.DIVIDES) for node in _readers(graph.nodes, {tensor}, lambda _: False)):
        return Range(1, 99, is_signal=False)  # no runtime divides by zero
    if tensor.quantization:
        return Range(lowest, highest, rest=tensor.q.zero_point)
    special = _compared_with(graph, tensor)
    if rows := _index_range(graph, tensor, earlier):
        special = tuple(value for value in special if rows[0] <= value <= rows[1])
        return Range(*rows, is_signal=False, special=special)
    if tensor.element_type.bits <= 16:  # pixels or sound
        return Range(lowest, highest, special=special)
    return Range(0, 1, is_signal=False, is_open=may_open, special=special)


def _readers(
    nodes: Sequence[Node], tensors: set[Tensor], passes_on: Callable[[Node], bool]
) -> Iterator[Node]:
    """Yields the nodes that read one of the tensors, also in regions. What they pass on joins the set."""
    for node in decomposed(nodes):
        if not tensors.intersection(node.inputs):
            continue
        yield node
        tensors.update(node.outputs if passes_on(node) else ())
        tensors.update(inner for outer, inner in node.operator.bindings(node) if outer in tensors)
        for region in node.operator.regions:
            yield from _readers(region.nodes, tensors, passes_on)


def _keeps_values(node: Node) -> bool:
    """Says whether a node's result is made of its inputs' values. A gather's is, by constant indices."""
    is_gather = node.operator.index_bound(node) is not None
    return node.has(Trait.KEEPS_VALUES) or (is_gather and _indices(node).is_constant)


def _compared_with(graph: Graph, tensor: Tensor) -> tuple[float, ...]:
    """Returns the constants that the model compares an input with, and values on both sides of them."""
    found = [
        float(value)
        for node in _readers(graph.nodes, {tensor}, _keeps_values)
        for other in node.inputs
        if node.has(Trait.COMPARES) and other.is_constant and not isinstance(node.operator, Fitted)
        for value in np.unique(other.value)[:_MOST_SPECIAL]
    ]
    near = [*found, *(value + 1 for value in found), *(value - 1 for value in found)]
    lowest, highest = max(tensor.element_type.lowest, -(2**24)), min(tensor.element_type.highest, 2**24)
    return tuple(dict.fromkeys(value for value in near if lowest <= value <= highest))[:_MOST_SPECIAL]


def _usual_values(graph: Graph, tensor: Tensor) -> dict[int, Array]:
    """Returns values for the elements of an input that reach a fitted operator, such as a tree, unchanged."""
    if not any(isinstance(node.operator, Fitted) for node in graph.nodes):
        return {}
    # Elements are followed by numbering them from 1, as padding is 0.
    numbers = {tensor: np.arange(1, tensor.size + 1).astype(tensor.dtype).reshape(tensor.shape)}
    usual: dict[int, Array] = {}
    for node in graph.nodes:
        if isinstance(node.operator, Fitted) and node.inputs[0] in numbers:
            values = node.operator.usual_values(node)
            for at, number in enumerate(numbers[node.inputs[0]].flat):
                if 0 < number <= tensor.size and values[at % len(values)].size:
                    usual.setdefault(int(number) - 1, values[at % len(values)])
        elif _keeps_values(node) and all(x.is_constant or x in numbers for x in node.inputs):
            numbers.update(zip(node.outputs, run_nodes([node], numbers, node.outputs), strict=True))
    return usual


def _index_range(graph: Graph, tensor: Tensor, earlier: dict[Tensor, Range]) -> tuple[int, int] | None:
    """Returns the least and greatest value for which the indices made from an input are in their tables."""

    def computes_indices(node: Node) -> bool:
        is_plain = node.has(Trait.ELEMENTWISE) and not node.is_quantized and node.output.dtype != "bool"
        return _keeps_values(node) or is_plain

    reached = {tensor}
    readers = list(_readers(graph.nodes, reached, computes_indices))
    gathers = [node for node in readers if node.operator.index_bound(node) and _indices(node) in reached]
    if not gathers:
        return None
    last = int(min(max(_bound(node) for node in gathers) - 1, tensor.element_type.highest))
    outermost = set(decomposed(graph.nodes))
    last = min([last, *(_bound(node) - 1 for node in gathers if node not in outermost)])
    fits = _Fit(graph, tensor, earlier, [node for node in gathers if node in outermost])
    first = next((value for value in range(min(last, _MOST_SPECIAL) + 1) if fits(value)), None)
    if first is None:
        return None
    good, bad = first, last + first + 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (
            (middle, bad) if middle <= tensor.element_type.highest and fits(middle) else (good, middle)
        )
    return first, good


def _indices(node: Node) -> Tensor:
    return node.operator.indices_of(node)


def _bound(node: Node) -> int:
    return node.operator.index_bound(node) or 0


class _Fit:
    """Says whether all indices are inside their tables if one input is filled with a value."""

    def __init__(
        self, graph: Graph, tensor: Tensor, earlier: dict[Tensor, Range], gathers: list[Node]
    ) -> None:
        self._tensor = tensor
        self._gathers = gathers
        self._indices = list(map(_indices, gathers))
        self._nodes = needed_nodes(list(decomposed(graph.nodes)), self._indices)
        self._given = initial_state(graph)
        for other in graph.inputs:
            self._given[other] = np.full(
                other.shape, earlier[other].high if other in earlier else 0, other.dtype
            )

    def __call__(self, value: int) -> bool:
        filled = np.full(self._tensor.shape, value, self._tensor.dtype)
        indices = run_nodes(self._nodes, {**self._given, self._tensor: filled}, self._indices)
        pairs = zip(indices, self._gathers, strict=True)
        return all(values.min() >= 0 and values.max() < _bound(node) for values, node in pairs)
