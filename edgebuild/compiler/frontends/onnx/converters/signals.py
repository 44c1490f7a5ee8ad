"""Fourier transforms, as plain sums over a table of one turn."""

import math
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.expr import Expr, Index, load, look_up, reduce, replaced, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require

MAX_LENGTH = 2**15

_WHOLE_INVERSE = Rule(
    "an inverse must not be one-sided",
    "give it the whole spectrum",
    lambda operator: not (operator.get("inverse", 0) and operator.get("onesided", 0)),
)


def _bin(
    x: Tensor, length: int, count: int, sign: int, at: Expr, part: Expr, read: Callable[[Expr, int], Expr]
) -> Expr:
    """The real or imaginary `part` of one frequency. `read` gives that of a sample."""
    require(0 < length <= MAX_LENGTH, f"its length is not from 1 to {MAX_LENGTH:,}")
    angles = 2 * math.pi * np.arange(length) / length
    turn = np.stack([np.cos(angles), sign * np.sin(angles)], 1)

    def term(time: Index) -> Expr:
        phase = at * time[0] % length
        total = read(time[0], 0) * look_up(turn, (phase, part), x.dtype)
        if x.shape[-1] == 1:
            return total
        other = read(time[0], 1) * look_up(turn, (phase, 1 - part), x.dtype)
        return total + where(part.equals(0), -other, other)

    return reduce("sum", [count], term)


@converts("DFT", _WHOLE_INVERSE, constants=(1, 2))
def _transform(operator: Operator) -> Tensor:
    x, is_inverse = operator.input(), operator.get("inverse", 0)
    axis = axis_of(
        int(np.reshape(operator.setting("axis", 2, -2 if operator.opset >= 20 else 1), ())), len(x.shape)
    )
    length = operator.constant(1).item() if operator.has(1) else x.shape[axis]
    bins = length // 2 + 1 if operator.get("onesided", 0) else length

    def element(index: Index) -> Expr:
        def read(time: Expr, part: int) -> Expr:
            return load(x, (*replaced(index, axis, time)[:-1], part))

        total = _bin(
            x, length, min(length, x.shape[axis]), 1 if is_inverse else -1, index[axis], index[-1], read
        )
        return total / length if is_inverse else total

    shape = (*x.shape[:axis], bins, *x.shape[axis + 1 : -1], 2)
    return operator.compute(shape, element, math.prod(shape) * length * x.shape[-1])


@converts("STFT", constants=(1, 3))
def _short_time_transform(operator: Operator) -> Tensor:
    x, step = operator.input(), operator.constant(1).item()
    x = operator.reshape(x, (*x.shape, 1)) if len(x.shape) == 2 else x
    length = operator.constant(3).item() if operator.has(3) else operator.input(2).size
    require(step > 0 and length <= x.shape[1], "its frames do not fit its signal")
    require(not operator.has(2) or operator.input(2).shape == (length,), "its window does not fit its frames")

    def element(index: Index) -> Expr:
        def read(time: Expr, part: int) -> Expr:
            value = load(x, (index[0], index[1] * step + time, part))
            return value * load(operator.input(2), [time]) if operator.has(2) else value

        return _bin(x, length, length, -1, index[2], index[3], read)

    shape = (
        x.shape[0],
        (x.shape[1] - length) // step + 1,
        length // 2 + 1 if operator.get("onesided", 1) else length,
        2,
    )
    return operator.compute(shape, element, math.prod(shape) * length * x.shape[-1])
