"""Operators that both formats have, built from the graph's own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.expr import INDEX, Expr, Index, load, look_up, reduce, replaced, where
from edgebuild.compiler.ir.graph import Array, Quantization, Shape, Tensor, Window
from edgebuild.compiler.ir.rules import broadcast, require
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.definitions import kept_shape, reduced

MAX_TABLE = 2**20
MAX_STRIDE = 64  # of a transposed convolution that is made a plain one


def sliced(builder: Builder, x: Tensor, ranges: Sequence[range]) -> Tensor:
    if all(each == range(size) for each, size in zip(ranges, x.shape, strict=True)):
        return x

    def element(index: Index) -> Expr:
        steps = (each.step if len(each) > 1 else 0 for each in ranges)
        return load(x, [at * step + each.start for at, step, each in zip(index, steps, ranges, strict=True)])

    return builder.compute(list(map(len, ranges)), element)


def split(builder: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    require(
        sum(sizes) == x.shape[axis] and min(sizes) >= 0, f"{x.shape[axis]} does not split into {list(sizes)}"
    )
    whole, ends = [range(size) for size in x.shape], np.cumsum(sizes).tolist()
    return [
        sliced(builder, x, [*whole[:axis], range(end - size, end), *whole[axis + 1 :]])
        for size, end in zip(sizes, ends, strict=True)
    ]


def position(indices: Tensor, index: Sequence[Expr | int], size: int) -> Expr:
    """A negative one counts from the end. One that is computed and out of range is taken as the nearest."""
    if indices.data is not None:
        is_inside = (indices.data >= -size) & (indices.data < size)
        require(is_inside.all(), f"an index is outside the {size} positions that there are")
        return look_up(indices.data % max(size, 1), index)
    value = load(indices, index).to("int64" if indices.dtype == "int64" else "int32")
    return where(value < 0, value + size, value).clip(0, size - 1).to(INDEX)


def gathered(builder: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    end = axis + len(indices.shape)

    def element(index: Index) -> Expr:
        return load(x, (*index[:axis], position(indices, index[axis:end], x.shape[axis]), *index[end:]))

    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return builder.compute(shape, element, positions=x.shape[axis])


def check_axis(*sizes: int) -> None:
    """Before a table is made with an entry for each place along it."""
    require(max(sizes) <= MAX_TABLE, f"it resizes or mirrors an axis of more than {MAX_TABLE:,} elements")


def picked(builder: Builder, x: Tensor, tables: Mapping[int, Array]) -> Tensor:
    """Each table says, along its axis, where each element comes from."""

    def element(index: Index) -> Expr:
        return load(
            x, [look_up(tables[axis], [at]) if axis in tables else at for axis, at in enumerate(index)]
        )

    return builder.compute(
        [len(tables[axis]) if axis in tables else size for axis, size in enumerate(x.shape)], element
    )


def extended(builder: Builder, x: Tensor, pads: Sequence[Sequence[int]], mode: Any) -> Tensor:
    """Padded with its own elements, in one of numpy.pad's modes. A negative amount cuts first."""
    tables = {}
    for axis, (size, (before, after)) in enumerate(zip(x.shape, pads, strict=True)):
        if before or after:
            check_axis(size, size + before, size + after)
            tables[axis] = np.pad(
                np.arange(max(-before, 0), size + min(after, 0)), (max(before, 0), max(after, 0)), mode
            )
    return picked(builder, x, tables)


def swapped(builder: Builder, x: Tensor) -> Tensor:
    """With its last two axes exchanged."""
    rank = len(x.shape)
    result = builder.transpose(x, (*range(rank - 2), rank - 1, rank - 2))
    result.quantization = x.quantization
    return result


