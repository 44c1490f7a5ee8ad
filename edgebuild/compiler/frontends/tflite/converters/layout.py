"""Operators that move elements, and resizing."""

import numpy as np

from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.frontends.tflite.converters.operator import (
    FLOAT_OR_INT8,
    PLAIN_ACTIVATION,
    Operator,
    converts,
)
from edgebuild.compiler.ir import fixedpoint, rules
from edgebuild.compiler.ir.expr import Expr, Index, load, look_up, where
from edgebuild.compiler.ir.graph import Array, Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import patterns

_SAME_SCALES = Rule(
    "its int8 inputs and output must share one scale",
    "convert the model with the default quantisation",
    lambda op: op.output.dtype != "int8" or all(each.q.equals(op.output.q) for each in op.inputs),
)

converts("RESHAPE SQUEEZE EXPAND_DIMS")(lambda op: op.reshape(op.input(), op.output.shape))
converts("SHAPE")(lambda operator: operator.made(operator.input().shape, operator.output.dtype))
converts("FILL")(lambda op: op.compute(op.output.shape, lambda at: load(op.input(1), at)))
converts("BROADCAST_TO")(
    lambda op: op.compute(rules.broadcast(op.input().shape, op.output.shape), lambda at: load(op.input(), at))
)


@converts("TRANSPOSE", constants=(1,))
def _transpose(operator: Operator) -> Tensor:
    x = operator.input()
    perm = tuple(axis_of(axis, len(x.shape)) for axis in operator.constant(1).flat)
    if operator.is_int8 and x.data is None:
        return operator.add(operator.node("transpose", perm=perm))
    return operator.transpose(x, perm)


@converts("CONCATENATION", _SAME_SCALES, PLAIN_ACTIVATION)
def _concatenation(operator: Operator) -> Tensor:
    result = operator.concat(
        operator.all_inputs(), axis_of(operator.get("Axis"), len(operator.input().shape))
    )
    if operator.activation == "NONE":
        return result
    require(result.dtype == "float32", "it has an activation, which TFLite Micro would ignore")
    return operator.emit("clamp", result, clamp=operator.clamp)


@converts("PACK")
def _pack(operator: Operator) -> Tensor:
    shape = operator.input().shape
    axis = axis_of(operator.get("Axis"), len(shape) + 1)
    return operator.concat(
        [operator.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in operator.all_inputs()], axis
    )


@converts("UNPACK")
def _unpack(operator: Operator) -> list[Tensor]:
    x = operator.input()
    return patterns.split(
        operator, x, axis_of(operator.get("Axis"), len(x.shape)), [1] * len(operator.outputs)
    )


def _split(operator: Operator, x: Tensor, given_axis: Array) -> list[Tensor]:
    axis = axis_of(given_axis.item(), len(x.shape))
    return patterns.split(operator, x, axis, [each.shape[axis] for each in operator.outputs])


converts("SPLIT", constants=(0,))(lambda op: _split(op, op.input(1), op.constant(0)))
converts("SPLIT_V", constants=(1, 2))(lambda op: _split(op, op.input(0), op.constant(2)))


@converts("SLICE", constants=(1, 2))
def _slice(operator: Operator) -> Tensor:
    x, given = (
        operator.input(),
        zip(operator.constant(1).tolist(), operator.constant(2).tolist(), strict=True),
    )
    ranges = [
        range(n)[start : None if size < 0 else start + size]
        for n, (start, size) in zip(x.shape, given, strict=True)
    ]
    return patterns.sliced(operator, x, ranges)


_PLAIN_SLICE = Rule(
    "it must have no ellipsis and add no axes",
    "index each axis, and reshape afterwards",
    lambda operator: not (operator.get("EllipsisMask") or operator.get("NewAxisMask")),
)


@converts("STRIDED_SLICE", _PLAIN_SLICE, constants=(1, 2, 3))
def _strided_slice(operator: Operator) -> Tensor:
    x = operator.input()
    ranges = [range(size) for size in x.shape]
    for axis, (start, end, step) in enumerate(
        zip(*(operator.constant(at).tolist() for at in (1, 2, 3)), strict=True)
    ):
        no_start, no_end, is_one = (
            operator.get(f"{name}Mask") >> axis & 1 for name in ("Begin", "End", "ShrinkAxis")
        )
        end += start * bool(operator.get("Offset"))
        ranges[axis] = ranges[axis][None if no_start else start : None if no_end or is_one else end : step]
        ranges[axis] = ranges[axis][:1] if is_one else ranges[axis]
    return patterns.sliced(operator, x, ranges)


