"""The operators that keep state between runs: LSTM and SVDF."""

import functools
import math
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.frontends.tflite.converters.operator import (
    FLOAT_OR_INT8,
    PLAIN_ACTIVATION,
    Operator,
    converts,
)
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import INDEX, Expr, Index, call, load, minimum, reduce, where
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.ir.graph import Array, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.definitions import limited, sigmoid
from edgebuild.compiler.ops.integers import centred, rescaled

_GATE_SCALE, _ACTIVATED_SCALE = 2.0**-12, 2.0**-15
_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_HIDDEN_AT, _CELL_AT = 18, 19


@functools.cache
def _sigmoid_table() -> Array:
    """At steps of 1/24, raised so that the straight lines between them err as much up as down."""
    exact = 1 / (1 + np.exp(-np.arange(256) / 24))
    table = np.round(2**16 * (exact + exact * (1 - exact) * (2 * exact - 1) / 24**2 / 16))
    return np.append(table[:-1], [2**16 - 1] * 2).astype(np.uint16)


def _short(value: Expr) -> Expr:
    return value.clip(-(2**15), 2**15 - 1)


def _interpolated(size: Expr, bits: int, limit: int) -> Expr:
    table, step = Tensor.constant("", _sigmoid_table()), minimum(size >> bits, 255).to(INDEX)
    low, high = (load(table, [step + at]).to("int32") for at in (0, 1))
    return where(step < 255, (low << bits) + (size & (2**bits - 1)) * (high - low), limit)


def _sigmoid16(x: Expr) -> Expr:
    upper = _interpolated(abs(x * 3), 9, 0x7FFF << 10)
    return where(x >= 0, upper + 2**9, 2**25 + 2**9 - 1 - upper) >> 10


def _tanh16(x: Expr, scale: float) -> Expr:
    shift = 12 + round(math.log2(scale))
    tripled = x * (3 << shift) if shift >= 0 else (x * 3 + (1 << (-shift - 1))) >> -shift
    upper = _interpolated(abs(tripled), 8, 0xFFFF << 8) - 2**23
    return where(tripled >= 0, upper + 2**7, 2**7 - 1 - upper) >> 8


def _single(a: Tensor, b: Tensor, over: float, is_all_single: bool = False) -> Multiplier:
    """The product of the scales is formed in single precision."""
    product = np.float32(a.q.scale) * np.float32(b.q.scale)
    return Multiplier.of(float(product / np.float32(over)) if is_all_single else float(product) / over)


def _check_states(operator: Operator, shapes: dict[int, tuple[int, ...]]) -> None:
    for position, shape in shapes.items():
        require(
            operator.input(position).state is not None, f"its input {position} is not marked as a variable"
        )
        require(operator.input(position).shape == shape, "its state does not fit its weights")


class _Lstm:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._x, self._is_int8 = operator, operator.input(), operator.is_int8
        self._order = 1 if operator.get("TimeMajor") else -1
        self.steps, batch = self._x.shape[:2][:: self._order]
        units, self.time = operator.input(1).shape[0], patterns.step_number(0)
        self._hidden, self._cell, self._clip = (
            operator.input(_HIDDEN_AT),
            operator.input(_CELL_AT),
            operator.get("CellClip"),
        )
        _check_states(operator, dict.fromkeys((_HIDDEN_AT, _CELL_AT), (batch, units)))
        for first, shape in ((1, (units, self._x.shape[2])), (5, (units, units)), (12, (units,))):
            require(
                all(operator.input(first + at).shape == shape for at in range(4)), "its weights do not fit"
            )
        if self._is_int8:
            operator.check_scales(self._x, self._hidden, *map(operator.input, range(1, 9)))
            is_usual = (
                self._cell.dtype == "int16"
                and self._cell.quantization
                and 2**-20 <= self._cell.q.scale <= 2**-4
            )
            require(is_usual, "its cell is not int16 with a small scale")

    def _gate(self, gate: int, index: Index, h: Tensor) -> Expr:
        operator, (row, unit) = self._operator, index

        def product(like: Tensor, weights: Tensor, vector: Callable[[Expr], Expr], bias: Expr | int) -> Expr:
            def term(at: Index) -> Expr:
                if not self._is_int8:
                    return vector(*at) * load(weights, (unit, *at))
                return (vector(*at).to("int32") - like.q.zero_point) * centred(weights, (unit, *at))

            total = reduce("sum", weights.shape[1:], term) + bias
            return _short(rescaled(total, _single(like, weights, _GATE_SCALE))) if self._is_int8 else total

        place, bias = (self.time, row)[:: self._order], load(operator.input(12 + gate), [unit])
        total = product(self._x, operator.input(1 + gate), lambda at: load(self._x, (*place, at)), bias)
        total += product(self._hidden, operator.input(5 + gate), lambda at: load(h, (row, at)), 0)
        if self._is_int8:
            return _tanh16(_short(total), _GATE_SCALE) if gate == _CELL else _sigmoid16(_short(total))
        return call("tanh", total) if gate == _CELL else sigmoid(total)

    def cell(self, h: Tensor, c: Tensor, index: Index) -> Expr:
        forget, admit, new = (self._gate(gate, index, h) for gate in (_FORGET, _INPUT, _CELL))
        if not self._is_int8:
            total = forget * load(c, index) + admit * new
            return total.clip(-self._clip, self._clip) if self._clip > 0 else total
        scale = self._cell.q.scale
        kept = _short(rescaled(forget * load(c, index).to("int32"), Multiplier.of(_ACTIVATED_SCALE)))
        total = _short(kept + _short(rescaled(admit * new, Multiplier.of(_ACTIVATED_SCALE**2 / scale))))
        limit = int(min(self._clip / scale, 2**15 - 1)) if self._clip > 0 else 2**15
        return total.clip(-limit, limit).to("int16")

    def hidden(self, h: Tensor, c: Tensor, index: Index) -> Expr:
        gate = self._gate(_OUTPUT, index, h)
        if not self._is_int8:
            return gate * call("tanh", load(c, index))
        product, q = gate * _tanh16(load(c, index).to("int32"), self._cell.q.scale), self._hidden.q
        return (
            (rescaled(product, Multiplier.of(_ACTIVATED_SCALE**2 / q.scale)) + q.zero_point)
            .clip(-128, 127)
            .to("int8")
        )


