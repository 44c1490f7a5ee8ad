"""What kernels with weights share: where their sums start, and the way from those to the output."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgebuild.compiler.codegen.kernels.vector import formulas, integers
from edgebuild.compiler.codegen.kernels.vector.code import Code
from edgebuild.compiler.codegen.kernels.vector.dots import Dot
from edgebuild.compiler.codegen.kernels.vector.places import Place
from edgebuild.compiler.codegen.kernels.vector.rescale import ByChannel, Rescale
from edgebuild.compiler.codegen.kernels.vector.values import Value, power_of_two
from edgebuild.compiler.ir.expr import INDEX, Expr, limited, parts
from edgebuild.compiler.ir.graph import Node
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.ops.byte_layers import OnBytes
from edgebuild.compiler.ops.fused import Group
from edgebuild.compiler.ops.integers import output_range
from edgebuild.compiler.ops.weighted import Weighted
from edgebuild.compiler.ops.weights import has_integers, stored_bits

_MOST_REPEATED = 8  # operations of an epilogue that is written out for each row of a tile


class Piece(NamedTuple):
    """The sums of `size` neighbouring channels of one pixel."""

    sums: Value
    pixel: Place
    channel: Place
    size: int


def is_layer(group: Group) -> bool:
    """Says whether a group begins with a convolution or a dense layer of floats or bytes that we can take."""
    node = group.anchor
    operator, (x, weights, _) = node.operator_as(Weighted), node.inputs
    if not formulas.has_vector_epilogue(group) or not x.size:
        return False
    if isinstance(operator, OnBytes):
        return True
    if not operator.is_plain(node):
        return False
    if operator.rounding:
        return x.dtype == weights.dtype == "int8"
    return x.dtype == "float32" and (
        not has_integers(weights) or (stored_bits(weights) == 8 and weights.q.is_by_row)
    )


def weight_zero_points(node: Node) -> Array:
    """Returns one for each output channel."""
    weights = node.inputs[1]
    given = weights.q.zero_points if has_integers(weights) else 0
    return np.broadcast_to(given, weights.shape[0]).astype(np.int16)


class Layer:
    """The sums are of the weights less their zero points, times the inputs as the `dot` takes them."""

    def __init__(self, code: Code, group: Group, dot: Dot, may_replace: bool) -> None:
        self._code, self._dot = code, dot
        self._node = node = group.anchor
        x, weights, _ = node.inputs
        self._channels = weights.shape[0]
        self._out = code.output(group.output.dtype)
        self._given = Expr("given", node.output.dtype)
        first = self._given if node.operator.rounding else limited(self._given, *node.operator.clamp)
        self._epilogue = group.epilogue((node.output.size // self._channels, self._channels), first)
        self._printer = formulas.printer_for(code, group, self._epilogue, may_replace)
        self._rescale: Rescale | None = None
        self._scales: ByChannel | None = None
        self.fill = code.constant(0, x.dtype)  # what stands for an input of 0
        if x.dtype == "float32":
            self._plan_floats()
        else:
            self._plan_integers()

    def _plan_floats(self) -> None:
        _, weights, bias = self._node.inputs
        self._bias = ByChannel(self._code, bias.value, "float32")
        if has_integers(weights):
            self._scales = ByChannel(self._code, np.broadcast_to(weights.q.scales, self._channels), "float32")

    def _plan_integers(self) -> None:
        code, node = self._code, self._node
        x, weights, third = node.inputs
        centred = weights.value.reshape(self._channels, -1) - weight_zero_points(node)[:, None]
        totals = centred.sum(1, np.int64)
        if isinstance(node.operator, OnBytes):
            self.fill = code.input(third).load(0)
            self._bias = ByChannel(code, -totals, "int32")  # for each step of the zero point
            return
        self.fill = code.constant(x.q.zero_point, x.dtype)
        self._bias = ByChannel(
            code, third.value - (x.q.zero_point + self._dot.offset(x.dtype)) * totals, "int32"
        )
        reaches = np.abs(third.value.astype(np.int64)) + 255 * np.abs(centred).sum(1, np.int64)
        is_signed = output_range(node)[0] < node.output.q.zero_point
        self._rescale = Rescale(code, node.operator_as(Weighted).multiplier(node), reaches, is_signed)

    def start(self, channel: Place, lanes: int) -> Value:
        if self._scales:
            return self._code.constant(0, "float32").spread(lanes)
        bias = self._bias.at(channel, lanes)
        if isinstance(self._node.operator, OnBytes):
            return bias * self._dot.converted(self.fill).to("int32")
        return bias

    def finish(self, sums: Sequence[Value], first_pixel: Place, first_channel: Place, channels: int) -> None:
        """Stores the outputs of neighbouring pixels, from sums that are listed pixel by pixel."""
        lanes = sums[0].lanes
        starts = range(0, channels, lanes)
        pixels = len(sums) // len(starts)

        def pieces(values: Sequence[Value], pixel: Place) -> list[Piece]:
            places = itertools.product(range(pixels), starts)
            return [
                Piece(value, pixel + row, first_channel + start, min(lanes, channels - start))
                for value, (row, start) in zip(values, places, strict=False)
            ]

        if pixels == 1 or self._operations() <= _MOST_REPEATED or len(starts) == 1:
            self._store(pieces(sums, first_pixel))
            return
        waiting = self._code.scratch(len(sums) * lanes, sums[0].dtype)
        for number, value in enumerate(sums):
            waiting.store(number * lanes, value)
        for row in self._code.loop(0, pixels):
            values = [waiting.load(row * (len(starts) * lanes) + start, lanes) for start in starts]
            self._store(pieces(values, first_pixel + row))

    def _operations(self) -> int:
        counted = (part for part in parts(self._epilogue.body) if part.dtype != INDEX)
        return sum(
            _MOST_REPEATED
            if part.op in ("exp", "erf", "tanh")
            else part.op not in ("constant", "named", "given")
            for part in counted
        )

    def _store(self, pieces: Sequence[Piece]) -> None:
        pixel, channel = self._epilogue.index
        for value, run in self._results(pieces):
            pixels = np.concatenate(
                [np.full(piece.size, (piece.pixel - run[0].pixel).offset) for piece in run]
            )
            channels = np.concatenate(
                [np.arange(piece.size) + (piece.channel - run[0].channel).offset for piece in run]
            )
            known = {pixel: run[0].pixel + pixels, channel: run[0].channel + channels, self._given: value}
            result = self._printer.given(known, len(pixels)).value(self._epilogue.body)
            self._out.store(self._offset(run[0]), result, len(pixels))

    def _results(self, pieces: Sequence[Piece]) -> Iterator[tuple[Value, Sequence[Piece]]]:
        """Yields the first node's result for each run of pieces that lie together in the output."""
        lanes = pieces[0].sums.lanes
        if not self._rescale:
            for piece in pieces:
                value = piece.sums
                if self._scales:
                    value = value.multiply_add(
                        self._scales.at(piece.channel, lanes), self._bias.at(piece.channel, lanes)
                    )
                yield _first_lanes(value, range(piece.size)), [piece]
            return
        # Channel by channel, so that few of the parameters are needed at a time.
        order = sorted(range(len(pieces)), key=lambda number: pieces[number].channel.offset)
        steps = {number: self._rescale.steps(pieces[number].sums, pieces[number].channel) for number in order}
        if self._node.output.dtype == "int16":
            yield from self._shorts(pieces, steps)
            return
        # Arm narrows two vectors as cheaply as four, and x86 does not.
        sets = self._runs(pieces) if self._code.has("neon") else [list(range(len(pieces)))]
        for numbers in (own[first : first + 4] for own in sets for first in range(0, len(own), 4)):
            four = [pieces[number] for number in numbers]
            limits = output_range(self._node)
            stored = integers.to_bytes(
                [steps[number] for number in numbers],
                self._node.output.q.zero_point,
                limits,
                self._rescale.is_short,
            )
            for run in self._runs(four):
                wanted = [number * lanes + lane for number in run for lane in range(four[number].size)]
                yield _first_lanes(stored, wanted), [four[number] for number in run]

    def _shorts(
        self, pieces: Sequence[Piece], steps: Mapping[int, Value]
    ) -> Iterator[tuple[Value, Sequence[Piece]]]:
        """Yields the int16 result of each piece, whose zero point is 0."""
        low, high = output_range(self._node)
        for number, piece in enumerate(pieces):
            stored = steps[number].at_least(low).at_most(high).to("int16")
            yield _first_lanes(stored, range(piece.size)), [piece]

    def _runs(self, pieces: Sequence[Piece]) -> list[list[int]]:
        """Groups the numbers of pieces that follow each other both in the lanes and in the output."""
        found = [[0]]
        for number, (before, piece) in enumerate(itertools.pairwise(pieces), 1):
            if (self._offset(piece) - self._offset(before)).known == before.size == before.sums.lanes:
                found[-1].append(number)
            else:
                found.append([number])
        return found

    def _offset(self, piece: Piece) -> Place:
        return piece.pixel * self._channels + piece.channel


def _first_lanes(value: Value, lanes: Sequence[int]) -> Value:
    """Returns these lanes in a vector of the least width that holds them."""
    return value.pick([*lanes, *[-1] * (power_of_two(len(lanes)) - len(lanes))])