@converts(
    "GATHER", Rule("it must have no batch dimensions", "reshape first", lambda op: not op.get("BatchDims"))
)
def _gather(operator: Operator) -> Tensor:
    x, indices = operator.all_inputs()
    return patterns.gathered(operator, x, indices, axis_of(operator.get("Axis"), len(x.shape)))


@converts("PAD PADV2", constants=(1, 2))
def _pad(operator: Operator) -> Tensor:
    x, y = operator.input(), operator.output
    value = (
        operator.constant(2).item()
        if operator.has(2)
        else y.q.zero_point
        if operator.is_int8 and y.quantization
        else 0
    )
    return operator.emit("pad", x, pads=operator.constant(1).tolist(), value=value)


@converts("MIRROR_PAD", constants=(1,))
def _mirror_pad(operator: Operator) -> Tensor:
    mode = "symmetric" if operator.get("Mode") else "reflect"
    return patterns.extended(operator, operator.input(), operator.constant(1).tolist(), mode)


def _places(operator: Operator, axis: int) -> tuple[int, int, bool]:
    """The old and the new length that are laid over each other, and whether centres count."""
    rules.check_tensor(operator.output)
    require(
        len(operator.input().shape) == len(operator.output.shape) == 4, "it does not have four dimensions"
    )
    old, new = operator.input().shape[axis], operator.output.shape[axis]
    patterns.check_axis(new)
    gap = bool(operator.get("AlignCorners")) and new > 1
    return old - gap, new - gap, bool(operator.get("HalfPixelCenters"))


@converts("RESIZE_NEAREST_NEIGHBOR", constants=(1,))
def _resize_nearest(operator: Operator) -> Tensor:
    x, rounding = operator.input(), fixedpoint.round_away if operator.get("AlignCorners") else np.floor
    tables = {}
    for axis in (1, 2):
        old, new, centres = _places(operator, axis)
        at = np.arange(operator.output.shape[axis], dtype=np.float32) + 0.5 * centres
        tables[axis] = (
            rounding(at * (np.float32(old) / np.float32(new))).astype(int).clip(0, x.shape[axis] - 1)
        )
    return patterns.picked(operator, x, tables)


def _neighbours(operator: Operator, axis: int) -> tuple[Array, Array, Array]:
    """The elements before and after each new one, and the second's weight; for int8, in 1024ths."""
    (old, new, centres), at = _places(operator, axis), np.arange(operator.output.shape[axis])
    if operator.is_int8:
        step = (1024 * old + new // 2) // new
        place = (at * step + (step // 2 - 512) * centres) / 1024
    else:
        place = (at.astype(np.float32) + 0.5 * centres) * (np.float32(old) / np.float32(new)) - 0.5 * centres
    before, after = (
        each(place).astype(int).clip(0, operator.input().shape[axis] - 1) for each in (np.floor, np.ceil)
    )
    return before, after, (place - before) * (1024 if operator.is_int8 else 1)


@converts("RESIZE_BILINEAR", FLOAT_OR_INT8, constants=(1,))
def _resize_bilinear(operator: Operator) -> Tensor:
    x, tables = operator.input(), [_neighbours(operator, axis) for axis in (1, 2)]
    dtype, whole = ("int32", 1024) if operator.is_int8 else ("float32", 1)

    def element(index: Index) -> Expr:
        def taps(axis: int) -> list[tuple[Expr, Expr]]:
            (before, after, weights), at = tables[axis - 1], [index[axis]]
            weight = look_up(weights, at, dtype)
            return [(look_up(before, at), whole - weight), (look_up(after, at), weight)]

        first, *others = (
            load(x, (index[0], row, column, index[3])).to(dtype) * a * b
            for column, b in taps(2)
            for row, a in taps(1)
        )
        total = sum(others, first)
        return (
            ((total + where(total > 0, 2**19, -(2**19)).to("int32")) / 2**20).to("int8")
            if operator.is_int8
            else total
        )

    return operator.compute((x.shape[0], *operator.output.shape[1:3], x.shape[3]), element)
