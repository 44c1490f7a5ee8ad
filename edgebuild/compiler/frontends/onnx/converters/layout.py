"""Operators that make constants, or move elements to places that are known when the model is read."""

import math

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import (
    Operator,
    Results,
    converts,
    one_of,
    stored_tensor,
    type_name,
)
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import INDEX, Expr, Index, constant, load, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.definitions import padded

_NUMBERS = Rule(
    "it must hold numbers, and not be sparse",
    "store the constant dense",
    lambda operator: (
        operator.proto.attribute[0].name
        in ("value", "value_float", "value_floats", "value_int", "value_ints")
    ),
)


@converts("Constant", _NUMBERS)
def _constant(operator: Operator) -> Tensor:
    (attribute,) = operator.proto.attribute
    value, name = operator.get(attribute.name), operator.proto.output[0]
    if attribute.name == "value":
        return stored_tensor(name, value)
    return Tensor.constant(name, np.array(value, np.float32 if "float" in attribute.name else np.int64))


@converts("ConstantOfShape", constants=(0,))
def _constant_of_shape(operator: Operator) -> Tensor:
    value = stored_tensor("", given) if (given := operator.get("value")) else operator.made(0)
    return operator.compute(operator.constant(0).tolist(), lambda _: load(value))


@converts("Range", constants=(0, 1, 2))
def _range(operator: Operator) -> Tensor:
    start, limit, delta = (operator.constant(at).item() for at in range(3))
    dtype = operator.input().dtype
    return operator.compute(
        [max(math.ceil((limit - start) / delta), 0)], lambda at: at[0].to(dtype) * delta + start
    )


@converts("EyeLike")
def _eye_like(operator: Operator) -> Tensor:
    x, code = operator.input(), operator.get("dtype")
    dtype = type_name(code) if code else x.dtype
    return operator.compute(x.shape, lambda at: (at[0] + operator.get("k", 0)).equals(at[1]).to(dtype))


@converts("Shape")
def _shape(operator: Operator) -> Tensor:
    return operator.made(operator.input().shape[operator.get("start", 0) : operator.get("end")], "int64")


converts("Size")(lambda operator: operator.made(operator.input().size, "int64"))


@converts("Reshape", constants=(1,))
def _reshape(operator: Operator) -> Tensor:
    x, keeps_zero = operator.input(), operator.get("allowzero", 0)
    given = enumerate(operator.constant(1).tolist())
    shape = [x.shape[axis] if size == 0 and not keeps_zero else size for axis, size in given]
    if -1 in shape:
        shape[shape.index(-1)] = x.size // -math.prod(shape)
    return operator.reshape(x, shape)


@converts("Flatten")
def _flatten(operator: Operator) -> Tensor:
    x, axis = operator.input(), operator.get("axis", 1)
    return operator.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze", constants=(1,))
