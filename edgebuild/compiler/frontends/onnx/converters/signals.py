"""Fourier transforms."""

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of
from edgebuild.compiler.ops.signals import Fourier, ShortTimeFourier

_WHOLE_INVERSE = Rule(
    "an inverse must not be one-sided",
    "give it the whole spectrum",
    lambda operator: not (operator.get("inverse", 0) and operator.get("onesided", 0)),
)


@converts("DFT", _WHOLE_INVERSE, constants=(1, 2))
def _transform(operator: Operator) -> Tensor:
    x = operator.input()
    given_axis = operator.setting("axis", 2, -2 if operator.opset >= 20 else 1)
    axis = axis_of(np.asarray(given_axis).item(), x.rank)
    length = operator.constant(1).item() if operator.has(1) else x.shape[axis]
    return operator.add(
        Fourier(length, bool(operator.get("onesided")), axis, bool(operator.get("inverse"))), x
    )


@converts("STFT", constants=(1, 3))
def _short_time_transform(operator: Operator) -> Tensor:
    x, step = operator.input(), operator.constant(1).item()
    x = operator.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    length = operator.constant(3).item() if operator.has(3) else operator.input(2).size
    return operator.add(
        ShortTimeFourier(length, bool(operator.get("onesided", 1)), step), x, operator.optional(2)
    )
