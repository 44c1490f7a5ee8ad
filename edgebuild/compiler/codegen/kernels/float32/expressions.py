"""Float operators as TVM tensor expressions. Arguments are flat arrays, whatever their shape."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from edgebuild.compiler.codegen.kernel import IN_PLACE, NEVER, Argument, Overlap
from edgebuild.compiler.ir.graph import BINARY_OPS, UNARY_OPS, Node, Shape, Tensor, Window, nhwc
from edgebuild.compiler.passes.fusion import Group

Expr = Any
Index = Sequence[Expr]


def constant(value: float) -> Expr:
    return tirx.const(float(np.float32(value)), "float32")


def flatten(index: Index, shape: Shape) -> Expr:
    """The offset of an element. A shape with fewer dimensions, or with sizes of 1, is broadcast."""
    offset: Expr = 0
    for position, size in zip(index[len(index) - len(shape) :], shape, strict=True):
        if size > 1:
            offset = offset * size + position
    return offset


class Operands:
    """The kernel's arguments, collected as the expressions read them."""

    def __init__(self) -> None:
        self.placeholders: dict[Tensor, Any] = {}
        self._overlaps: dict[Tensor, Overlap] = {}

    def declare(self, size: int, name: str) -> Any:
        return te.placeholder((size,), "float32", name)

    def read(self, tensor: Tensor, offset: Expr, overlap: Overlap = NEVER) -> Expr:
        # Not a zero: TVM would take infinity times it for 0, and refuse to divide by it.
        if tensor.data is not None and tensor.size == 1 and tensor.data.item():
            return constant(tensor.data.item())
        if tensor not in self.placeholders:
            self.placeholders[tensor] = self.declare(tensor.size, f"in{len(self.placeholders)}")
        self._overlaps[tensor] = overlap.both(self._overlaps.get(tensor, overlap))
        return self.placeholders[tensor][offset]

    def at(self, tensor: Tensor, index: Index, shape: Shape | None = None) -> Expr:
        return self.read(tensor, flatten(index, shape or tensor.shape))

    def arguments(self) -> list[Argument]:
        return [Argument(tensor, self._overlaps[tensor]) for tensor in self.placeholders]


def output(group: Group, operands: Operands, shape: Shape, anchor: Callable[[Index], Expr] | None) -> Any:
    """The group's result, computed over `shape`, which has the output's elements in their order.

    `anchor` gives the first node's value; without it, that node is elementwise like the rest.
    """
    return te.compute(
        shape, lambda *index: element(group, operands, shape, index, anchor(index) if anchor else None), "out"
    )