def _squeeze(operator: Operator) -> Tensor:
    x = operator.input()
    axes = operator.setting("axes", 1) or [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {axis_of(axis, len(x.shape)) for axis in np.reshape(axes, -1)}
    return operator.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze", constants=(1,))
def _unsqueeze(operator: Operator) -> Tensor:
    shape, axes = list(operator.input().shape), np.reshape(operator.setting("axes", 1), -1)
    for axis in sorted(axis_of(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return operator.reshape(operator.input(), shape)


@converts("Transpose")
def _transpose(operator: Operator) -> Tensor:
    x = operator.input()
    return operator.transpose(x, tuple(operator.get("perm", range(len(x.shape))[::-1])))


converts("Concat")(lambda operator: operator.concat(operator.all_inputs(), operator.axis()))


@converts("Expand", constants=(1,))
def _expand(operator: Operator) -> Tensor:
    x = operator.input()
    shape = rules.broadcast(x.shape, tuple(operator.constant(1).tolist()))
    return (
        operator.reshape(x, shape)
        if math.prod(shape) == x.size
        else operator.compute(shape, lambda at: load(x, at))
    )


@converts("Tile", constants=(1,))
def _tile(operator: Operator) -> Tensor:
    x = operator.input()
    shape = [size * times for size, times in zip(x.shape, operator.constant(1).tolist(), strict=True)]
    return operator.compute(
        shape, lambda index: load(x, [at % size for at, size in zip(index, x.shape, strict=True)])
    )


@converts("Slice", constants=(1, 2, 3, 4))
def _slice(operator: Operator) -> Tensor:
    x, starts, ends = operator.input(), operator.setting("starts", 1), operator.setting("ends", 2)
    axes, steps = (
        operator.setting("axes", 3, range(len(starts))),
        operator.setting("steps", 4, [1] * len(starts)),
    )
    ranges = [range(size) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, a start before the first element means the first, where Python takes none.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return patterns.sliced(operator, x, ranges)


@converts("Split", constants=(1,))
def _split(operator: Operator) -> Results:
    x, axis, count = (
        operator.input(),
        operator.axis(0),
        operator.get("num_outputs", len(operator.proto.output)),
    )
    ends = np.minimum(np.arange(count + 1) * -(-x.shape[axis] // count), x.shape[axis])
    return patterns.split(operator, x, axis, operator.setting("split", 1) or np.diff(ends).tolist())


@converts("Pad", one_of("mode", "constant", "reflect", "edge", "wrap"), constants=(1, 3))
def _pad(operator: Operator) -> Tensor:
    x, amounts, mode = operator.input(), operator.setting("pads", 1), operator.get("mode", "constant")
    axes, pads = operator.setting("axes", 3, range(len(x.shape))), [(0, 0)] * len(x.shape)
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        pads[axis] = (before, after)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pads, strict=True))
    require(min(shape, default=0) >= 0, "it cuts off more than there is")
    if mode != "constant":
        return patterns.extended(operator, x, pads, mode)
    fill = (
        operator.input(2)
        if operator.has(2) and operator.input(2).size
        else operator.made(operator.get("value", 0), x.dtype)
    )
    if fill.data is not None and min(amounts, default=0) >= 0:
        return operator.emit("pad", x, pads=pads, value=fill.data.item())
    return operator.compute(shape, lambda index: padded(x, pads, load(fill, [0] * len(fill.shape)), index))


@converts("DepthToSpace SpaceToDepth", one_of("mode", "DCR", "CRD"))
def _between_depth_and_space(operator: Operator) -> Tensor:
    x, block, is_crd = operator.input(), operator.get("blocksize"), operator.get("mode") == "CRD"
    batch, depth, height, width = x.shape

    def from_depth(index: Index) -> Expr:
        image, channel, row, column = index
        phase = row % block * block + column % block
        source = channel * block**2 + phase if is_crd else phase * (depth // block**2) + channel
        return load(x, (image, source, row / block, column / block))

    def from_space(index: Index) -> Expr:
        image, at, row, column = index
        channel, phase = (at / block**2, at % block**2) if is_crd else (at % depth, at / depth)
        return load(x, (image, channel, row * block + phase / block, column * block + phase % block))

    if operator.proto.op_type == "DepthToSpace":
        require(depth % block**2 == 0, "its channels do not divide into blocks")
        return operator.compute((batch, depth // block**2, height * block, width * block), from_depth)
    require(height % block == width % block == 0, "its input does not divide into blocks")
    return operator.compute((batch, depth * block**2, height // block, width // block), from_space)


@converts("Trilu")
def _triangle(operator: Operator) -> Tensor:
    x, reach = operator.input(), max(operator.input().shape)
    shift = (
        load(operator.reshape(operator.input(1), ())).clip(-reach, reach).to(INDEX)
        if operator.has(1)
        else constant(0, INDEX)
    )

    def element(index: Index) -> Expr:
        diagonal = index[-1] - index[-2]
        return where(diagonal >= shift if operator.get("upper", 1) else diagonal <= shift, load(x, index), 0)

    return operator.compute(x.shape, element)
