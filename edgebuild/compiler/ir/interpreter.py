"""Runs a graph in numpy, its quantised nodes in integers: what the kernels must compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.graph import Array, Graph, Node, nhwc
from edgebuild.compiler.ops.definitions import formula_of


def run_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        values[node.output] = run_node(node, [values[t] if t.data is None else t.data for t in node.inputs])
    return [values[tensor] if tensor.data is None else tensor.data for tensor in graph.outputs]


def run_node(node: Node, inputs: Sequence[Array]) -> Array:
    if node.op == "formula" or (not node.is_quantized and node.op not in _FLOAT_OPS):
        formula = formula_of(node)
        assert formula is not None
        return evaluate(formula, dict(zip(node.inputs, inputs, strict=True))).reshape(node.output.shape)
    if node.attributes.get("channels_first"):
        output = replace(node.output, shape=nhwc(node.output.shape, True))
        turned = replace(node, output=output, attributes={**node.attributes, "channels_first": False})
        return run_node(turned, [inputs[0].transpose(0, 2, 3, 1), *inputs[1:]]).transpose(0, 3, 1, 2)
    result = (_OPS if node.is_quantized else _FLOAT_OPS)[node.op](node, *inputs)
    if node.op != "reshape":
        is_real = node.output.dtype == "float32"
        result = np.clip(result, *(node.clamp if is_real else fixedpoint.output_range(node)))
    return result.astype(node.output.dtype).reshape(node.output.shape)


def _taps(node: Node, x: Array, fill: int) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the input values that it sees."""
    window, (_, height, width, _) = node["window"], node.output.shape
    pads = ((0, 0), *zip(window.before, window.after, strict=True), (0, 0))
    padded = np.pad(x.astype(np.float64 if node.op == "conv" else np.int64), pads, constant_values=fill)
    for row, column in np.ndindex(window.kernel):
        corner = padded[:, row * window.dilations[0] :, column * window.dilations[1] :]
        yield row, column, corner[:, :: window.strides[0], :: window.strides[1]][:, :height, :width]


def _rescale(node: Node, sums: Array) -> Array:
    return fixedpoint.accumulator_multiplier(node).apply(sums) + node.output.q.zero_point


def _products(node: Node, x: Array, weights: Array) -> Array:
    """In double precision, which is quick, and exact for integers of this size."""
    if node.op == "dense":
        return x.reshape(-1, weights.shape[1]).astype(np.float64) @ weights.T
    groups, sums = node["groups"], np.zeros(node.output.shape)
    for row, column, seen in _taps(node, x, 0):
        tap = weights[:, row, column].reshape(groups, -1, weights.shape[3])
        pixels = seen.reshape(-1, groups, weights.shape[3]).transpose(1, 0, 2)
        sums += (pixels @ tap.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(sums.shape)
    return sums


def _layer(node: Node, x: Array, weights: Array, bias: Array) -> Array:
    zero_points = node.inputs[1].q.zero_points.reshape(-1, *[1] * (weights.ndim - 1))
    centred = x.astype(np.int64) - node.inputs[0].q.zero_point, weights.astype(np.int64) - zero_points
    return _rescale(node, _products(node, *centred).astype(np.int64) + bias)


def _float_layer(node: Node, x: Array, weights: Array, bias: Array) -> Array:
    return _products(node, x, weights) + bias


def _float_softmax(node: Node, x: Array) -> Array:
    powers = np.exp((x - x.max(node["axis"], keepdims=True)) * node["beta"])
    return powers / powers.sum(node["axis"], keepdims=True)


def _add(node: Node, *inputs: Array) -> Array:
    *scales, result = fixedpoint.add_multipliers(node)
    first, second = (
        scale.apply((values.astype(np.int64) - tensor.q.zero_point) << fixedpoint.ADD_HEADROOM_BITS)
        for scale, values, tensor in zip(scales, inputs, node.inputs, strict=True)
    )
    return result.apply(first + second) + node.output.q.zero_point


def _avg_pool(node: Node, x: Array) -> Array:
    sums, counts = (
        np.sum([seen for _, _, seen in _taps(node, values, 0)], 0) for values in (x, np.ones_like(x))
    )
    return np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)


def _softmax(node: Node, x: Array) -> Array:
    table = fixedpoint.softmax_exponentials(node)
    rows = x.reshape(-1, x.shape[-1]).astype(np.int64)
    results = []
    for row in np.pad(table, (0, 256))[rows.max(1, keepdims=True) - rows]:
        scale, shift = fixedpoint.reciprocal(
            int(fixedpoint.shift_rounding(row, fixedpoint.SOFTMAX_SUM_BITS).sum())
        )
        results.append(fixedpoint.shift_rounding(fixedpoint.high_product(row, scale), shift + 23) - 128)
    return np.array(results)


def _quantize(node: Node, x: Array) -> Array:
    if x.dtype != np.float32:
        return fixedpoint.requantize(node, x)
    y = node.output
    return fixedpoint.quantize(x, y.q.scale, y.q.zero_point, y.dtype, "to_even" in node.attributes)


_OPS: dict[str, Callable[..., Array]] = {
    "conv": _layer,
    "dense": _layer,
    "lookup": lambda node, x: node["table"][x.view(np.uint8)],
    "add": _add,
    "avg_pool": _avg_pool,
    "max_pool": lambda node, x: np.max([seen for _, _, seen in _taps(node, x, -128)], 0),
    "softmax": _softmax,
    "reshape": lambda node, x: x,
    "transpose": lambda node, x: x.transpose(node["perm"]),
    "quantize": _quantize,
    "dequantize": lambda node, x: fixedpoint.dequantize(x, node.inputs[0].q),
}
_FLOAT_OPS: dict[str, Callable[..., Array]] = {
    "conv": _float_layer,
    "dense": _float_layer,
    "softmax": _float_softmax,
    "reshape": _OPS["reshape"],
}
