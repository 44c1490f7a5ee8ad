"""Operators that read or write at places which a tensor gives."""

import math

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.layers import window_of
from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts, one_of
from edgebuild.compiler.ir.expr import (
    INDEX,
    Expr,
    Index,
    all_of,
    binary,
    constant,
    load,
    look_up,
    maximum,
    neutral,
    offset,
    reduce,
    replaced,
    unravel,
    where,
)
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.patterns import position

MAX_SEARCH = 2**32
# How the updates for one place are combined with each other, and then with the data.
_REDUCTIONS = {
    "add": ("sum", "add"),
    "sub": ("sum", "sub"),
    "mul": ("prod", "mul"),
    "max": ("max", "max"),
    "min": ("min", "min"),
}
_REDUCTION = one_of("reduction", "none", *_REDUCTIONS)

converts("Gather")(
    lambda operator: patterns.gathered(operator, operator.input(0), operator.input(1), operator.axis(0))
)


def _along_axis(operator: Operator, index: Index) -> Index:
    (x, indices), axis = operator.all_inputs()[:2], operator.axis(0)
    is_inside = all(
        a <= b for at, (a, b) in enumerate(zip(indices.shape, x.shape, strict=True)) if at != axis
    )
    require(is_inside, "its indices are larger than its input")
    return replaced(index, axis, position(indices, index, x.shape[axis]))


@converts("GatherElements")
def _gather_elements(operator: Operator) -> Tensor:
    return operator.compute(
        operator.input(1).shape, lambda at: load(operator.input(), _along_axis(operator, at))
    )


def _by_rows(operator: Operator, index: Index, batch: int = 0) -> Index:
    x, indices = operator.all_inputs()[:2]
    require(x.shape[:batch] == indices.shape[:batch], "its inputs differ in their batch dimensions")
    rank, depth = len(indices.shape) - 1, indices.shape[-1]
    columns = [indices] * depth
    if indices.data is not None:  # each has a range of its own
        columns = [Tensor.constant("", indices.data[..., at : at + 1]) for at in range(depth)]
    places = (position(column, (*index[:rank], at), x.shape[batch + at]) for at, column in enumerate(columns))
    return (*index[:batch], *places, *index[rank:])


@converts("GatherND")
def _gather_nd(operator: Operator) -> Tensor:
    (x, indices), batch = operator.all_inputs(), operator.get("batch_dims", 0)
    shape = (*indices.shape[:-1], *x.shape[batch + indices.shape[-1] :])
    return operator.compute(shape, lambda index: load(x, _by_rows(operator, index, batch)))


