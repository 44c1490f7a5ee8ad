"""Picks the integer kernel for a group, and generates those that have no weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.codegen.ctext import render_function
from edgebuild.compiler.codegen.kernel import IN_PLACE, NEVER, TRAILING, Argument, Kernel
from edgebuild.compiler.codegen.kernels.int8 import rescale
from edgebuild.compiler.codegen.kernels.int8.conv import conv_kernel
from edgebuild.compiler.codegen.kernels.int8.depthwise import depthwise_kernel
from edgebuild.compiler.codegen.kernels.int8.layer import Geometry
from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Node, Shape, Tensor
from edgebuild.compiler.passes.fusion import Group
from edgebuild.targets.cores import Core, Goal


def int8_kernel(group: Group, core: Core, goal: Goal) -> Kernel:
    node = group.anchor
    if node.op in ("conv", "dense"):
        is_depthwise = node.op == "conv" and node["groups"] > 1
        return (depthwise_kernel if is_depthwise else conv_kernel)(group, core, goal)
    return _WITHOUT_WEIGHTS[node.op](node, core, goal)


@dataclass(frozen=True)
class Loop:
    count: int
    strides: tuple[int, ...]  # for each input; the output is written in order


def _loops(shape: Shape, strides: Sequence[Shape]) -> list[Loop]:
    """The fewest nested loops that visit `shape`."""
    loops: list[Loop] = []
    for count, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if loops and loops[-1].strides == tuple(step * count for step in steps):
            loops[-1] = Loop(loops[-1].count * count, steps)
        elif count > 1:
            loops.append(Loop(count, steps))
    return loops or [Loop(1, (1,) * len(strides))]


def _strides(shape: Shape) -> Shape:
    """In elements, and 0 along an axis that is broadcast."""
    return tuple(int(np.prod(shape[axis + 1 :])) if size > 1 else 0 for axis, size in enumerate(shape))


def _add(node: Node, core: Core, goal: Goal) -> Kernel:
    shape = node.output.shape
    strides = [_strides((1,) * (len(shape) - len(tensor.shape)) + tensor.shape) for tensor in node.inputs]
    loops = _loops(shape, strides)
    vector = core.is_vector and loops[-1].strides == (1, 1)
    source = render_function(
        "add.c.j2", loops=loops, addition=rescale.for_addition(node, vector), vector=vector
    )
    arguments = [
        Argument(tensor, TRAILING if tensor.size == node.output.size else NEVER) for tensor in node.inputs
    ]
    return Kernel(arguments, source=source)


def _transpose(node: Node, core: Core, goal: Goal) -> Kernel:
    strides = _strides(node.inputs[0].shape)
    loops = _loops(node.output.shape, [tuple(strides[axis] for axis in node["perm"])])
    return Kernel([Argument(node.inputs[0])], source=render_function("transpose.c.j2", loops=loops))


def _pool(node: Node, core: Core, goal: Goal) -> Kernel:
    shape = Geometry.of(node)
    source = render_function(
        "pool.c.j2",
        shape=shape,
        is_max=node.op == "max_pool",
        limits=fixedpoint.output_range(node),
        core=core,
        goal=goal,
    )
    # A channel is written as soon as it is summed, while the window's later channels are still unread.
    room = shape.first_reads() - np.arange(shape.pixels) * shape.depth
    overlap = shape.overlap(1).both(TRAILING._replace(most=int(room.min())))
    return Kernel([Argument(node.inputs[0], overlap)], source=source)


def _softmax(node: Node, core: Core, goal: Goal) -> Kernel:
    table = Tensor.constant("exponentials", fixedpoint.softmax_exponentials(node).astype(np.int32))
    depth = node.output.shape[-1]
    source = render_function(
        "softmax.c.j2",
        depth=depth,
        rows=node.output.size // depth,
        reach=table.size,
        sum_bits=fixedpoint.SOFTMAX_SUM_BITS,
    )
    return Kernel([Argument(node.inputs[0], IN_PLACE), Argument(table)], source=source)


def _convert(node: Node, core: Core, goal: Goal) -> Kernel:
    x = node.inputs[0]
    arguments = [Argument(x, NEVER if node.op == "dequantize" else TRAILING)]
    if node.op == "lookup":
        arguments.append(Argument(Tensor.constant("table", node["table"])))
    elif "float32" not in (x.dtype, node.output.dtype):
        every_byte = np.arange(256, dtype=np.uint8).view(x.dtype)
        arguments.append(Argument(Tensor.constant("table", fixedpoint.requantize(node, every_byte))))
    limits = None if node.op == "dequantize" else fixedpoint.output_range(node)
    facts = {"x": x, "y": node.output, "limits": limits, "to_even": "to_even" in node.attributes}
    return Kernel(arguments, source=render_function("convert.c.j2", **facts))


_WITHOUT_WEIGHTS: dict[str, Callable[[Node, Core, Goal], Kernel]] = {
    "add": _add,
    "transpose": _transpose,
    "max_pool": _pool,
    "avg_pool": _pool,
    "softmax": _softmax,
    "quantize": _convert,
    "dequantize": _convert,
    "lookup": _convert,
}
