"""Where a runtime rounds in another way, our own run is the reference, and it vouches for each layer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.interpreter import run_node, values_of
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.types import Array
from edgebuild.errors import MismatchError

FLOAT_TOLERANCE = 1e-3  # of a float layer's largest magnitude
_NUDGE = 0.01  # steps; far more than float rounding moves a value, and far less than quantising does
_SLACK_SAMPLES = 32


def check(
    path: str, runtime: str, graph: Graph, inputs: Sequence[Array], theirs: Mapping[Tensor, Array]
) -> None:
    """Runs each of our layers on the runtime's inputs to it."""
    peak = 1.0  # where large values cancel, their rounding errors are what is left
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node, y, ours in _run_with(graph, values):
        if y not in theirs:
            continue
        expected = theirs[y].reshape(y.shape)
        is_shifted = (expected.dtype.name, y.dtype) == ("uint8", "int8")
        values[y] = np.asarray(expected ^ 128).view(np.int8) if is_shifted else expected
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(np.abs(ours.astype(np.float64) - values[y])).max()
        allowed = 1.0
        if y.dtype.startswith("float"):
            size = float(np.abs(ours[np.isfinite(ours)]).max(initial=0))
            peak = max(peak, size)
            allowed = FLOAT_TOLERANCE * max(size, FLOAT_TOLERANCE * peak)
        if error > allowed:
            raise MismatchError(
                f"{path}: layer {node.name!r} differs from {runtime}'s by {error:g}, where {allowed:g} is "
                "allowed; this is a fault in edgebuild, please report it with the model"
            )


def _run_with(graph: Graph, values: dict[Tensor, Array]) -> Iterator[tuple[Node, Tensor, Array]]:
    """Yields each result as it is put into `values`, where the caller may replace it."""
    for node in graph.nodes:
        for tensor, result in zip(node.outputs, run_node(node, values_of(node.inputs, values)), strict=True):
            values[tensor] = result
            yield node, tensor, result


def rounding_slack(graph: Graph, inputs: Sequence[Array], exact: Sequence[bool]) -> list[float] | None:
    """Returns how far each output moves when float results that are quantised again tip the other way.

    Integer layers can turn one such step into several. This tips far more of them than rounding would.
    """
    computed: set[Tensor] = set()  # by float arithmetic, or from such a result
    for node in graph.nodes:
        is_float = node.output.dtype == "float32" and not node.has(Trait.VIEW | Trait.DEQUANTIZES)
        if is_float or computed.intersection(node.inputs):
            computed.update(node.outputs)
    tipping = {node for node in graph.nodes if node.has(Trait.QUANTIZES) and node.inputs[0] in computed}
    if not tipping or graph.states:
        return None
    slack = [_step(graph, tensor) for tensor in graph.outputs]
    for row in range(min(len(inputs[0]), _SLACK_SAMPLES)):
        low, high = (
            _run(graph, [array[row, ...] for array in inputs], tipping, way * _NUDGE) for way in (-1, 1)
        )
        moves = (
            np.nan_to_num(np.abs(a.astype(np.float64) - b)).max() for a, b in zip(low, high, strict=True)
        )
        slack = list(map(max, slack, map(float, moves)))
    return [0.0 if is_exact else 1.001 * move for move, is_exact in zip(slack, exact, strict=True)]


def _step(graph: Graph, output: Tensor) -> float:
    for node in reversed(graph.nodes):
        if node.output is output and node.has(Trait.VIEW | Trait.PERMUTES | Trait.DEQUANTIZES):
            output = node.inputs[0]
            if node.has(Trait.DEQUANTIZES):
                return output.q.scale
    return 0.0


def _run(graph: Graph, inputs: Sequence[Array], tipping: set[Node], steps: float) -> list[Array]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        given = values_of(node.inputs, values)
        if node in tipping:
            given = [given[0] + steps * node.output.q.scale]
        values.update(zip(node.outputs, run_node(node, given), strict=True))
    return [values.get(tensor, np.zeros(())) for tensor in graph.outputs]