def _scatter(operator: Operator, x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """`places` has each update's offset in `x`. Unless they are constant, each element searches them all."""
    mode, count = operator.get("reduction", "none"), updates.size
    if not count:
        return x
    flat_places, flat = (operator.reshape(each, [count]) for each in (places, updates))
    known = np.full(x.size, -1)
    if places.data is not None:
        known[places.data.reshape(-1)] = np.arange(count)
    is_known = places.data is not None and (mode == "none" or np.count_nonzero(known >= 0) == count)
    require(
        is_known or x.size * count <= MAX_SEARCH, "it is too large for indices that are computed or repeat"
    )

    def element(index: Index) -> Expr:
        own, old = offset(index, x.shape), load(x, index)

        def is_here(at: Index) -> Expr:
            return load(flat_places, at).to(INDEX).equals(own)

        if mode != "none" and not is_known:
            kind, op = _REDUCTIONS[mode]
            return binary(
                op,
                old,
                reduce(kind, [count], lambda at: where(is_here(at), load(flat, at), neutral(kind, x.dtype))),
            )
        last = (
            look_up(known, [own])
            if is_known
            else reduce("max", [count], lambda at: where(is_here(at), at[0], -1))
        )
        new = load(flat, [maximum(last, 0)])
        return where(last < 0, old, new if mode == "none" else binary(_REDUCTIONS[mode][1], old, new))

    return operator.compute(x.shape, element)


@converts("Scatter ScatterElements ScatterND", _REDUCTION)
def _scatter_by_indices(operator: Operator) -> Tensor:
    x, indices, updates = operator.all_inputs()
    is_nd = operator.proto.op_type == "ScatterND"
    expected = (*indices.shape[:-1], *x.shape[indices.shape[-1] :]) if is_nd else indices.shape
    require(updates.shape == expected, "its updates do not fit its indices")
    target = _by_rows if is_nd else _along_axis
    return _scatter(
        operator, x, operator.compute(expected, lambda at: offset(target(operator, at), x.shape)), updates
    )


@converts("MaxUnpool", constants=(2,))
def _unpool(operator: Operator) -> Tensor:
    x, indices, window = (
        operator.input(0),
        operator.input(1),
        window_of(operator, operator.get("kernel_shape")),
    )
    size = np.subtract(x.shape[2:], 1) * window.strides + window.kernel - window.before - window.after
    shape = (*x.shape[:2], *size.tolist())
    require(
        not operator.has(2) or tuple(operator.constant(2)) == shape,
        "its output shape is not the one that follows from its window",
    )
    require(indices.shape == x.shape, "its indices do not fit its input")
    places = operator.compute(x.shape, lambda index: position(indices, index, math.prod(shape)))
    return _scatter(operator, operator.compute(shape, lambda _: constant(0, x.dtype)), places, x)


@converts("TensorScatter", one_of("mode", "linear", "circular"))
def _write_into_cache(operator: Operator) -> Tensor:
    past, update, axis = operator.input(0), operator.input(1), operator.axis(-2)
    room, length = past.shape[axis], update.shape[axis]

    def element(index: Index) -> Expr:
        at = index[axis].to("int64") - (load(operator.input(2), index[:1]) if operator.has(2) else 0)
        if operator.get("mode") == "circular":
            at = (at % room + room) % room
        nearest = at.clip(0, length - 1)
        return where(
            nearest.equals(at), load(update, replaced(index, axis, nearest.to(INDEX))), load(past, index)
        )

    return operator.compute(past.shape, element)


@converts("OneHot", constants=(1,))
def _one_hot(operator: Operator) -> Tensor:
    indices, values, depth = operator.input(0), operator.input(2), int(operator.constant(1).item())
    axis = axis_of(operator.get("axis", -1), len(indices.shape) + 1)

    def element(index: Index) -> Expr:
        given, at = load(indices, replaced(index, axis)).to("int64"), index[axis].to("int64")
        is_hot = given.equals(at) | given.equals(at - depth) if operator.opset >= 11 else given.equals(at)
        return where(is_hot, load(values, [1]), load(values, [0]))

    return operator.compute((*indices.shape[:axis], depth, *indices.shape[axis:]), element)


@converts("ReverseSequence")
def _reverse_sequence(operator: Operator) -> Tensor:
    x, lengths, time = *operator.all_inputs(), operator.get("time_axis", 0)

    def element(index: Index) -> Expr:
        length = load(lengths, [index[operator.get("batch_axis", 1)]]).clip(0, x.shape[time]).to(INDEX)
        return load(
            x, replaced(index, time, where(index[time] < length, length - 1 - index[time], index[time]))
        )

    return operator.compute(x.shape, element)


@converts("Col2Im", constants=(1, 2))
def _columns_to_image(operator: Operator) -> Tensor:
    x, size, kernel = operator.input(), operator.constant(1).tolist(), tuple(operator.constant(2).tolist())
    window, taps = window_of(operator, kernel, size), math.prod(kernel)
    blocks = window.output_size(size)
    require(x.shape[1] % taps == 0 and x.shape[2] == math.prod(blocks), "its input does not fit its blocks")

    def element(index: Index) -> Expr:
        def term(at: Index) -> Expr:
            places, checks = [], []
            for axis, tap in enumerate(unravel(at[0], kernel)):
                start = index[2 + axis] + window.before[axis] - tap * window.dilations[axis]
                places.append((start / window.strides[axis]).clip(0, blocks[axis] - 1))
                checks.append((places[-1] * window.strides[axis]).equals(start))
            return where(
                all_of(checks), load(x, (index[0], index[1] * taps + at[0], offset(places, blocks))), 0
            )

        return reduce("sum", [taps], term)

    return operator.compute((x.shape[0], x.shape[1] // taps, *size), element)
