"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts, type_name
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.expr import Expr, call, constant, maximum, minimum, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import DTYPES
from edgebuild.compiler.ops.definitions import gelu

Activation = Callable[..., Expr]


def _softplus(x: Expr) -> Expr:
    return maximum(x, 0) + call("log1p", call("exp", -abs(x)))


def _is_infinite(x: Expr, detect_negative: int, detect_positive: int) -> Expr:
    return (x.equals(-math.inf) & bool(detect_negative)) | (x.equals(math.inf) & bool(detect_positive))


def _shrink(x: Expr, bias: float, lambd: float) -> Expr:
    real = x if x.is_float else x.to("float64")
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).to(x.dtype)


def _power(x: Expr, y: Expr) -> Expr:
    if y.op == "constant" and y.value in (1, 2, 3):
        return functools.reduce(Expr.__mul__, [x] * int(y.value))
    real = x.dtype if x.is_float else "float64"
    return call("pow", x.to(real), y.to(real)).to(x.dtype)


def _modulo(x: Expr, y: Expr, fmod: int) -> Expr:
    rest = x % y
    if fmod:
        return rest
    zero = where(y < 0, constant(-0.0, y.dtype), 0)
    return where(rest.equals(0), zero, where((rest < 0) ^ (y < 0), rest + y, rest))


def _rounded(function: str) -> Activation:
    return lambda x: call(function, x) if x.is_float else x


_IN_THE_C_LIBRARY = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan"),
    *("Erf", "Exp", "Expm1", "Log", "Log1p", "Sqrt"),
)
# Each with its attributes' defaults.
FORMULAS: dict[str, tuple[Activation, dict[str, object]]] = {
    **{name: (functools.partial(call, name.lower()), {}) for name in _IN_THE_C_LIBRARY},
    "Abs": (abs, {}),
    "And": (Expr.__and__, {}),
    "BitShift": (lambda x, y, direction: x << y if direction == "LEFT" else x >> y, {"direction": None}),
    "BitwiseAnd": (Expr.__and__, {}),
    "BitwiseNot": (Expr.__invert__, {}),
    "BitwiseOr": (Expr.__or__, {}),
    "BitwiseXor": (Expr.__xor__, {}),
    "Ceil": (_rounded("ceil"), {}),
    "Celu": (lambda x, alpha: where(x > 0, x, alpha * call("expm1", x / alpha)), {"alpha": 1.0}),
    "Elu": (lambda x, alpha: where(x < 0, alpha * call("expm1", x), x), {"alpha": 1.0}),
    "Equal": (Expr.equals, {}),
    "Floor": (_rounded("floor"), {}),
    "Gelu": (lambda x, approximate: gelu(x, approximate == "tanh"), {"approximate": "none"}),
    "Greater": (Expr.__gt__, {}),
    "GreaterOrEqual": (Expr.__ge__, {}),
    "IsInf": (_is_infinite, {"detect_negative": 1, "detect_positive": 1}),
    "IsNaN": (lambda x: ~x.equals(x), {}),
    "Less": (Expr.__lt__, {}),
    "LessOrEqual": (Expr.__le__, {}),
    "Max": (lambda *values: functools.reduce(maximum, values), {}),
    "Mean": (lambda *values: functools.reduce(Expr.__add__, values) / len(values), {}),
    "Min": (lambda *values: functools.reduce(minimum, values), {}),
    "Mish": (lambda x: x * call("tanh", _softplus(x)), {}),
    "Mod": (_modulo, {"fmod": 0}),
    "Neg": (Expr.__neg__, {}),
    "Not": (Expr.__invert__, {}),
    "Or": (Expr.__or__, {}),
    "PRelu": (lambda x, slope: where(x < 0, x * slope, x), {}),
    "Pow": (_power, {}),
    "Reciprocal": (lambda x: 1 / x, {}),
    "Round": (_rounded("rint"), {}),
    "Selu": (
        lambda x, alpha, gamma: gamma * where(x > 0, x, alpha * call("expm1", x)),
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Shrink": (_shrink, {"bias": 0.0, "lambd": 0.5}),
    "Sign": (lambda x: where(x > 0, 1, where(x < 0, -1, x)), {}),
    "Softplus": (_softplus, {}),
    "Softsign": (lambda x: x / (1 + abs(x)), {}),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0), {"alpha": 1.0}),
    "Where": (where, {}),
    "Xor": (Expr.__xor__, {}),
}
# Those for which the graph has an operator, which can be fused into the layer before.
_OWN: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name.lower(), {}) for name in ("Add", "Div", "Mul", "Sigmoid", "Sub", "Tanh")},
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
}


@converts(" ".join(FORMULAS))
def _formula(operator: Operator) -> Tensor:
    function, defaults = FORMULAS[operator.proto.op_type]
    attributes = {name: operator.get(name, default) for name, default in defaults.items()}
    return operator.map(functools.partial(function, **attributes), *operator.all_inputs())


@converts(" ".join(_OWN))
def _own(operator: Operator) -> Tensor:
    op, defaults = _OWN[operator.proto.op_type]
    attributes = {name: operator.get(name, default) for name, default in defaults.items()}
    return operator.emit(op, *operator.all_inputs(), **attributes)


converts("Sum")(
    lambda operator: functools.reduce(functools.partial(operator.emit, "add"), operator.all_inputs())
)
converts("Relu")(lambda operator: operator.emit("clamp", operator.input(), clamp=(0, math.inf)))
converts("Identity")(Operator.input)


@converts("Clip")
def _clip(operator: Operator) -> Tensor:
    result = operator.input()
    if operator.are_constant(1, 2):
        low, high = operator.setting("min", 1, -math.inf), operator.setting("max", 2, math.inf)
        return operator.emit("clamp", result, clamp=(np.asarray(low).item(), np.asarray(high).item()))
    for position, limit in ((1, maximum), (2, minimum)):
        if operator.has(position):
            result = operator.map(limit, result, operator.reshape(operator.input(position), ()))
    return result


def _target_type(operator: Operator) -> str:
    return operator.input(1).dtype if operator.proto.op_type == "CastLike" else type_name(operator.get("to"))


_TO_NUMBER = Rule(
    "it must cast to float32, float64, bool or an integer of 8 to 64 bits",
    "export the model in float32",
    lambda operator: _target_type(operator) in DTYPES,
)


@converts("Cast CastLike", _TO_NUMBER)
def _cast(operator: Operator) -> Tensor:
    x, dtype = operator.input(), _target_type(operator)
    if x.data is not None and x.dtype not in DTYPES:  # weights in a narrow type
        return Tensor.constant(x.name, x.data.astype(dtype))
    return x if dtype == x.dtype else operator.map(lambda value: value.to(dtype), x)


_NO_TRAINING = Rule(
    "it must drop nothing",
    "export the model in evaluation mode",
    lambda operator: (
        not operator.setting("training_mode", 2)
        or (operator.are_constant(1) and not operator.setting("ratio", 1, 0.5))
    ),
)


@converts("Dropout", _NO_TRAINING, constants=(2,))
def _dropout(operator: Operator) -> Results:
    x = operator.input()
    return [x, operator.made(np.broadcast_to(True, x.shape), "bool" if operator.opset >= 10 else x.dtype)]
