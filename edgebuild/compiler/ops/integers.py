"""Int8 operators with no kernel of their own. Those that TFLite Micro has round as it does."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.expr import Expr, Index, binary, load, look_up, reduce, where
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Array, Node, Shape, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ops.definitions import Sliding, kept_shape, reduced

_FRACTION_BITS = 20


def centred(tensor: Tensor, index: Sequence[Expr | int]) -> Expr:
    return load(tensor, index).to("int32") - tensor.q.zero_point


def rescaled(value: Expr, multiplier: Multiplier, channel: Expr | int = 0) -> Expr:
    """As Multiplier.apply."""
    require(multiplier.exponent.max() <= 30, "its output scale is too small")
    left, mantissa, right = (
        look_up(values, [channel], "int32")
        for values in (
            np.maximum(multiplier.exponent, 0),
            multiplier.mantissa,
            np.maximum(-multiplier.exponent, 0),
        )
    )
    return binary("shift_rounding", binary("high_product", value << left, mantissa), right)


def result(node: Node, steps: Callable[[Index], Expr], shape: Shape | None = None) -> Formula:
    """The node's output, from its distance to the zero point."""
    (low, high), out = fixedpoint.output_range(node), node.output

    def stored(index: Index) -> Expr:
        zero = out.q.zero_point
        return (steps(index).clip(low - zero, high - zero) + zero).to(out.dtype)

    return Formula.over(out.shape if shape is None else shape, stored)


def mul(node: Node) -> Formula:
    a, b = node.inputs
    multiplier = Multiplier.of(a.q.scale * b.q.scale / node.output.q.scale)
    return result(node, lambda index: rescaled(centred(a, index) * centred(b, index), multiplier))


def sub(node: Node) -> Formula:
    first, second, out = (np.float32(each.q.scale) for each in (*node.inputs, node.output))
    common = 2 * max(first, second)  # unlike an addition's, these ratios are formed in single precision
    ratios = first / common, second / common, common / (2**fixedpoint.ADD_HEADROOM_BITS * out)
    *scales, last = (Multiplier.of(float(each)) for each in ratios)

    def steps(index: Index) -> Expr:
        a, b = (
            rescaled(centred(tensor, index) << fixedpoint.ADD_HEADROOM_BITS, scale)
            for tensor, scale in zip(node.inputs, scales, strict=True)
        )
        return rescaled(a - b, last)

    return result(node, steps)


def mean(node: Node) -> Formula:
    x = node.inputs[0]
    count, whole = (
        math.prod(x.shape[axis] for axis in set(node["axes"])),
        Multiplier.of(x.q.scale / node.output.q.scale),
    )
    shift = min(count.bit_length() - 1, 31 + int(whole.exponent[0]))
    multiplier = Multiplier((whole.mantissa << shift) // count, whole.exponent - shift)

    def steps(index: Index) -> Expr:
        total = reduced("sum", x, node["axes"], index, lambda value: value.to("int32"))
        return rescaled(total - count * x.q.zero_point, multiplier)

    return result(node, steps, kept_shape(x.shape, node["axes"]))


def conv(node: Node) -> Formula:
    x, weights, bias = node.inputs
    multiplier = fixedpoint.accumulator_multiplier(node)

    def steps(index: Index) -> Expr:
        view = Sliding(x, node["window"], node["channels_first"], index)
        zero = look_up(weights.q.zero_points, [view.channel], "int32")

        def term(value: Expr, tap: Index, at: Expr) -> Expr:
            weight = load(weights, (view.channel, *tap, at)).to("int32") - zero
            return (value.to("int32") - x.q.zero_point) * weight

        total = view.products(weights.shape[-1], weights.shape[0] // node["groups"], x.q.zero_point, term)
        return rescaled(total + load(bias, [view.channel]), multiplier, view.channel)

    return result(node, steps)


def matmul(node: Node) -> Formula:
    a, b = node.inputs
    multiplier = Multiplier.of(float(np.float32(a.q.scale) * np.float32(b.q.scale)) / node.output.q.scale)

    def steps(index: Index) -> Expr:
        *batch, row, column = index
        total = reduce(
            "sum", a.shape[-1:], lambda at: centred(a, (*batch, row, *at)) * centred(b, (*batch, *at, column))
        )
        return rescaled(total, multiplier)

    return result(node, steps)


def affine(node: Node, x: Tensor, factors: Array, addends: Array) -> Formula:
    """x * factors + addends, of real values."""
    slopes, offsets = (np.asarray(each / node.output.q.scale) for each in (factors * x.q.scale, addends))
    reach = float((255 * np.abs(slopes) + np.abs(offsets)).max())
    require(reach < 2**20, "its constants are too large")
    bits = 30 - max(math.ceil(reach), 1).bit_length()

    def steps(index: Index) -> Expr:
        slope, offset = (look_up(np.rint(each * 2**bits), index, "int32") for each in (slopes, offsets))
        return (centred(x, index) * slope + offset + 2 ** (bits - 1)) >> bits

    return result(node, steps)


def _share(part: Expr, factor: float, whole: Expr) -> Expr:
    """part * factor / whole, to the nearest whole number."""
    above = part.to("int64") * round(factor * 2**_FRACTION_BITS)
    below = whole.to("int64") << _FRACTION_BITS
    return (above + where(above < 0, -below, below) / 2) / below


def avg_pool(node: Node) -> Formula:
    x, window = node.inputs[0], node["window"]

    def steps(index: Index) -> Expr:
        view, zero = Sliding(x, window, node["channels_first"], index), x.q.zero_point
        total = reduce(
            "sum", window.kernel, lambda tap: view.read(tap, view.channel, zero).to("int32") - zero
        )
        return _share(total, x.q.scale / node.output.q.scale, view.count(node["counted_pads"]))

    return result(node, steps)


def softmax(node: Node, compute: Callable[[Formula], Tensor]) -> Formula:
    """Along any axis, and to any scale. `compute` adds a node before this one."""
    x, axes = node.inputs[0], [node["axis"]]
    table = Tensor.constant(
        "", np.round(np.exp(-node["beta"] * x.q.scale * np.arange(256)) * 2**24).astype(np.int32)
    )
    rows = kept_shape(x.shape, axes)
    largest = compute(Formula.over(rows, lambda index: reduced("max", x, axes, index)))

    def exponential(value: Expr, index: Index) -> Expr:
        return load(table, [load(largest, index).to("index") - value.to("index")]).to("int64")

    total = compute(
        Formula.over(rows, lambda at: reduced("sum", x, axes, at, lambda value: exponential(value, at)))
    )
    factor = min(1 / node.output.q.scale, 2**17)
    return result(node, lambda at: _share(exponential(load(x, at), at), factor, load(total, at)))
