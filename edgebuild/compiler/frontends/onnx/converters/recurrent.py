"""RNN, GRU and LSTM, unrolled over time. All steps share their kernels."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.elementwise import FORMULAS
from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts, one_of
from edgebuild.compiler.ir.expr import Expr, Index, call, load, maximum, reduce, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import MAX_NODES, TOO_MANY_NODES, require
from edgebuild.compiler.ops import patterns
from edgebuild.compiler.ops.definitions import sigmoid

Activation = Callable[[Expr], Expr]

_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, object]]] = {
    "relu": (lambda x: maximum(x, 0), {}),
    "tanh": (functools.partial(call, "tanh"), {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (lambda x, alpha: where(x < 0, x * alpha, x), {"alpha": 0.01}),
    "scaledtanh": (lambda x, alpha, beta: call("tanh", x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), {"alpha": 0.2, "beta": 0.5}),
    **{name.lower(): FORMULAS[name] for name in ("ThresholdedRelu", "Elu", "Softsign", "Softplus")},
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(operator: Operator, directions: int) -> Iterator[Activation]:
    given = {key: iter(operator.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    names = [name.decode().lower() for name in operator.get("activations", ())]
    for name in names or _USUAL[operator.proto.op_type] * directions:
        function, defaults = _ACTIVATIONS[name]
        yield functools.partial(function, **{key: next(given[key], value) for key, value in defaults.items()})


class _Step:
    """One time step in one direction. A state is [batch, hidden]."""

    def __init__(self, operator: Operator, direction: int, time: int, functions: list[Activation]) -> None:
        self._operator, self._direction, self._functions = operator, direction, functions
        self._time, self._hidden = patterns.step_number(time), operator.input(2).shape[2]

    def _product(self, position: int, gate: int, unit: Expr, vector: Callable[[Expr], Expr]) -> Expr:
        operator, row = self._operator, unit + gate * self._hidden
        matrix = operator.input(position)
        total = reduce(
            "sum", matrix.shape[2:], lambda at: load(matrix, (self._direction, row, *at)) * vector(*at)
        )
        bias = (self._direction, row + (position - 1) * matrix.shape[1])
        return total + load(operator.input(3), bias) if operator.has(3) else total

    def _of_input(self, gate: int, index: Index) -> Expr:
        x, order = self._operator.input(), -1 if self._operator.get("layout", 0) else 1
        return self._product(1, gate, index[1], lambda at: load(x, (*(self._time, index[0])[::order], at)))

    def _of_state(self, gate: int, index: Index, state: Tensor) -> Expr:
        return self._product(2, gate, index[1], lambda at: load(state, (index[0], at)))

    def _activate(self, which: int, value: Expr) -> Expr:
        limit = self._operator.get("clip")
        return self._functions[which](value if limit is None else value.clip(-limit, limit))

    def _sum(self, gate: int, index: Index, state: Tensor) -> Expr:
        return self._of_input(gate, index) + self._of_state(gate, index, state)

    def while_running(
        self, old: Tensor, new: Callable[[Index], Expr], gates: int, rest: float | None = None
    ) -> Tensor:
        """Past a sequence's length, the result is the old state or `rest`."""
        operator = self._operator

        def element(index: Index) -> Expr:
            if not operator.has(4):
                return new(index)
            is_running = self._time.to("int32") < load(operator.input(4), index[:1])
            return where(is_running, new(index), load(old, index) if rest is None else rest)

        return operator.compute(
            old.shape, element, gates * old.size * (operator.input().shape[2] + self._hidden)
        )

    def rnn(self, h: Tensor) -> list[Tensor]:
        return [self.while_running(h, lambda at: self._activate(0, self._sum(0, at, h)), 1)]

    def gru(self, h: Tensor) -> list[Tensor]:
        def reset(index: Index) -> Expr:
            return self._activate(0, self._sum(1, index, h))

        is_late = self._operator.get("linear_before_reset", 0)
        gated = h if is_late else self.while_running(h, lambda at: reset(at) * load(h, at), 1)

        def new(index: Index) -> Expr:
            update, recalled = self._activate(0, self._sum(0, index, h)), self._of_state(2, index, gated)
            candidate = self._of_input(2, index) + (reset(index) * recalled if is_late else recalled)
            return (1 - update) * self._activate(1, candidate) + update * load(h, index)

        return [self.while_running(h, new, 2 + bool(is_late))]

    def lstm(self, h: Tensor, c: Tensor) -> list[Tensor]:
        operator = self._operator

        def gate(number: int, index: Index, cell: Tensor) -> Expr:
            total = self._sum(number, index, h)
            if operator.has(7):
                total += load(operator.input(7), (self._direction, index[1] + number * self._hidden)) * load(
                    cell, index
                )
            return self._activate(0, total)

        def new_cell(index: Index) -> Expr:
            admit = gate(0, index, c)
            forget = 1 - admit if operator.get("input_forget", 0) else gate(2, index, c)
            return forget * load(c, index) + admit * self._activate(1, self._sum(3, index, h))

        cell = self.while_running(c, new_cell, 3)
        return [
            self.while_running(h, lambda at: gate(1, at, cell) * self._functions[2](load(cell, at)), 1),
            cell,
        ]


def _initial(operator: Operator, position: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not operator.has(position):
        return operator.made(np.zeros(shape), operator.input().dtype)
    given, order = operator.input(position), -1 if operator.get("layout", 0) else 1
    require((*given.shape[:2][::order], given.shape[2])[1:] == shape, "its initial state does not fit")
    return operator.compute(shape, lambda at: load(given, (*(direction, at[0])[::order], at[1])))


def _final(operator: Operator, state: Tensor) -> Tensor:
    """An empty sequence ends in zeros, as in ONNX Runtime; the standard does not say."""
    if not operator.has(4):
        return state
    return operator.compute(
        state.shape, lambda at: where(load(operator.input(4), at[:1]) > 0, load(state, at), 0.0)
    )


@converts("RNN GRU LSTM", one_of("direction", "forward", "reverse", "bidirectional"))
def _recurrent(operator: Operator) -> Results:
    kind, layout, (x, weights, recurrent) = (
        operator.proto.op_type,
        operator.get("layout", 0),
        map(operator.input, range(3)),
    )
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    require(steps <= MAX_NODES // 2, TOO_MANY_NODES)
    ways = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[operator.get("direction", "forward")]
    hidden, functions, count = recurrent.shape[2], list(_activations(operator, len(ways))), len(_USUAL[kind])
    rows = (len(ways), _GATES[kind] * hidden)
    require(weights.shape == (*rows, x.shape[2]) and recurrent.shape[:2] == rows, "its weights do not fit")
    require(not operator.has(3) or operator.input(3).shape == (rows[0], 2 * rows[1]), "its bias does not fit")
    results = [
        patterns.Stack(operator, 1 + layout),
        *(patterns.Stack(operator, layout) for _ in range(1 + (kind == "LSTM"))),
    ]
    for direction, way in enumerate(ways):
        states = [_initial(operator, 5 + at, direction, (batch, hidden)) for at in range(len(results) - 1)]
        sequence = patterns.Stack(operator, layout, backwards=way < 0)
        for time in range(steps)[::way]:
            step = _Step(operator, direction, time, functions[direction * count :])
            states = getattr(step, kind.lower())(*states)
            shown = states[0]
            sequence.push(
                step.while_running(shown, functools.partial(load, shown), 0, 0) if operator.has(4) else shown
            )
        finals = [_final(operator, state) for state in states]
        for stack, value in zip(results, (sequence.whole(), *finals), strict=True):
            stack.push(value)
    return [stack.whole() for stack in results]
