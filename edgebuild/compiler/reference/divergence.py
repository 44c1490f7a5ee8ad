"""Finds the layer at which a wrong result first goes wrong."""

from collections.abc import Iterable, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Node
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.runtimes import exactly_known, trace
from edgebuild.compiler.reference.samples import absolute_errors, allowed_error

NOT_WITH_STATE = "the layer is not looked for in a model that keeps state"


def first_difference(
    path: str,
    graph: Graph,
    inputs: Sequence[Array],
    results: Iterable[tuple[Sequence[Node], bytes]],
    tolerance: float,
) -> str:
    """Names the first layer that differs.

    `results` are the outputs for `inputs` of layers, or of several fused into one, in running order.
    """
    expected, exact = trace(path, graph, inputs), exactly_known(graph)
    for nodes, content in results:
        tensor, order = nodes[-1].output.origin or (nodes[-1].output, None)
        if tensor not in expected:  # a part of an operator; the last part speaks for all
            continue
        wanted = (
            expected[tensor].reshape(tensor.shape).transpose(order or range(len(tensor.shape))).reshape(-1)
        )
        errors = absolute_errors(wanted, np.frombuffer(content, wanted.dtype))
        if wrong := int((errors > allowed_error(wanted, tensor in exact, tolerance)).sum()):
            names = " + ".join(dict.fromkeys(repr(node.name) for node in nodes))
            return (
                f"the first layer that differs is {names} ({' + '.join(node.label for node in nodes)}): "
                f"{wrong} of its {wanted.size} values, by up to {errors.max():.3g}"
            )
    return "built anew and run layer by layer, no layer differs, so the fault is in none of the kernels"