def element(group: Group, operands: Operands, shape: Shape, index: Index, first: Expr | None) -> Expr:
    """The group's result at `index` in `shape`, given the `first` node's value, unless it is elementwise."""
    true_shape, offset = group.output.shape, flatten(index, shape)
    if shape != true_shape:
        index = [offset // math.prod(true_shape[axis + 1 :]) % size for axis, size in enumerate(true_shape)]
    values = {} if first is None else {group.anchor.output: first}

    def operand(tensor: Tensor) -> Expr:
        if tensor in values:
            return values[tensor]
        if tensor.size == group.output.size:
            return operands.read(tensor, offset, IN_PLACE)
        return operands.at(tensor, index)

    bindings = []
    for node in group.nodes:
        if node.output not in values:
            values[node.output] = _elementwise(node, *map(operand, node.inputs))
        # Named, since an operator that uses its input twice would double the expression each time.
        name = tirx.Var("value", "float32")
        bindings.append((name, _limit(values[node.output], *node.clamp)))
        values[node.output] = name
    result = values[group.output]
    for name, value in reversed(bindings):
        result = tirx.Let(name, value, result)
    return result


def _limit(value: Expr, low: float, high: float) -> Expr:
    # Written so that NaN passes through, as it does in the reference runtimes.
    if low > -math.inf:
        value = te.max(constant(low), value)
    return te.min(constant(high), value) if high < math.inf else value


def _elementwise(node: Node, x: Expr, y: Expr = None) -> Expr:
    one = constant(1)
    formulas: dict[str, Callable[[], Expr]] = {
        "add": lambda: tirx.Add(x, y),
        "sub": lambda: tirx.Sub(x, y),
        "mul": lambda: tirx.Mul(x, y),
        "div": lambda: tirx.Div(x, y),
        "clamp": lambda: x,
        "sigmoid": lambda: one / (one + te.exp(-x)),
        "tanh": lambda: tirx.call_pure_extern("float32", "tanhf", x),
        "hard_swish": lambda: x * _limit(x * constant(1 / 6) + constant(0.5), 0, 1),
        "hard_sigmoid": lambda: _limit(x * constant(node["alpha"]) + constant(node["beta"]), 0, 1),
        "leaky_relu": lambda: tirx.Select(x > constant(0), x, x * constant(node["alpha"])),
    }
    return formulas[node.op]()


def is_elementwise(node: Node) -> bool:
    return node.op in BINARY_OPS + UNARY_OPS


def image_reader(node: Node, operands: Operands, fill: float) -> Callable[..., Expr]:
    """Reads a window's input by image, row, column and channel, counted from the padding's corner."""
    x, window, channels_first = node.inputs[0], node["window"], node["channels_first"]
    size = nhwc(x.shape, channels_first)[1:3]

    def read(image: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
        place = (row - window.before[0], column - window.before[1])
        value = operands.at(x, (image, channel, *place) if channels_first else (image, *place, channel))
        return _inside(place, size, list(zip(window.before, window.after, strict=True)), value, fill)

    return read


def _inside(place: Index, size: Shape, pads: Sequence[Sequence[int]], value: Expr, fill: float) -> Expr:
    checks = [place[axis] >= 0 for axis, pair in enumerate(pads) if pair[0]]
    checks += [place[axis] < size[axis] for axis, pair in enumerate(pads) if pair[1]]
    return tirx.if_then_else(tirx.all(*checks), value, constant(fill)) if checks else value


def taps(window: Window) -> list[Any]:
    return [te.reduce_axis((0, size), name) for size, name in zip(window.kernel, ("ky", "kx"), strict=True)]


def tap_place(window: Window, row: Expr, column: Expr, offsets: Sequence[Any]) -> list[Expr]:
    return [
        at * window.strides[axis] + offsets[axis] * window.dilations[axis]
        for axis, at in enumerate((row, column))
    ]


def pool(node: Node, operands: Operands) -> Callable[[Index], Expr]:
    window, channels_first, is_max = node["window"], node["channels_first"], node.op == "max_pool"
    read, offsets = image_reader(node, operands, -math.inf if is_max else 0.0), taps(window)

    def reduce(*index: Expr) -> Expr:
        image, row, column, channel = nhwc(index, channels_first)
        seen = read(image, *tap_place(window, row, column, offsets), channel)
        return (te.max if is_max else te.sum)(seen, axis=offsets)

    reduced = te.compute(node.output.shape, reduce, "reduced")
    if is_max:
        return lambda index: reduced[tuple(index)]
    counts = [_counted_taps(node, axis) for axis in range(2)]

    def average(index: Index) -> Expr:
        _, row, column, _ = nhwc(tuple(index), channels_first)
        return reduced[tuple(index)] / (operands.at(counts[0], [row]) * operands.at(counts[1], [column]))

    return average


def _counted_taps(node: Node, axis: int) -> Tensor:
    """For each output along an axis, how many taps an average divides by; one value if all are equal."""
    window, counted = node["window"], node["counted_pads"] or (0, 0, 0, 0)
    size, outputs = (
        nhwc(tensor.shape, node["channels_first"])[1 + axis] for tensor in (node.inputs[0], node.output)
    )
    starts = np.arange(outputs) * window.strides[axis] - window.before[axis]
    places = starts[:, None] + np.arange(window.kernel[axis]) * window.dilations[axis]
    counts = ((places >= -counted[axis]) & (places < size + counted[2 + axis])).sum(1).astype(np.float32)
    return Tensor.constant("taps", counts[:1] if (counts == counts[0]).all() else counts)


def mean(node: Node, operands: Operands, shape: Shape) -> Callable[[Index], Expr]:
    x = node.inputs[0]
    axes = {axis: te.reduce_axis((0, x.shape[axis]), f"k{axis}") for axis in sorted(set(node["axes"]))}
    if not axes:
        return lambda index: operands.at(x, index)

    def total(*index: Expr) -> Expr:
        return te.sum(
            operands.at(x, [axes.get(axis, at) for axis, at in enumerate(index)]), axis=list(axes.values())
        )

    reduced = te.compute(shape, total, "reduced")
    return lambda index: reduced[tuple(index)] / constant(x.size // math.prod(shape))


def softmax(node: Node, operands: Operands, shape: Shape) -> Callable[[Index], Expr]:
    """`shape` is the input's as (outer, axis, inner)."""

    def value(outer: Expr, at: Expr, inner: Expr) -> Expr:
        return operands.at(node.inputs[0], (outer, at, inner), shape)

    def exponential(outer: Expr, at: Expr, inner: Expr) -> Expr:
        return te.exp((value(outer, at, inner) - largest[outer, inner]) * constant(node["beta"]))

    first, second = (te.reduce_axis((0, shape[1]), "k") for _ in range(2))
    largest = te.compute(
        shape[::2], lambda outer, inner: te.max(value(outer, first, inner), axis=first), "largest"
    )
    total = te.compute(
        shape[::2], lambda outer, inner: te.sum(exponential(outer, second, inner), axis=second), "total"
    )
    return lambda index: exponential(*index) / total[index[0], index[2]]


def moved(node: Node, operands: Operands, index: Index) -> Expr:
    """The element at `index` of a transpose, pad or concat."""
    x = node.inputs[0]
    if node.op == "transpose":
        return operands.at(x, [index[node["perm"].index(axis)] for axis in range(len(x.shape))])
    if node.op == "pad":
        place = [at - before for at, (before, _) in zip(index, node["pads"], strict=False)]
        return _inside(place, x.shape, node["pads"], operands.at(x, place), node["value"])

    axis = node["axis"]

    def choose(parts: Sequence[Tensor], start: int) -> Expr:
        if len(parts) == 1:
            return operands.at(parts[0], [*index[:axis], index[axis] - start, *index[axis + 1 :]])
        lower, upper = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        split = start + sum(part.shape[axis] for part in lower)
        return tirx.if_then_else(index[axis] < split, choose(lower, start), choose(upper, split))

    return choose(node.inputs, 0)
