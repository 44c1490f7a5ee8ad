"""Gets back the integers that the constants of a quantised ONNX model were dequantised from."""

from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ir.rules import UnsupportedError, require
from edgebuild.compiler.ir.types import replaced
from edgebuild.compiler.ir.verifier import check_node


def with_stored_weights(node: Node) -> Node:
    """Gives a float layer the integers that its weights were dequantised from, which take less room."""
    if not (node.has(Trait.WEIGHTED) and node.output.dtype == "float32"):
        return node
    x, weights, *others = node.inputs
    if not (weights.is_constant and weights.quantization and weights.dtype == "float32"):
        return node
    try:
        require(weights.q.bits <= 8, "its weights have more than 8 bits")
        stored = _in_blocks(weights) if weights.q.block_size else stored_constant(weights)
        smaller = replace(node, inputs=[x, stored, *others])
        check_node(smaller)
    except UnsupportedError:
        return node
    return smaller


def _in_blocks(real: Tensor) -> Tensor:
    """Returns the integers that a constant was dequantised from, block by block."""
    parameters, size = real.q, real.shape[real.q.axis]
    blocks = np.arange(size) // parameters.block_size
    fitting = replaced(real.shape, parameters.axis, blocks[-1] + 1)
    require(parameters.scales.shape == fitting, "its blocks were rearranged")
    scales, zero_points = (
        part.take(blocks, parameters.axis) for part in (parameters.scales, parameters.zero_points)
    )
    stored = (np.rint(real.value / np.where(scales == 0, 1, scales)) + zero_points).astype(np.int8)
    require(np.array_equal(parameters.real_values(stored), real.value), "its blocks were rearranged")
    return Tensor.constant(real.name, stored, parameters)


def stored_constant(real: Tensor) -> Tensor:
    """Returns the integers that a constant was dequantised from, if its scales go with its first axis."""
    count = real.q.scales.size
    require(count in (1, *real.shape[:1]) and not real.q.block_size, "its scales are not by output channel")
    rows, scales = real.value.reshape(count, -1), real.q.scales[:, None]
    require(scales.all(), "a scale is 0")
    steps = np.rint(rows / scales)
    stored = steps + real.q.zero_points[:, None]
    limits = np.iinfo(np.int16 if real.q.bits == 16 else np.int8)
    is_whole = np.array_equal(steps.astype(np.float32) * scales, rows)
    fits = limits.min <= stored.min() and stored.max() <= limits.max
    require(is_whole and fits, "its scales are not by output channel")
    values = stored.astype(limits.dtype).reshape(real.shape)
    return Tensor.constant(real.name, values, replace(real.q, axis=0))


def layer_parameters(x: Tensor, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the integer weights and bias of a layer whose input is `x`."""
    require(weights.is_constant and weights.quantization, "its weights are float")
    require(bias.is_constant, "its bias is computed")
    stored = stored_constant(weights)
    sums = np.rint(bias.value / (x.q.scale * stored.q.scales.astype(np.float64)))
    offsets = stored.value.reshape(len(sums), -1).astype(np.int64) - stored.q.zero_points[:, None]
    reach = np.abs(sums) + (2**x.element_type.bits - 1) * np.abs(offsets).sum(1)
    require((reach < (2**31 if x.dtype == "int8" else 2**47)).all(), "its sums could overflow")
    return stored, Tensor.constant(bias.name, sums.astype(x.element_type.accumulator))
