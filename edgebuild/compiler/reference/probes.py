"""Inputs for a model, drawn from a seed."""

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Array, Graph, Tensor
from edgebuild.errors import InputError
from edgebuild.units import format_bytes

MAX_BYTES = 1024**3  # of all samples, unpacked


def seeded_inputs(graph: Graph, count: int, seed: int) -> list[Array]:
    """For each input, `count` samples. A larger count starts with the same ones."""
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
    """All that a byte holds. A wider integer is likely an index, and stays within the table that it reads."""
    if tensor.dtype != "bool" and any(
        node.label in ("div", "mod") and tensor in node.inputs for node in graph.nodes
    ):
        return 1, 100  # no runtime divides by zero
    if tensor.dtype in ("int8", "uint8"):
        return np.iinfo(np.dtype(tensor.dtype)).min, np.iinfo(np.dtype(tensor.dtype)).max + 1
    aliases = {tensor}
    for node in graph.nodes:
        if aliases.intersection(node.inputs) and "positions" in node.attributes:
            return 0, node["positions"]
        if aliases.intersection(node.inputs) and node.label in ("reshape", "cast"):
            aliases.add(node.output)
    return 0, 2


def _float_range(graph: Graph, tensor: Tensor) -> tuple[float, float]:
    """What the model's own quantisation of the input covers, else -1 to 1."""
    for node in graph.nodes:
        if node.op == "quantize" and node.inputs[0] is tensor:
            low, high = fixedpoint.output_range(node)
            scale, zero_point = node.output.q.scale, node.output.q.zero_point
            return (low - zero_point) * scale, (high - zero_point) * scale
    return -1.0, 1.0
