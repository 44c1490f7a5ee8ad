"""Fourier transforms, as plain sums over a table of one turn. The last axis is real and imaginary."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.expr import Expr, Index, load, look_up, reduce, replaced, where
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Shape
from edgebuild.compiler.ops.base import FormulaOperator

MAX_LENGTH = 2**15


@dataclass(frozen=True, eq=False)
class _Transform(FormulaOperator):
    length: int
    is_one_sided: bool

    @property
    def bins(self) -> int:
        require(0 < self.length <= MAX_LENGTH, f"its length is not from 1 to {MAX_LENGTH:,}")
        return self.length // 2 + 1 if self.is_one_sided else self.length

    def macs(self, node: Node) -> int:
        return node.output.size * self.length * node.inputs[0].shape[-1]

    def bin(
        self, x: Tensor, count: int, sign: int, at: Expr, part: Expr, read: Callable[[Expr, int], Expr]
    ) -> Expr:
        """Returns the real or imaginary `part` of one frequency. `read` gives that of a sample."""
        angles = 2 * math.pi * np.arange(self.length) / self.length
        turn = np.stack([np.cos(angles), sign * np.sin(angles)], 1)

        def term(time: Index) -> Expr:
            phase = at * time[0] % self.length
            total = read(time[0], 0) * look_up(turn, (phase, part), x.dtype)
            if x.shape[-1] == 1:
                return total
            other = read(time[0], 1) * look_up(turn, (phase, 1 - part), x.dtype)
            return total + where(part.equals(0), -other, other)

        return reduce("sum", [count], term)


@dataclass(frozen=True, eq=False)
class Fourier(_Transform):
    axis: int
    is_inverse: bool = False

    def shape(self, x: Tensor) -> Shape:
        return *replaced(x.shape, self.axis, self.bins)[:-1], 2

    def element(self, index: Index, x: Tensor) -> Expr:
        def read(time: Expr, part: int) -> Expr:
            return load(x, (*replaced(index, self.axis, time)[:-1], part))

        count, sign = min(self.length, x.shape[self.axis]), 1 if self.is_inverse else -1
        total = self.bin(x, count, sign, index[self.axis], index[-1], read)
        return total / self.length if self.is_inverse else total


@dataclass(frozen=True, eq=False)
class ShortTimeFourier(_Transform):
    step: int

    def shape(self, x: Tensor, window: Tensor) -> Shape:
        require(self.step > 0 and self.length <= x.shape[1], "its frames do not fit its signal")
        require(not window.is_given or window.shape == (self.length,), "its window does not fit its frames")
        return x.shape[0], (x.shape[1] - self.length) // self.step + 1, self.bins, 2

    def element(self, index: Index, x: Tensor, window: Tensor) -> Expr:
        def read(time: Expr, part: int) -> Expr:
            value = load(x, (index[0], index[1] * self.step + time, part))
            return value * load(window, [time]) if window.is_given else value

        return self.bin(x, self.length, -1, index[2], index[3], read)