_PLAIN_LSTM = Rule(
    "it must have all four gates, tanh, and no peepholes, projection or normalisation",
    "use Keras's plain LSTM layer",
    lambda op: (
        op.has(1) and op.activation == "TANH" and not any(map(op.has, (9, 10, 11, 16, 17, 20, 21, 22, 23)))
    ),
)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", FLOAT_OR_INT8, _PLAIN_LSTM)
def _lstm(operator: Operator) -> Tensor:
    lstm, h, c = _Lstm(operator), operator.input(_HIDDEN_AT), operator.input(_CELL_AT)
    require(2 * lstm.steps <= rules.MAX_NODES, rules.TOO_MANY_NODES)
    sequence = patterns.Stack(operator, 0 if operator.get("TimeMajor") else 1)
    macs = h.size * (operator.input().shape[2] + h.shape[1])
    for step in range(lstm.steps):
        lstm.time = patterns.step_number(step)
        c = operator.compute(c.shape, functools.partial(lstm.cell, h, c), 3 * macs)
        sequence.push(h := operator.compute(h.shape, functools.partial(lstm.hidden, h, c), macs))
    operator.states = {_HIDDEN_AT: h, _CELL_AT: c}
    return sequence.whole()


@converts("SVDF", FLOAT_OR_INT8, PLAIN_ACTIVATION)
def _svdf(operator: Operator) -> Tensor:
    x, features, times, state, y = (*map(operator.input, (0, 1, 2, 4)), operator.output)
    (batch, depth), (filters, length), rank = x.shape, times.shape, operator.get("Rank")
    require(features.shape == (filters, depth) and rank > 0 and not filters % rank, "its weights do not fit")
    require(not operator.has(3) or operator.input(3).shape == (filters // rank,), "its bias does not fit")
    _check_states(operator, {4: (batch, filters * length)})
    wide, zero = (
        "int32" if operator.is_int8 else "float32",
        state.q.zero_point if operator.is_int8 and state.quantization else 0,
    )
    if operator.is_int8:
        operator.check_scales(x, features, y)
        require(state.quantization and times.quantization and state.q.scale > 0, "its state has no scale")

    def feature(index: Index) -> Expr:
        def term(at: Index) -> Expr:
            value = centred(x, (index[0], *at)) if operator.is_int8 else load(x, (index[0], *at))
            return value * load(features, (index[1], *at)).to(wide)

        total = reduce("sum", [depth], term)
        if not operator.is_int8:
            return total
        limits, multiplier = np.iinfo(np.dtype(state.dtype)), _single(x, features, state.q.scale, True)
        return (rescaled(total, multiplier).clip(limits.min, limits.max) + zero).to(state.dtype)

    def shifted(index: Index) -> Expr:
        row, at = index
        older = load(state, (row, minimum(at + 1, filters * length - 1)))
        return where((at % length).equals(length - 1), load(newest, (row, at / length)), older)

    def element(index: Index) -> Expr:
        def term(at: Index) -> Expr:
            which = index[1] * rank + at[0]
            return (load(history, (index[0], which * length + at[1])).to(wide) - zero) * load(
                times, (which, at[1])
            ).to(wide)

        total = reduce("sum", [rank, length], term) + (
            load(operator.input(3), index[1:]) if operator.has(3) else 0
        )
        if not operator.is_int8:
            return limited(total, *operator.clamp)
        # The activation is left to the output's range.
        return (
            (rescaled(total, _single(state, times, y.q.scale, True)) + y.q.zero_point)
            .clip(-128, 127)
            .to("int8")
        )

    newest = operator.compute((batch, filters), feature, batch * features.size)
    operator.states[4] = history = operator.compute(state.shape, shifted)
    return operator.compute((batch, filters // rank), element, batch * times.size)
