"""Schedules each float group: register blocks for products, and no full-size temporaries."""

import math
from collections.abc import Callable
from typing import Any

from tvm import s_tir, te

from edgebuild.compiler.codegen.kernel import Kernel
from edgebuild.compiler.codegen.kernels.float32 import expressions, lowering, vectors
from edgebuild.compiler.codegen.kernels.float32.expressions import Expr, Index, Operands
from edgebuild.compiler.ir.graph import Shape, Tensor, Window, nhwc
from edgebuild.compiler.ir.rules import output_shape
from edgebuild.compiler.passes.fusion import Group
from edgebuild.targets.cores import Core, Goal, VectorUnit


def float_kernel(group: Group, core: Core, goal: Goal, unit: VectorUnit | None) -> Kernel:
    """C, or with a `unit` a function for LLVM."""
    if unit and vectors.is_vectorised(group.anchor):
        return vectors.vector_kernel(group, unit)
    operands = Operands()
    if group.anchor.op in ("conv", "dense"):
        schedule = _product(group, operands, core.float_sums if goal.unroll else min(core.float_sums, 4))
    else:
        schedule = _other(group, operands)
    function, scratch = lowering.lower(schedule.mod)
    if unit:
        return Kernel(operands.arguments(), scratch, lowered=function)
    return Kernel(operands.arguments(), scratch, lowering.to_c(function, len(operands.placeholders)))


def _schedule(operands: Operands, out: Any) -> Any:
    return s_tir.Schedule(te.create_prim_func([*operands.placeholders.values(), out]))


def _other(group: Group, operands: Operands) -> Any:
    node, shape = group.anchor, group.output.shape or (1,)
    stages: tuple[str, ...] = ("reduced",)
    anchor: Any
    if node.op in ("max_pool", "avg_pool"):
        anchor = expressions.pool(node, operands)
    elif node.op == "mean":
        shape = output_shape(node) or (1,)
        anchor, stages = expressions.mean(node, operands, shape), stages if node["axes"] else ()
    elif node.op == "softmax":
        axis = node["axis"]
        shape = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        anchor, stages = expressions.softmax(node, operands, shape), ("total", "largest")
    elif expressions.is_elementwise(node):
        anchor, stages = None, ()
        if all(tensor.size in (1, group.output.size) for each in group.nodes for tensor in each.inputs):
            shape = (group.output.size,)
    else:
        anchor, stages = lambda index: expressions.moved(node, operands, index), ()

    schedule = _schedule(operands, expressions.output(group, operands, shape, anchor))
    loops = schedule.get_loops(schedule.get_sblock("out"))
    if node.op == "softmax":
        schedule.reorder(loops[2], loops[1])
    for name in stages:
        block = schedule.get_sblock(name)
        schedule.compute_at(block, loops[-1], preserve_unit_loops=True)
        schedule.decompose_reduction(block, schedule.get_loops(block)[len(loops) - (node.op == "softmax")])
    return schedule


def _register_block(width: int, channels: int, most: int) -> tuple[int, int]:
    """Columns and channels that divide the output evenly and need the fewest loads for each product."""
    fitting = [
        (columns, filters)
        for columns in range(1, most + 1)
        for filters in range(1, most // columns + 1)
        if width % columns == 0 and channels % filters == 0
    ]
    return min(fitting, key=lambda block: (block[0] + block[1] + 3) / (block[0] * block[1]))


def _product(group: Group, operands: Operands, most_sums: int) -> Any:
    """A convolution; or a dense layer, as a 1 x 1 convolution over its rows."""
    node = group.anchor
    x, weights, bias = node.inputs
    filters, depth = weights.shape[0], weights.shape[-1]
    shape: Shape
    read: Callable[..., Expr]
    if node.op == "dense":
        window, groups, channels_first, shape = Window((1, 1)), 1, False, (1, 1, x.size // depth, filters)
        read = lambda *index: operands.at(x, index, (1, 1, x.size // depth, depth))  # noqa: E731
    else:
        window, groups, channels_first, shape = (
            node["window"],
            node["groups"],
            node["channels_first"],
            node.output.shape,
        )
        read = expressions.image_reader(node, operands, 0.0)
    batch, height, width, _ = nhwc(shape, channels_first)
    per_group = filters // groups
    columns, block = _register_block(width, filters if per_group == 1 else per_group, most_sums)

    is_padded = any(window.before + window.after)
    if is_padded:  # the rows under one output row, with their border, so that the sums need no checks
        size = [
            (count - 1) * window.strides[axis] + window.span[axis]
            for axis, count in enumerate((height, width))
        ]
        band = te.compute((batch, *size, depth * groups), read, "band")
        read = band.__call__

    packed = Tensor.constant("weights", weights.value.reshape(filters // block, block, -1).transpose(0, 2, 1))
    offsets, channel = expressions.taps(window), te.reduce_axis((0, depth), "kc")

    def total(image: Expr, row: Expr, column: Expr, outer: Expr, inner: Expr) -> Expr:
        group_index = outer * block + inner if per_group == 1 else outer // (per_group // block)
        seen = read(
            image, *expressions.tap_place(window, row, column, offsets), group_index * depth + channel
        )
        tap = (offsets[0] * window.kernel[1] + offsets[1]) * depth + channel
        return te.sum(seen * operands.at(packed, (outer, tap, inner)), axis=[*offsets, channel])

    sums = te.compute((batch, height, width, filters // block, block), total, "sums")

    def anchor(index: Index) -> Expr:
        image, row, column, which = nhwc(tuple(index), channels_first)
        value = sums[image, row, column, which // block, which % block]
        return value + operands.at(bias, [which]) if bias.value.any() else value

    schedule = _schedule(operands, expressions.output(group, operands, shape, anchor))
    image, row, column, which = nhwc(tuple(schedule.get_loops(schedule.get_sblock("out"))), channels_first)
    (strip, in_strip), (outer, inner) = (
        schedule.split(column, [None, columns]),
        schedule.split(which, [None, block]),
    )
    schedule.reorder(image, row, strip, outer, in_strip, inner)
    summing = schedule.get_sblock("sums")
    schedule.compute_at(summing, outer, preserve_unit_loops=True)
    *_, own_column, own_outer, own_inner, tap_row, tap_column, tap_channel = schedule.get_loops(summing)
    schedule.reorder(own_outer, tap_row, tap_column, tap_channel, own_column, own_inner)
    # Unrolled, the sums have constant indices, and the C compiler keeps them in registers.
    for loop in (in_strip, inner, own_column, own_inner):
        schedule.unroll(loop)
    if is_padded:
        schedule.compute_at(schedule.get_sblock("band"), row)
    schedule.decompose_reduction(summing, tap_row)
    return schedule