def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Of matrices, or of stacks of them."""
    require(a.shape[-1] == b.shape[-2], "the sizes of its inputs do not fit")
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def element(index: Index) -> Expr:
        *batch, row, column = index
        return reduce(
            "sum", a.shape[-1:], lambda at: load(a, (*batch, row, *at)) * load(b, (*batch, *at, column))
        )

    return builder.compute(shape, element, math.prod(shape) * a.shape[-1], kind="matmul", operands=(a, b))


def reduction(
    builder: Builder, kind: str, x: Tensor, axes: Sequence[int], term: Callable[[Expr], Expr] = lambda x: x
) -> Tensor:
    return builder.compute(kept_shape(x.shape, axes), lambda index: reduced(kind, x, axes, index, term))


def arg_extreme(builder: Builder, kind: str, x: Tensor, axis: int, dtype: str, last: bool = False) -> Tensor:
    """Of equal values the first wins, or the `last`. The axis is kept."""
    size, extreme = x.shape[axis], reduction(builder, kind, x, [axis])

    def element(index: Index) -> Expr:
        def candidate(at: Index) -> Expr:
            value = load(x, replaced(index, axis, *at))
            return where(
                value.equals(load(extreme, index)) | ~value.equals(value), at[0], 0 if last else size - 1
            )

        return reduce("max" if last else "min", [size], candidate).to(dtype)

    return builder.compute(extreme.shape, element)


class Phases:
    """A transposed convolution as a plain one, with filters for each position within a stride.

    `window` has the kernel, strides and dilations, and `before` is what is cut off the result's start.
    """

    def __init__(self, window: Window, size: Sequence[int], out_size: Sequence[int]) -> None:
        self._given = window
        taps = tuple(-(-span // stride) for span, stride in zip(window.span, window.strides, strict=True))
        self._first = [min(window.before[axis] // window.strides[axis], taps[axis] - 1) for axis in range(2)]
        last = [(out_size[axis] - 1 + window.before[axis]) // window.strides[axis] for axis in range(2)]
        before = tuple(taps[axis] - 1 - self._first[axis] for axis in range(2))
        self.window = Window(
            taps, before=before, after=tuple(max(last[axis] + 1 - size[axis], 0) for axis in range(2))
        )
        self.count = math.prod(window.strides)

    def weights(self, given: Tensor) -> Tensor:
        """`given` is [out, height, width, in], as is the result."""
        (rows, columns), (down, right), (filters, _, _, depth) = (
            self.window.kernel,
            self._given.strides,
            given.shape,
        )
        spread = np.zeros((filters, rows * down, columns * right, depth), given.dtype)
        (height, width), steps = self._given.span, self._given.dilations
        spread[:, : height : steps[0], : width : steps[1]] = given.value
        flipped = spread.reshape(filters, rows, down, columns, right, depth)[:, ::-1, :, ::-1]
        data, scales = (
            flipped.transpose(0, 2, 4, 1, 3, 5).reshape(-1, rows, columns, depth),
            given.quantization,
        )
        if scales and scales.scales.size > 1:
            zero_points = np.broadcast_to(scales.zero_points, scales.scales.shape)
            scales = Quantization(scales.scales.repeat(self.count), zero_points.repeat(self.count))
        return Tensor.constant(given.name, data, scales)

    def bias(self, given: Tensor) -> Tensor:
        return Tensor.constant(given.name, given.value.repeat(self.count))

    def source(self, row: Expr, column: Expr, channel: Expr) -> Index:
        """Where the plain convolution puts an element of the result."""
        places = []
        for axis, at in enumerate((row, column)):
            stride = self._given.strides[axis]
            moved = at + (self._given.before[axis] - self._first[axis] * stride)
            places.append(moved / stride)
            channel = channel * stride + moved % stride
        return (*places, channel)


def step_number(step: int) -> Expr:
    """Read from memory, so that all steps of a sequence share their code."""
    return load(Tensor.constant("", np.array([step, 0], np.int32)), [0]).to(INDEX)


class Stack:
    """Joins the results of many steps as they come, so that few are waiting at any time."""

    _AT_ONCE = 8

    def __init__(self, builder: Builder, axis: int, backwards: bool = False) -> None:
        self._builder, self._axis, self._order = builder, axis, -1 if backwards else 1
        self._waiting: list[Tensor] = []
        self._count = 0

    def push(self, tensor: Tensor) -> None:
        shape: Shape = (*tensor.shape[: self._axis], 1, *tensor.shape[self._axis :])
        self._waiting.append(self._builder.reshape(tensor, shape))
        self._count = count = self._count + 1
        while count % self._AT_ONCE == 0:
            self._waiting[-self._AT_ONCE :] = [self._join(self._waiting[-self._AT_ONCE :])]
            count //= self._AT_ONCE

    def _join(self, tensors: list[Tensor]) -> Tensor:
        return self._builder.concat(tensors[:: self._order], self._axis)

    def whole(self) -> Tensor:
        require(self._waiting, "it has no steps")
        return self._join(self._waiting)
