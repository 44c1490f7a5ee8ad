"""TFLite's integer LSTM, and its SVDF. Their state is an input, and its new value an output."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.ir.expr import Expr, Index, limited, load, reduce
from edgebuild.compiler.ir.fixedpoint import Multiplier, quantize
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.operator import Rounding
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Quantization
from edgebuild.compiler.ops.arithmetic import Cast
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.cells import CELL, FORGET, INPUT, OUTPUT, STATE_DOES_NOT_FIT, Recurrent, product
from edgebuild.compiler.ops.composite import Composite
from edgebuild.compiler.ops.fixed_functions import sigmoid16, tanh16
from edgebuild.compiler.ops.histories import Advance, RowProducts
from edgebuild.compiler.ops.integers import centred, check_activations, rescaled, rescaled_within
from edgebuild.compiler.ops.matmul import InnerDense
from edgebuild.compiler.ops.weights import real_value

_GATE_SCALE, _ACTIVATED_SCALE = 2.0**-12, 2.0**-15


def _short(value: Expr) -> Expr:
    return value.clip(-(2**15), 2**15 - 1)


def _tanh16(x: Expr, scale: float) -> Expr:
    shift = 12 + round(math.log2(scale))
    tripled = x * (3 << shift) if shift >= 0 else (x * 3 + (1 << (-shift - 1))) >> -shift
    return tanh16(tripled)


def _stored(steps: Expr, quantization: Quantization, dtype: str, limits: Sequence[float]) -> Expr:
    return (steps + quantization.zero_point).clip(*limits).to(dtype)


@dataclass(frozen=True, eq=False)
class IntegerLstm(Recurrent):
    """Its inputs are x, the hidden state, the cell, and then four each of weights for x, weights for the
    hidden state, and biases. It gives the sequence, the hidden state and the cell.
    """

    cell_limit: float = 0.0

    def build(
        self, builder: Builder, x: Tensor, hidden: Tensor, cell: Tensor, *parameters: Tensor
    ) -> list[Tensor]:
        steps, batch = self.steps_and_batch(x)
        units = parameters[0].shape[0]
        require(hidden.shape == cell.shape == (batch, units), STATE_DOES_NOT_FIT)
        shapes = [(units, x.shape[2])] * 4 + [(units, units)] * 4 + [(units,)] * 4
        require([tensor.shape for tensor in parameters] == shapes, "its weights do not fit")
        check_activations([x], ("int8", "int16"))
        check_activations([hidden], (x.dtype,))
        check_activations(parameters[:8])
        require(
            all(bias.dtype in ("int32", "int64") for bias in parameters[8:]), "its biases are not integers"
        )
        is_usual = cell.dtype == "int16" and cell.quantization and 2**-20 <= cell.q.scale <= 2**-4
        require(is_usual, "its cell is not int16 with a small scale")

        def step(time: Expr, old_hidden: Tensor, old_cell: Tensor) -> list[Tensor]:
            now = Formula.over(
                (batch, x.shape[2]), lambda index: load(x, (*self.place(time, index[0]), index[1]))
            )
            given = builder.add_formula(now, like=x)

            def gate(which: int) -> Tensor:
                products = _gate_products(builder, given, old_hidden, *parameters[which::4])
                return builder.map(functools.partial(_activated, which == CELL), *products)

            new_cell = builder.map(
                functools.partial(self._cell, cell), old_cell, *map(gate, (FORGET, INPUT, CELL))
            )
            new_hidden = builder.map(functools.partial(_hidden, hidden, cell), new_cell, gate(OUTPUT))
            return [new_hidden, new_cell]

        return self.run(builder, steps, [hidden, cell], step)

    def _cell(self, cell: Tensor, *values: Expr) -> Expr:
        """Returns the cell's new value from its old one and three gates."""
        old, forget, admit, new = (value.to("int32") for value in values)
        limit, scale = self.cell_limit, cell.q.scale
        kept = _short(_product(forget, old, _ACTIVATED_SCALE))
        total = _short(kept + _short(_product(admit, new, _ACTIVATED_SCALE**2 / scale)))
        steps = int(min(limit / scale, 2**15 - 1)) if limit > 0 else 2**15
        return total.clip(-steps, steps).to("int16")


