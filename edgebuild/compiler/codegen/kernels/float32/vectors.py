"""Convolution, dense and max-pool kernels for processors with vector units and caches.

Tensors are channels-last. A tile of pixels times channels is summed in vector registers: each weight
vector is loaded once for all the tile's pixels. The last tile of a row or of the channels is moved
back to overlap its neighbour, so there is no slower code for a remainder.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from edgebuild.compiler.codegen.kernel import NEVER, Kernel
from edgebuild.compiler.codegen.kernels.float32 import expressions, lowering
from edgebuild.compiler.codegen.kernels.float32.expressions import Expr, Index, Operands, constant
from edgebuild.compiler.ir.graph import Node, Shape, Tensor, Window
from edgebuild.compiler.passes.fusion import Group
from edgebuild.targets.cores import VectorUnit

Statement = Any

CACHE_BYTES = 512 * 1024  # that a kernel expects to keep in the second-level cache
_IN_FLIGHT = 8  # independent sums that keep two multiply-add units of four cycles busy


def is_vectorised(node: Node) -> bool:
    return node.op in ("conv", "dense", "max_pool")


def vector_kernel(group: Group, unit: VectorUnit) -> Kernel:
    return _Builder(group, unit).kernel()


class _Buffers(Operands):
    def declare(self, size: int, name: str) -> Any:
        return tirx.decl_buffer((size,), "float32", name)


def _loop(count: int, body: Callable[[Expr], Statement], kind: Any = tirx.ForKind.SERIAL) -> Statement:
    if count == 1:
        return body(0)
    counter = tirx.Var("i", "int32")
    return tirx.For(counter, 0, count, kind, body(counter))


def _loops(counts: Sequence[int], body: Callable[..., Statement], *outer: Expr) -> Statement:
    return _loop(counts[0], lambda at: _loops(counts[1:], body, *outer, at)) if counts else body(*outer)


def _sequence(statements: Sequence[Statement]) -> Statement:
    return tirx.SeqStmt(list(statements)) if len(statements) > 1 else statements[0]


@dataclass(frozen=True)
class _Split:
    """`total` items in blocks of `size`."""

    total: int
    size: int

    @property
    def count(self) -> int:
        return -(-self.total // self.size)

    @property
    def overlaps(self) -> bool:
        return self.total % self.size != 0

    def start(self, block: Expr) -> Expr:
        return tirx.min(block * self.size, self.total - self.size) if self.overlaps else block * self.size


def _tile(width: int, channels: int, depth: int, unit: VectorUnit, is_by_channel: bool) -> tuple[int, int]:
    """The columns and channels with the fewest estimated cycles, for sums of `depth` products."""
    lanes = min(unit.lanes, 2 ** int(math.log2(channels)))

    def cycles(tile: tuple[int, int]) -> float:
        columns, vectors = tile
        step = max(columns * vectors, columns + vectors + 1, _IN_FLIGHT) + 0.3 * (columns + vectors)
        if depth * vectors * lanes * 4 > CACHE_BYTES and columns < width:
            step += vectors  # the weights come from further away for each tile
        tiles = _Split(width, columns).count * _Split(channels, vectors * lanes).count
        return tiles * (depth * step + 3 * columns * vectors + _IN_FLIGHT)

    fitting = [
        (columns, vectors)
        for columns in range(1, 2 if is_by_channel else min(width, 14) + 1)
        for vectors in (1, 2, 3, 4, 6, 8)
        if vectors * lanes <= channels and columns * vectors + min(columns, vectors) + 1 <= unit.registers
    ]
    columns, vectors = min(fitting, key=cycles)
    return columns, vectors * lanes


class _Builder:
    def __init__(self, group: Group, unit: VectorUnit) -> None:
        self.group, self.node = group, group.anchor
        node, x = self.node, self.node.inputs[0]
        self.source: Shape
        self.result: Shape
        if node.op == "dense":
            filters, depth = node.inputs[1].shape
            self.window, self.groups = Window((1, 1)), 1
            self.source, self.result = (1, 1, x.size // depth, depth), (1, 1, x.size // depth, filters)
        else:
            self.window, self.groups = node["window"], node.attributes.get("groups", x.shape[3])
            self.source, self.result = x.shape, node.output.shape
        self.is_padded = any(self.window.before + self.window.after)
        if self.window.kernel == self.window.strides == (1, 1) and not self.is_padded:  # one long row
            pixels = math.prod(self.source[:3])
            self.source, self.result = (1, 1, pixels, self.source[3]), (1, 1, pixels, self.result[3])
        # Each output channel reads the input channel with its number, and no other.
        self.is_by_channel = self.groups == self.source[3] == self.result[3]
        self.groups = 1 if self.is_by_channel else self.groups
        self.depth = 1 if self.is_by_channel else self.source[3] // self.groups
        self.products = math.prod(self.window.kernel) * self.depth
        filters = self.result[3] // self.groups
        columns, block = _tile(self.result[2], filters, self.products, unit, self.is_by_channel)
        self.columns, self.channels = _Split(self.result[2], columns), _Split(filters, block)
        self.lanes = min(unit.lanes, block)
        self.operands = _Buffers()
        self.out = self.operands.declare(group.output.size, "out")
        self.sums = self.operands.declare(columns * block, "sums")
        self.weights = None if node.op == "max_pool" else self._packed_weights()
        self.padded: Any = None
        self.padded_shape = self.source

    def _packed_weights(self) -> Tensor:
        """Each block of filters lies together, in the order in which it is read."""
        filters = self.node.inputs[1].value.reshape(self.groups, self.channels.total, -1)
        starts = np.minimum(
            np.arange(self.channels.count) * self.channels.size, self.channels.total - self.channels.size
        )
        blocks = filters[:, starts[:, None] + np.arange(self.channels.size)]
        return Tensor.constant("weights", np.ascontiguousarray(blocks.transpose(0, 1, 3, 2)))

    def kernel(self) -> Kernel:
        preparation = [self._pad()] if self.is_padded and not self.is_by_channel else []
        places = (*self.result[:2], self.columns.count)
        blocks = (self.groups, self.channels.count)
        # What is read again and again should be the one that stays in the cache.
        weight_bytes = self.weights.nbytes if self.weights else 0
        if weight_bytes > CACHE_BYTES // 2 and not self.is_by_channel:
            work = _loops((*blocks, *places), lambda *at: self._sum_tile(*at[2:], *at[:2]))
        else:
            work = _loops((*places, *blocks), self._sum_tile)
        scratch = [self.padded] if preparation else []
        buffers = [*self.operands.placeholders.values(), self.out, *scratch]
        function = lowering.from_loops(buffers, _sequence([tirx.AllocBuffer(self.sums), *preparation, work]))
        arguments = self.operands.arguments()
        if self.columns.overlaps or self.channels.overlaps:  # some outputs are computed twice
            arguments = [argument._replace(overlap=NEVER) for argument in arguments]
        return Kernel(arguments, [4 * math.prod(self.padded_shape)] if preparation else [], lowered=function)

    def _pad(self) -> Statement:
        """A copy of the input with its border, so that the sums need no checks."""
        (batch, height, width, depth), (top, left) = self.source, self.window.before
        rows, columns = height + top + self.window.after[0], width + left + self.window.after[1]
        self.padded_shape = (batch, rows, columns, depth)
        self.padded = self.operands.declare(math.prod(self.padded_shape), "padded")

        def copy_row(image: Expr, row: Expr) -> Statement:
            def fill(
                first: int, count: int, value: Callable[[Expr], Expr] = lambda _: constant(0)
            ) -> Statement:
                start = ((image * rows + row) * columns + first) * depth
                return _loop(count * depth, lambda at: tirx.BufferStore(self.padded, value(at), [start + at]))

            origin = (image * height + row - top) * width * depth
            parts = [
                fill(0, left),
                fill(left, width, lambda at: self.operands.read(self.node.inputs[0], origin + at)),
                fill(left + width, columns - left - width),
            ]
            return _if_inside([(row - top, height)], _sequence(parts), fill(0, columns))

        return _loops((batch, rows), copy_row)

    def _each_sum(self, body: Callable[[int, Expr], Statement]) -> Statement:
        """Unrolled over the tile's columns and vectors, so that every sum can live in a register."""
        return _sequence(
            [
                _loop(self.lanes, lambda lane: body(column, first + lane), tirx.ForKind.VECTORIZED)  # noqa: B023
                for column in range(self.columns.size)
                for first in range(0, self.channels.size, self.lanes)
            ]
        )

    def _sum_tile(self, image: Expr, row: Expr, strip: Expr, part: Expr, block: Expr) -> Statement:
        node, window, size = self.node, self.window, self.channels.size
        first_column, first_channel = (
            self.columns.start(strip),
            part * self.channels.total + self.channels.start(block),
        )

        def store(column: int, lane: Expr, value: Expr) -> Statement:
            return tirx.BufferStore(self.sums, value, [column * size + lane])

        def start(column: int, lane: Expr) -> Statement:
            if self.weights is None:
                return store(column, lane, constant(-math.inf))
            return store(column, lane, self.operands.read(node.inputs[2], first_channel + lane))

        def step(tap_row: Expr, tap_column: Expr, channel: Expr) -> Statement:
            def place(column: int) -> list[Expr]:
                at = expressions.tap_place(window, row, first_column + column, (tap_row, tap_column))
                return (
                    at if self.padded is not None else [at[axis] - window.before[axis] for axis in range(2)]
                )

            def add(column: int, lane: Expr) -> Statement:
                which = first_channel + lane if self.is_by_channel else part * self.depth + channel
                seen, total = self._input((image, *place(column), which)), self.sums[column * size + lane]
                if self.weights is None:
                    return store(column, lane, tirx.Max(total, seen))
                product = (tap_row * window.kernel[1] + tap_column) * self.depth + channel
                offset = ((part * self.channels.count + block) * self.products + product) * size + lane
                return store(
                    column, lane, tirx.Add(total, tirx.Mul(seen, self.operands.read(self.weights, offset)))
                )

            if self.is_padded and self.padded is None:
                return _if_inside(list(zip(place(0), self.source[1:3], strict=True)), self._each_sum(add))
            return self._each_sum(add)

        def finish(column: int, lane: Expr) -> Statement:
            index = (image, row, first_column + column, first_channel + lane)
            value = expressions.element(
                self.group, self.operands, self.result, index, self.sums[column * size + lane]
            )
            return tirx.BufferStore(self.out, value, [expressions.flatten(index, self.result)])

        if self.groups == 1 and window.dilations[1] == 1 and not self.is_by_channel:
            # The taps of a row follow each other in memory, and make one longer loop.
            run = window.kernel[1] * self.depth
            summing = _loops((window.kernel[0], run), lambda tap_row, at: step(tap_row, 0, at))
        else:
            summing = _loops((*window.kernel, self.depth), step)
        return _sequence([self._each_sum(start), summing, self._each_sum(finish)])

    def _input(self, index: Index) -> Expr:
        offset: Expr = 0
        for position, size in zip(index, self.padded_shape, strict=True):
            offset = offset * size + position
        return self.operands.read(self.node.inputs[0], offset) if self.padded is None else self.padded[offset]


def _if_inside(places: Sequence[tuple[Expr, int]], then: Statement, otherwise: Statement = None) -> Statement:
    zero = tirx.const(0, "int32")
    return tirx.IfThenElse(
        tirx.all(*(tirx.all(zero <= at, zero + at < size) for at, size in places)), then, otherwise
    )
