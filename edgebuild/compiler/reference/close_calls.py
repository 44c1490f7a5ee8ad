"""Finds the samples on which float rounding decides a ranking, such as a detector's order of boxes.

Right code may then give wholly other outputs than the reference does.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor, decomposed
from edgebuild.compiler.ir.interpreter import run_node, run_nodes, values_of
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference import runs
from edgebuild.compiler.reference.runtimes import Runtime

_NUDGE = 1e-5  # of each value: well above what the rounding of a deep network comes to
_DRAWS = 2  # each is tried in both directions
_AT_ONCE = 64  # samples whose scores a runtime is asked for
_OWN_BUDGET = 10**9  # operations in numpy


def find_close_calls(
    graph: Graph, runtime: Runtime, inputs: Sequence[Array], is_sequence: bool | Array
) -> Array | None:
    """Says for each sample and output whether it depends on such a ranking, if the model has any."""
    nodes = list(decomposed(graph.nodes))
    rankers = [node for node in nodes if node.has(Trait.RANKS)]
    exact = runs.exact_tensors(graph) if rankers else set()
    rounded = {x for node in rankers for x in node.inputs if x not in exact and _is_computed_float(x)}
    rankers = [node for node in rankers if rounded.intersection(node.inputs)]
    if not rankers:
        return None
    reached = [_reached_from(nodes, node) for node in rankers]
    affects = np.array([[y in tensors for y in graph.outputs] for tensors in reached])
    wanted = [x for node in rankers for x in (*node.inputs, node.output)]
    sources, tail = _tail(graph, nodes, wanted, set().union(*reached))
    nudger = _Nudger(rounded, keeps_ties=graph.is_quantized)
    rows = []
    for given in _values(graph, runtime, inputs, is_sequence, sources):
        values = dict(zip(wanted, run_nodes(tail, given, wanted), strict=True))
        rows.append(affects[[nudger.upsets(node, values) for node in rankers]].any(0))
    return np.stack(rows)


def _is_computed_float(tensor: Tensor) -> bool:
    return tensor.element_type.kind == "float" and not tensor.is_constant


def _reached_from(nodes: Sequence[Node], start: Node) -> set[Tensor]:
    reached = set(start.outputs)
    for node in nodes:
        reached.update(node.outputs if reached.intersection(node.inputs) else ())
    return reached


def _tail(
    graph: Graph, nodes: Sequence[Node], wanted: Sequence[Tensor], ranked: set[Tensor]
) -> tuple[list[Tensor], list[Node]]:
    """Returns the last tensors of the file before any ranking, and the nodes from those to `wanted`."""
    known = set(runs.file_tensors(graph)) - ranked
    needed, tail = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs) - known:
            tail.append(node)
            needed.update(node.inputs)
    return [tensor for tensor in runs.file_tensors(graph) if tensor in needed & known], tail[::-1]


def _values(
    graph: Graph,
    runtime: Runtime,
    inputs: Sequence[Array],
    is_sequence: bool | Array,
    sources: Sequence[Tensor],
) -> Iterator[runs.Values]:
    """Yields the inputs and the `sources` of each sample. For a large model, a runtime computes them."""
    count = len(inputs[0])
    if graph.states or runtime.is_by_layer or not sources or count * runs.cost_in_numpy(graph) < _OWN_BUDGET:
        run = runs.OwnRun(graph)
        for row, continues in zip(runs.rows_of(inputs), np.broadcast_to(is_sequence, count), strict=True):
            run = run if continues else runs.OwnRun(graph)
            yield run.values(row)
        return
    tensors = [*graph.inputs, *sources]
    for start in range(0, count, _AT_ONCE):
        some = [array[start : start + _AT_ONCE] for array in inputs]
        for row in runs.rows_of([*some, *runtime.run(some, tensors=sources).values]):
            yield {x: values.reshape(x.shape) for x, values in zip(tensors, row, strict=True)}


class _Nudger:
    def __init__(self, rounded: set[Tensor], keeps_ties: bool) -> None:
        """`keeps_ties` is for a quantised model, whose equal values come from equal integers."""
        self._rounded = rounded
        self._keeps_ties = keeps_ties

    def upsets(self, node: Node, values: runs.Values) -> bool:
        """Says whether a ranking chooses other places when its inputs are slightly different."""
        given, random = values_of(node.inputs, values), np.random.default_rng(0)
        for _ in range(_DRAWS):
            pairs = zip(node.inputs, given, strict=True)
            nudges = [self._nudge(array, random) if x in self._rounded else 0 for x, array in pairs]
            for way in (1, -1):
                moved = [np.asarray(array + way * nudge) for array, nudge in zip(given, nudges, strict=True)]
                if (np.abs(run_node(node, moved)[0] - values[node.output]) >= 1).any():
                    return True
        return False

    def _nudge(self, values: Array, random: np.random.Generator) -> Array:
        """Returns an error for each value. A whole number has none: it is a limit, or it masks."""
        if self._keeps_ties:
            distinct, places = np.unique(values, return_inverse=True)
            shares = random.uniform(-1, 1, distinct.size)[places].reshape(values.shape)
        else:
            shares = random.uniform(-1, 1, values.shape)
        sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
        # A value may be small because larger terms cancel.
        nudges = _NUDGE * shares * (sizes + min(np.median(sizes), 1))
        return np.where(sizes == np.rint(sizes), 0, nudges).astype(values.dtype)
