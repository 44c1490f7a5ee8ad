"""Where a runtime rounds in another way, our own run is the reference, and it vouches for each layer."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Array, Graph, Node, Tensor
from edgebuild.compiler.ir.interpreter import run_node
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
    for node in graph.nodes:
        y = node.output
        ours = values[y] = run_node(node, [values[x] if x.data is None else x.data for x in node.inputs])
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


def rounding_slack(graph: Graph, inputs: Sequence[Array], exact: Sequence[bool]) -> list[float] | None:
    """For each output: how far it moves when float results that are quantised again tip the other way.

    Integer layers can turn one such step into several. This tips far more of them than rounding would.
    """
    computed = {node.output for node in graph.nodes if node.has_float_kernel or node.op == "formula"}
    for node in graph.nodes:
        computed.update([node.output] if computed.intersection(node.inputs) else ())
    tipping = {node for node in graph.nodes if node.op == "quantize" and node.inputs[0] in computed}
    tipping = {node for node in tipping if node.inputs[0].dtype == "float32"}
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
    return [0.0 if is_exact else 1.001 * each for each, is_exact in zip(slack, exact, strict=True)]


def _step(graph: Graph, output: Tensor) -> float:
    for node in reversed(graph.nodes):
        if node.output is output and node.op in ("reshape", "transpose", "dequantize"):
            output = node.inputs[0]
            if node.op == "dequantize":
                return output.q.scale
    return 0.0


def _run(graph: Graph, inputs: Sequence[Array], tipping: set[Node], steps: float) -> list[Array]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        given = [values[x] if x.data is None else x.data for x in node.inputs]
        values[node.output] = run_node(
            node, [given[0] + steps * node.output.q.scale] if node in tipping else given
        )
    return [values.get(tensor, np.zeros(())) for tensor in graph.outputs]
