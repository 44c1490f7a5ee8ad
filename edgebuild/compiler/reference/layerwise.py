"""Compares one layer's result with what a witness gives for the same inputs."""

from collections.abc import Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.interpreter import run_node
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference import tips
from edgebuild.compiler.reference.runs import OwnRun, Values
from edgebuild.errors import MismatchError
from edgebuild.units import shortened

FLOAT_TOLERANCE = 1e-3  # of a float layer's largest magnitude
_NOISE = 1e-6  # of the largest magnitude so far: where large values cancel, their rounding errors are left
_STEPS_OF_SHORTS = 16  # kernels for 16 bits keep some 16 bits of their factors and tables
# A value that rounds the other way changes all later rounds, so only a loop's mean error is judged.
_SHARE_IN_LOOPS = 1 / 128  # of the type's range


class Judge:
    """Judges the layers of one run, in order."""

    def __init__(self, witness: str) -> None:
        self._witness = witness
        self._peak = 1.0

    def compare(
        self, node: Node, y: Tensor, ours: Array, theirs: Array, steps: Array | float = 1.0, slack: float = 0
    ) -> None:
        """Raises MismatchError if floats differ by over rounding and `slack`, or integers by over `steps`."""
        is_float = y.dtype.startswith("float")
        real = y.q.real_values(ours) if y.quantization and not is_float else ours.astype(np.float64)
        size = float(np.abs(real[np.isfinite(real)]).max(initial=0))
        if is_float or y.quantization:
            self._peak = max(self._peak, size)
        allowed: Array | float
        if is_float:
            allowed = max(FLOAT_TOLERANCE * size, _NOISE * self._peak, slack)
        elif y.quantization:
            allowed = steps + _NOISE * self._peak / y.q.scale
        else:
            allowed = steps
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(np.abs(ours.astype(np.float64) - theirs))
        worst = np.argmax(errors - allowed)
        error, limit = errors.flat[worst], np.broadcast_to(allowed, errors.shape).flat[worst]
        if error > limit:
            raise MismatchError(
                f"layer {shortened(node.name)!r} differs from {self._witness} by {error:.3g}, where "
                f"{limit:.3g} is allowed"
            )


def _rounds_in_a_loop(node: Node) -> bool:
    return node.operator.most_rounds > 1 and any(region.is_quantized for region in node.operator.regions)


def check(graph: Graph, inputs: Sequence[Array], runtime: str, theirs: Values) -> None:
    """Runs each of our layers on the runtime's inputs to it, and compares the results."""
    judge = Judge(f"{runtime}'s")

    def compute(node: Node, given: list[Array]) -> list[Array]:
        results = run_node(node, given)
        slack = tips.slack_of_layer(node, given, results)
        for at, y in enumerate(node.outputs):
            if y in theirs:
                expected = theirs[y].reshape(y.shape)
                if (expected.dtype.name, y.dtype) == ("uint8", "int8"):
                    expected = np.asarray(expected ^ 128).view(np.int8)
                if _rounds_in_a_loop(node) and y.dtype in ("int8", "int16"):
                    mean_error = np.abs(results[at] - expected.astype(np.float64)).mean()
                    steps = _SHARE_IN_LOOPS * 2**y.element_type.bits
                    judge.compare(node, y, expected, expected + mean_error, steps)
                else:
                    steps = _STEPS_OF_SHORTS if y.dtype == "int16" and y.quantization else 1.0
                    judge.compare(node, y, results[at], expected, steps, slack[at])
                results[at] = expected
        return results

    OwnRun(graph, compute).values(inputs)
