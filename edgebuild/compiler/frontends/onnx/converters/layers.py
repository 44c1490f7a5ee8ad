"""Convolutions, pools, products of matrices and normalisations."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts, one_of
from edgebuild.compiler.ir.expr import (
    Expr,
    Index,
    all_of,
    call,
    load,
    offset,
    reduce,
    replaced,
    unravel,
    where,
)
from edgebuild.compiler.ir.graph import Array, Shape, Tensor, Window
from edgebuild.compiler.ir.rules import broadcast, require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.definitions import Sliding

AUTO_PAD = one_of("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_of(operator: Operator, kernel: Sequence[int], size: Sequence[int] | None = None) -> Window:
    size = operator.input().shape[2:] if size is None else size
    rank, mode = len(size), operator.get("auto_pad", "")
    pads = tuple(operator.get("pads", [0] * 2 * rank)) if mode != "VALID" else (0,) * 2 * rank
    strides, dilations = (tuple(operator.get(name, [1] * rank)) for name in ("strides", "dilations"))
    fields = (tuple(kernel), strides, dilations, pads[:rank], pads[rank:])
    require(rank and {len(each) for each in fields} == {rank}, "its window does not fit its input")
    require(min(*kernel, *strides, *dilations) > 0, "its kernel, stride or dilation is not positive")
    window = Window(*fields)
    return window.padded_same(size, extra_first=mode == "SAME_LOWER") if mode.startswith("SAME") else window


def _flat(window: Window) -> Window:
    """A one-dimensional window is a two-dimensional one of height 1."""
    if len(window.kernel) > 1:
        return window
    return Window(
        (1, *window.kernel),
        (1, *window.strides),
        (1, *window.dilations),
        (0, *window.before),
        (0, *window.after),
    )


def _in_two_dimensions(operator: Operator, layer: Callable[[Tensor], Tensor]) -> Tensor:
    x = operator.input()
    if len(x.shape) != 3:
        return layer(x)
    result = layer(operator.reshape(x, (*x.shape[:2], 1, x.shape[2])))
    return operator.reshape(result, (*result.shape[:2], result.shape[3]))


def _has_kernel(operator: Operator) -> bool:
    x = operator.input()
    return operator.are_constant(1, 2) and x.dtype == "float32" and len(x.shape) in (3, 4)


def _bias(operator: Operator, count: int) -> Tensor:
    return operator.input(2) if operator.has(2) else operator.made(np.zeros(count), operator.input().dtype)


def convolve(operator: Operator, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """The general form: any rank, any type, and weights that may be computed."""
    window, groups, (filters, depth) = (
        window_of(operator, weights.shape[2:]),
        operator.get("group", 1),
        weights.shape[:2],
    )
    require(depth * groups == x.shape[1] and filters % groups == 0, "its weights do not fit its input")
    shape = (x.shape[0], filters, *window.output_size(x.shape[2:]))

    def element(index: Index) -> Expr:
        total = Sliding(x, window, True, index).products(
            depth, filters // groups, 0, lambda value, tap, at: value * load(weights, (index[1], at, *tap))
        )
        return total + load(bias, index[1:2]) if bias else total

    return operator.compute(shape, element, macs=math.prod(shape) * weights.size // filters)


@converts("Conv", AUTO_PAD)
def _conv(operator: Operator) -> Tensor:
    given = operator.input(1)
    if not _has_kernel(operator):
        return convolve(operator, operator.input(), given, _bias(operator, given.shape[0]))
    window = _flat(window_of(operator, given.shape[2:]))
    weights = operator.transpose(operator.reshape(given, (*given.shape[:2], *window.kernel)), (0, 2, 3, 1))
    attributes: dict[str, Any] = {
        "window": window,
        "groups": operator.get("group", 1),
        "channels_first": True,
    }
    bias = _bias(operator, given.shape[0])
    return _in_two_dimensions(operator, lambda x: operator.emit("conv", x, weights, bias, **attributes))


def _transposed_window(operator: Operator) -> tuple[Window, Shape]:
    """`before` is what is cut off the start of the whole result. Also returns the size that is left."""
    size, mode = operator.input().shape[2:], operator.get("auto_pad", "")
    window = window_of(operator, operator.input(1).shape[2:])
    whole = (
        np.subtract(size, 1) * window.strides + window.span + operator.get("output_padding", [0] * len(size))
    )
    wanted = operator.get(
        "output_shape", np.multiply(size, window.strides) if mode.startswith("SAME") else None
    )
    if wanted is None:
        return window, tuple((whole - window.before - window.after).tolist())
    excess = np.maximum(whole - wanted[-len(size) :], 0)
    before = excess // 2 if mode == "SAME_UPPER" else excess - excess // 2
    return replace(window, before=tuple(before.tolist())), tuple(map(int, wanted[-len(size) :]))


@converts("ConvTranspose", AUTO_PAD)
def _conv_transpose(operator: Operator) -> Tensor:
    (window, size), x, given, groups = (
        _transposed_window(operator),
        operator.input(),
        operator.input(1),
        operator.get("group", 1),
    )
    require(given.shape[0] == x.shape[1] and x.shape[1] % groups == 0, "its weights do not fit its input")
    depth, per_group = x.shape[1] // groups, given.shape[1]
    bias, shape = _bias(operator, groups * per_group), (x.shape[0], groups * per_group, *size)

    def element(index: Index) -> Expr:
        def term(inner: Index) -> Expr:
            channel, places, checks = index[1] / per_group * depth + inner[-1], [], []
            for axis, at in enumerate(index[2:]):
                spread = at + window.before[axis] - inner[axis] * window.dilations[axis]
                places.append((spread / window.strides[axis]).clip(0, x.shape[2 + axis] - 1))
                checks.append((places[-1] * window.strides[axis]).equals(spread))
            weight = load(given, (channel, index[1] % per_group, *inner[:-1]))
            return where(all_of(checks), load(x, (index[0], channel, *places)) * weight, 0)

        return reduce("sum", (*window.kernel, depth), term) + load(bias, index[1:2])

    if not _has_kernel(operator) or max(*window.strides, *window.dilations) > patterns.MAX_STRIDE:
        return operator.compute(shape, element, macs=x.size * given.size // x.shape[1])
    flat, sizes = _flat(window), [(1, *each)[-2:] for each in (x.shape[2:], size)]
    phases = patterns.Phases(flat, *sizes)
    data = given.value.reshape(groups, depth, per_group, *flat.kernel).transpose(0, 2, 3, 4, 1)
    weights = phases.weights(
        Tensor.constant(given.name, data.reshape(-1, *flat.kernel, depth), given.quantization)
    )

    def layer(image: Tensor) -> Tensor:
        attributes: dict[str, Any] = {"window": phases.window, "groups": groups, "channels_first": True}
        stacked = operator.emit("conv", image, weights, phases.bias(bias), **attributes)

        def pick(index: Index) -> Expr:
            row, column, channel = phases.source(index[2], index[3], index[1])
            return load(stacked, (index[0], channel, row, column))

        return operator.compute((*shape[:2], *sizes[1]), pick)

    return _in_two_dimensions(operator, layer)


def _pool_window(operator: Operator) -> tuple[Window, Window]:
    """As declared, and with the padding that `ceil_mode` adds."""
    window = window_of(operator, operator.get("kernel_shape"))
    if not operator.get("ceil_mode", 0):
        return window, window
    after = []
    for axis, (size, stride) in enumerate(zip(operator.input().shape[2:], window.strides, strict=True)):
        padded = size + window.before[axis]
        last_start = -(-(padded + window.after[axis] - window.span[axis]) // stride) * stride
        if last_start >= padded:  # a window may not start in the padding at the end
            last_start -= stride
        after.append(max(last_start + window.span[axis] - padded, 0))
    return window, replace(window, after=tuple(after))


@converts("AveragePool MaxPool", AUTO_PAD)
def _pool(operator: Operator) -> Results:
    (declared, window), op = (
        map(_flat, _pool_window(operator)),
        "avg_pool" if "Av" in operator.proto.op_type else "max_pool",
    )
    # What ceil_mode adds does not count, as in PyTorch. For a dilated window ONNX's own tests count it.
    declared = window if max(window.dilations) > 1 else declared
    counted = declared.before + declared.after if operator.get("count_include_pad", 0) else None
    attributes: dict[str, Any] = {"window": window, "counted_pads": counted, "channels_first": True}
    result = _in_two_dimensions(operator, lambda x: operator.emit(op, x, **attributes))
    return [result, _places_of(operator, result)] if operator.proto.output[1:] else result


def _places_of(operator: Operator, largest: Tensor) -> Tensor:
    x, window = operator.input(), _pool_window(operator)[1]
    order, taps = -1 if operator.get("storage_order", 0) else 1, math.prod(window.kernel)

    def element(index: Index) -> Expr:
        view = Sliding(x, window, True, index)

        def candidate(tap: Index) -> Expr:
            is_inside = all_of(
                (at >= 0) & (at < size) for at, size in zip(view.places(tap), view.size, strict=True)
            )
            is_largest = view.read(tap, view.channel, 0).equals(load(largest, index))
            return where(is_inside & is_largest, offset(tap, window.kernel), taps - 1)

        first = reduce("min", window.kernel, candidate)
        places = view.places(unravel(first, window.kernel))
        return offset((*index[:2], *places[::order]), (*x.shape[:2], *view.size[::order])).to("int64")

    return operator.compute(largest.shape, element)


@converts("LpPool", AUTO_PAD)
def _lp_pool(operator: Operator) -> Tensor:
    x, window, power = operator.input(), _pool_window(operator)[1], operator.get("p", 2)

    def element(index: Index) -> Expr:
        view = Sliding(x, window, True, index)
        total = reduce(
            "sum", window.kernel, lambda tap: call("pow", abs(view.read(tap, view.channel, 0)), power)
        )
        return call("pow", total, 1 / power)

    return operator.compute((*x.shape[:2], *window.output_size(x.shape[2:])), element)


def _dense(operator: Operator, x: Tensor, weights: Tensor, bias: Array | None = None) -> Tensor:
    require(x.shape[-1:] == weights.shape[1:], "the sizes of its inputs do not fit")
    values = np.broadcast_to(0 if bias is None else bias.reshape(-1), weights.shape[0])
    return operator.emit("dense", x, weights, operator.made(values))


def _is_dense(x: Tensor, weights: Tensor) -> bool:
    return x.data is None and x.dtype == "float32" and weights.data is not None and len(weights.shape) == 2


def matmul(operator: Operator, a: Tensor, b: Tensor) -> Tensor:
    if _is_dense(a, b):
        return _dense(operator, a, operator.transpose(b, (1, 0)))
    rows = a if len(a.shape) > 1 else operator.reshape(a, (1, *a.shape))
    result = patterns.matmul(operator, rows, b if len(b.shape) > 1 else operator.reshape(b, (*b.shape, 1)))
    shape = (*result.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:])
    return result if shape == result.shape else operator.reshape(result, shape)


converts("MatMul")(lambda operator: matmul(operator, operator.input(0), operator.input(1)))


@converts("Gemm")
def _gemm(operator: Operator) -> Tensor:
    a, b = operator.input(0), operator.input(1)
    a = patterns.swapped(operator, a) if operator.get("transA", 0) and len(a.shape) > 1 else a
    b = patterns.swapped(operator, b) if operator.get("transB", 0) else b
    alpha, beta = (operator.get(name, 1.0) for name in ("alpha", "beta"))
    addend = operator.input(2) if operator.has(2) and beta else None
    if _is_dense(a, b) and (not addend or (addend.data is not None and addend.shape[:-1] in ((), (1,)))):
        weights = operator.transpose(b, (1, 0))
        if alpha != 1:
            weights = Tensor.constant(b.name, weights.value * np.float32(alpha))
        return _dense(operator, a, weights, addend.value * np.float32(beta) if addend else None)
    product = matmul(operator, a, b)
    real = a.dtype if a.dtype.startswith("float") or not (alpha % 1 or beta % 1) else "float64"
    if not addend:
        return product if alpha == 1 else operator.map(lambda x: (x.to(real) * alpha).to(a.dtype), product)
    if alpha == beta == 1:
        return operator.emit("add", product, addend)
    return operator.map(lambda x, y: (x.to(real) * alpha + y.to(real) * beta).to(a.dtype), product, addend)


@converts("Einsum")
def _einsum(operator: Operator) -> Tensor:
    tensors, (left, arrow, right) = (
        operator.all_inputs(),
        operator.get("equation").replace(" ", "").partition("->"),
    )
    terms, sizes = [], dict[str, int]()
    for text, tensor in zip(left.split(","), tensors, strict=True):
        # The axes that `...` stands for are named by digits, counted from the right.
        terms.append(text.replace("...", "9876543210"[10 - (len(tensor.shape) - len(text) + 3) :]))
        for letter, size in zip(terms[-1], tensor.shape, strict=True):
            (sizes[letter],) = broadcast((size,), (sizes.get(letter, 1),))
    digits = "".join(sorted(filter(str.isdigit, sizes), reverse=True))
    once = sorted(letter for letter in re.findall("[A-Za-z]", left) if left.count(letter) == 1)
    kept = right.replace("...", digits) if arrow else digits + "".join(once)
    summed = [letter for letter in sizes if letter not in kept]

    def element(index: Index) -> Expr:
        def product(inner: Index) -> Expr:
            places = dict(zip((*kept, *summed), (*index, *inner), strict=True))
            factors = [
                load(each, [places[x] for x in term]) for each, term in zip(tensors, terms, strict=True)
            ]
            return math.prod(factors[1:], start=factors[0])

        return reduce("sum", [sizes[letter] for letter in summed], product)

    return operator.compute(
        [sizes[letter] for letter in kept], element, math.prod(sizes.values()) * (len(terms) - 1)
    )


def _by_channel(operator: Operator, position: int) -> Tensor:
    given = operator.input(position)
    return operator.reshape(
        given, (*given.shape, *[1] * (len(operator.input().shape) - 1 - len(given.shape)))
    )


@converts("BatchNormalization", one_of("training_mode", 0))
def _batch_normalization(operator: Operator) -> Tensor:
    x, epsilon = operator.input(), operator.get("epsilon", 1e-5)
    gain, shift, mean, variance = (_by_channel(operator, position) for position in range(1, 5))
    wide = "float64" if operator.are_constant(1, 2, 3, 4) else x.dtype
    factor = operator.map(lambda g, v: g.to(wide) / call("sqrt", v.to(wide) + epsilon), gain, variance)
    addend = operator.map(lambda s, m, f: (s.to(wide) - m.to(wide) * f).to(x.dtype), shift, mean, factor)
    factor = operator.map(lambda f: f.to(x.dtype), factor) if wide != x.dtype else factor
    return operator.emit("add", operator.emit("mul", x, factor), addend)


@converts("InstanceNormalization")
def _instance_normalization(operator: Operator) -> Tensor:
    x, epsilon = operator.input(), operator.get("epsilon", 1e-5)
    axes = tuple(range(2, len(x.shape)))
    centred = operator.emit("sub", x, operator.emit("mean", x, axes=axes))
    squares, count = (
        patterns.reduction(operator, "sum", centred, axes, lambda v: v * v),
        math.prod(x.shape[2:]),
    )
    factor = operator.map(
        lambda g, s: g / call("sqrt", s / count + epsilon), _by_channel(operator, 1), squares
    )
    return operator.emit("add", operator.emit("mul", centred, factor), _by_channel(operator, 2))


@converts("LRN")
def _local_response_normalization(operator: Operator) -> Tensor:
    x, size = operator.input(), operator.get("size")

    def element(index: Index) -> Expr:
        def square(at: Index) -> Expr:
            channel = index[1] + at[0] - (size - 1) // 2
            value = load(x, replaced(index, 1, nearest := channel.clip(0, x.shape[1] - 1)))
            return where(nearest.equals(channel), value * value, 0)

        base = reduce("sum", [size], square) * (operator.get("alpha", 1e-4) / size) + operator.get(
            "bias", 1.0
        )
        return load(x, index) / call("pow", base, operator.get("beta", 0.75))

    return operator.compute(x.shape, element)