def _dense(builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
    """Adds the product of each row of x with the weights, at the scale and in the type of `like`."""
    sums = x.element_type.accumulator
    if bias is None:
        bias = builder.made(np.zeros(weights.shape[0]), sums)
    elif bias.dtype != sums:
        bias = builder.add(Cast(sums), bias)
    layer = InnerDense(x.shape[:1], rounding=Rounding.MICRO, may_widen=True)
    return builder.add(layer, x, weights, bias, like=like)


def _gate_products(
    builder: Builder, x: Tensor, hidden: Tensor, weights: Tensor, recurrent: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    quantization = Quantization(np.array([_GATE_SCALE], np.float32), np.zeros(1, np.int64))
    like = Tensor(builder.name, (), "int16", quantization)
    return _dense(builder, x, weights, bias, like), _dense(builder, hidden, recurrent, None, like)


def _activated(is_tanh: bool, of_input: Expr, of_hidden: Expr) -> Expr:
    total = _short(of_input.to("int32") + of_hidden.to("int32"))
    return (_tanh16(total, _GATE_SCALE) if is_tanh else sigmoid16(total * 3)).to("int16")


def _product(a: Expr, b: Expr, factor: float) -> Expr:
    """Rescales the product of two int16 values, of which one is above -2^15."""
    return rescaled_within(a * b, Multiplier.of(factor), reach=2**30 - 1)


def _hidden(hidden: Tensor, cell: Tensor, stored: Expr, gate: Expr) -> Expr:
    opened = _tanh16(stored.to("int32"), cell.q.scale)
    steps = _product(gate.to("int32"), opened, _ACTIVATED_SCALE**2 / hidden.q.scale)
    return _stored(steps, hidden.q, hidden.dtype, (hidden.element_type.lowest, hidden.element_type.highest))


@dataclass(frozen=True, eq=False)
class Svdf(Composite):
    """Filters features, and then each feature's history. It gives the result and the new history."""

    rank: int
    result: Quantization | None = None  # of an int8 result

    def build(
        self, builder: Builder, x: Tensor, state: Tensor, features: Tensor, times: Tensor, bias: Tensor
    ) -> list[Tensor]:
        (batch, depth), (filters, length) = x.shape, times.shape
        fits = features.shape == (filters, depth) and self.rank > 0 and not filters % self.rank
        require(fits, "its weights do not fit")
        require(not bias.is_given or bias.shape == (filters // self.rank,), "its bias does not fit")
        require(state.shape == (batch, filters * length), STATE_DOES_NOT_FIT)
        if self.result:
            check_activations([x, features])
            require(state.quantization and times.quantization and state.q.scale > 0, "its state has no scale")

        feature = functools.partial(self._feature, x, features, state)
        if self.result and not state.q.zero_point and not features.q.zero_points.any():
            newest = _dense(builder, x, features, None, replace(state, name=builder.name))
        else:
            newest = builder.compute((batch, filters), feature, batch * features.size)
        history, shape = builder.add(Advance(), state, newest), (batch, filters // self.rank)
        if not self.result:
            element = functools.partial(self._element, history, times, bias)
            return [builder.compute(shape, element, batch * times.size), history]
        require(times.is_constant, "its weights over time are computed")
        rows = builder.made(times.value.reshape(shape[1], -1), times.dtype)
        sums = builder.add(RowProducts(state.q.zero_point), history, rows)
        multiplier = Multiplier.of(state.q.scale * times.q.scale / self.result.scale)
        finished = functools.partial(self._finished, multiplier, self.result)
        return [builder.map(finished, sums, *([bias] if bias.is_given else [])), history]

    def stored_range(self, result: Quantization) -> list[int]:
        """Returns the least and the greatest int8 value that the clamp lets through."""
        return quantize(np.array(self.clamp), result.scale, result.zero_point, "int8").tolist()

    def _feature(self, x: Tensor, features: Tensor, state: Tensor, index: Index) -> Expr:
        if not self.result:
            return product(x, index[:1], features, index[1])

        def term(at: Index) -> Expr:
            return centred(x, (index[0], *at)) * load(features, (index[1], *at)).to("int32")

        total = reduce("sum", x.shape[1:], term)
        multiplier = Multiplier.of(x.q.scale * features.q.scale / state.q.scale)
        steps = rescaled(total, multiplier).clip(state.element_type.lowest, state.element_type.highest)
        return (steps + state.q.zero_point).to(state.dtype)

    def _element(self, history: Tensor, times: Tensor, bias: Tensor, index: Index) -> Expr:
        """Returns an element of a float result."""
        length = times.shape[1]

        def term(at: Index) -> Expr:
            which = index[1] * self.rank + at[0]
            return load(history, (index[0], which * length + at[1])) * real_value(times, (which, at[1]))

        total = reduce("sum", [self.rank, length], term)
        return limited(total + real_value(bias, index[1:]) if bias.is_given else total, *self.clamp)

    def _finished(self, multiplier: Multiplier, result: Quantization, total: Expr, *bias: Expr) -> Expr:
        """Returns an element of an int8 result."""
        return _stored(rescaled(sum(bias, total), multiplier), result, "int8", self.stored_range(result))
