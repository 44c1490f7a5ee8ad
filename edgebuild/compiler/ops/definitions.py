"""The graph's own operators as formulas, for windows of any rank and elements of any type."""

import math
from collections.abc import Callable, Sequence

from edgebuild.compiler.ir.expr import (
    Expr,
    Index,
    all_of,
    call,
    load,
    maximum,
    minimum,
    neutral,
    reduce,
    replaced,
    where,
)
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import BINARY_OPS, UNARY_OPS, Node, Shape, Tensor, Window

Reader = Callable[[Index], Expr]


def formula_of(node: Node) -> Formula | None:
    """For a node that needs nothing but its inputs for any one element; else None."""
    if node.op == "formula":
        return node["formula"]
    x = node.inputs[0]

    def element(index: Index) -> Expr:
        if node.op == "transpose":
            return transposed(x, node["perm"], index)
        if node.op == "pad":
            return padded(x, node["pads"], node["value"], index)
        if node.op == "concat":
            return joined(node.inputs, node["axis"], index)
        if node.op in ("max_pool", "avg_pool"):
            return pooled(node, index)
        if node.op == "mean":
            return reduced("sum", x, node["axes"], index) / math.prod(
                x.shape[axis] for axis in set(node["axes"])
            )
        return elementwise(node, *(load(tensor, index) for tensor in node.inputs))

    if node.op not in (*BINARY_OPS, *UNARY_OPS, "transpose", "pad", "concat", "max_pool", "avg_pool", "mean"):
        return None
    shape = kept_shape(x.shape, node["axes"]) if node.op == "mean" else node.output.shape
    return Formula.over(shape, lambda index: limited(element(index), *node.clamp))


def limited(value: Expr, low: float, high: float) -> Expr:
    value = maximum(value, low) if low > -math.inf else value
    return minimum(value, high) if high < math.inf else value


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def gelu(x: Expr, with_tanh: bool) -> Expr:
    if with_tanh:
        return 0.5 * x * (1 + call("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + call("erf", x * math.sqrt(0.5)))


def elementwise(node: Node, x: Expr, *other: Expr) -> Expr:
    formulas: dict[str, Callable[..., Expr]] = {
        "add": x.__add__,
        "sub": x.__sub__,
        "mul": x.__mul__,
        "div": x.__truediv__,
        "clamp": lambda: x,
        "sigmoid": lambda: sigmoid(x),
        "tanh": lambda: call("tanh", x),
        "hard_swish": lambda: x * (x * (1 / 6) + 0.5).clip(0, 1),
        "hard_sigmoid": lambda: (x * node["alpha"] + node["beta"]).clip(0, 1),
        "leaky_relu": lambda: where(x > 0, x, x * node["alpha"]),
    }
    return formulas[node.op](*other)


def transposed(x: Tensor, perm: Sequence[int], index: Index) -> Expr:
    return load(x, [index[list(perm).index(axis)] for axis in range(len(perm))])


def padded(x: Tensor, pads: Sequence[Sequence[int]], fill: Expr | float, index: Index) -> Expr:
    place, is_inside = _inside([at - pair[0] for at, pair in zip(index, pads, strict=True)], x.shape, pads)
    return where(is_inside, load(x, place), fill)


def _inside(place: Sequence[Expr], size: Sequence[int], pads: Sequence[Sequence[int]]) -> tuple[Index, Expr]:
    """The nearest place that exists, and whether it is the one that was asked for."""
    nearest, checks = list(place), []
    for axis, (before, after) in enumerate(pads):
        if before > 0:
            nearest[axis] = maximum(nearest[axis], 0)
        if after > 0:
            nearest[axis] = minimum(nearest[axis], size[axis] - 1)
        if before > 0 or after > 0:
            checks.append(nearest[axis].equals(place[axis]))
    return tuple(nearest), all_of(checks)


def joined(tensors: Sequence[Tensor], axis: int, index: Index) -> Expr:
    total = sum(tensor.shape[axis] for tensor in tensors)

    def choose(some: Sequence[Tensor], start: int) -> Expr:
        if len(some) == 1:
            size = some[0].shape[axis]
            place, _ = _inside([index[axis] - start], [size], [(start, total - start - size)])
            return load(some[0], replaced(index, axis, *place))
        lower, upper = some[: len(some) // 2], some[len(some) // 2 :]
        split = start + sum(tensor.shape[axis] for tensor in lower)
        return where(index[axis] < split, choose(lower, start), choose(upper, split))

    return choose(tensors, 0)


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def reduced(
    kind: str, x: Tensor, axes: Sequence[int], index: Index, term: Callable[[Expr], Expr] = lambda x: x
) -> Expr:
    """Over `axes`, which the result keeps with size 1."""
    order = sorted(set(axes))

    def one(inner: Index) -> Expr:
        places = dict(zip(order, inner, strict=True))
        return term(load(x, [places.get(axis, at) for axis, at in enumerate(index)]))

    return reduce(kind, [x.shape[axis] for axis in order], one)


class Sliding:
    """A window over `x`, for the element of the result at `index`."""

    def __init__(self, x: Tensor, window: Window, channels_first: bool, index: Index) -> None:
        self._x, self._window, self._is_first = x, window, channels_first
        self.size = x.shape[2:] if channels_first else x.shape[1:-1]
        self.image, self.channel = index[0], index[1 if channels_first else -1]
        self._corner = index[2:] if channels_first else index[1:-1]

    def places(self, tap: Index) -> list[Expr]:
        window = self._window
        return [
            at * window.strides[axis] + tap[axis] * window.dilations[axis] - window.before[axis]
            for axis, at in enumerate(self._corner)
        ]

    def read(self, tap: Index, channel: Expr, fill: float) -> Expr:
        pads = list(zip(self._window.before, self._window.after, strict=True))
        place, is_inside = _inside(self.places(tap), self.size, pads)
        index = (self.image, channel, *place) if self._is_first else (self.image, *place, channel)
        return where(is_inside, load(self._x, index), fill)

    def count(self, counted_pads: Sequence[int] | None) -> Expr:
        """The taps inside the input, or inside the padding that counts (all before, then all after)."""
        pads = counted_pads or [0] * 2 * len(self.size)

        def counts(tap: Index) -> Expr:
            return all_of(
                (at >= -pads[axis]) & (at < self.size[axis] + pads[len(self.size) + axis])
                for axis, at in enumerate(self.places(tap))
            ).to("int32")

        return reduce("sum", self._window.kernel, counts)

    def products(self, depth: int, per_group: int, fill: float, term: Callable[..., Expr]) -> Expr:
        """A convolution's sum. `term` gets an input value, the tap, and the channel within its group."""
        first = self.channel / per_group * depth

        def one(inner: Index) -> Expr:
            return term(self.read(inner[:-1], first + inner[-1], fill), inner[:-1], inner[-1])

        return reduce("sum", (*self._window.kernel, depth), one)


def pooled(node: Node, index: Index) -> Expr:
    x, kernel = node.inputs[0], node["window"].kernel
    view, kind = (
        Sliding(x, node["window"], node["channels_first"], index),
        "max" if node.op == "max_pool" else "sum",
    )
    total = reduce(kind, kernel, lambda tap: view.read(tap, view.channel, neutral(kind, x.dtype)))
    return total if kind == "max" else total / view.count(node["counted_pads"]).to(x.dtype)
