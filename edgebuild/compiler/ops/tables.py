"""What TFLite Micro's int8 activations give for each of the 256 inputs."""

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.fixedpoint import Multiplier, high_product, shift_rounding
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ir.types import Array, Quantization
from edgebuild.compiler.ops.integers import EVERY_BYTE

_STORED = EVERY_BYTE.view(np.int8).astype(np.int64)
_LARGEST = 2**31 - 1


def _ratio(*factors: float, over: float) -> Multiplier:
    """Returns the product of the factors over a scale, formed in single precision."""
    multiplier = Multiplier.of(float(np.prod(np.array(factors, np.float32)) / np.float32(over)))
    require(multiplier.exponent[0] <= 22, "its output scale is too small")
    return multiplier


def relu(x: Quantization, y: Quantization) -> Array:
    return np.maximum(_ratio(x.scale, over=y.scale).apply(_STORED - x.zero_point), 0) + y.zero_point


def relu6(x: Quantization, y: Quantization) -> Array:
    return _STORED.clip(x.zero_point, fixedpoint.quantize(np.array(6), x.scale, x.zero_point, "int8"))


def leaky_relu(x: Quantization, y: Quantization, alpha: float) -> Array:
    steps = _STORED - x.zero_point
    below = int(np.sign(alpha)) * _ratio(x.scale, abs(alpha), over=y.scale).apply(steps)
    return np.where(steps >= 0, _ratio(x.scale, over=y.scale).apply(steps), below) + y.zero_point


def _saturating(x: Quantization) -> tuple[Array, Array]:
    """Returns the inputs with 27 fraction bits, and -1 or 1 for those that are taken as infinite."""
    multiplier, steps = Multiplier.of(x.scale * 2**27), _STORED - x.zero_point
    require(0 <= multiplier.exponent[0] <= 30, "its input scale is out of range")
    beyond = np.sign(steps) * (np.abs(steps) >= (15 << 27 >> multiplier.exponent[0]))
    return multiplier.apply(np.where(beyond, 0, steps)), beyond


def _twice_the_reciprocal(fraction: Array) -> Array:
    """Returns 2 / (1 + fraction), with 29 fraction bits."""
    return np.array([fixedpoint.newton_reciprocal((int(value) + 2**31) >> 1) for value in fraction])


def logistic(x: Quantization, y: Quantization) -> Array:
    real, beyond = _saturating(x)
    upper = np.minimum(2 * _twice_the_reciprocal(fixedpoint.exponential(-np.abs(real), 4)), _LARGEST)
    share = np.where(real == 0, 2**30, np.where(real > 0, upper, _LARGEST - upper))
    return np.where(beyond, beyond * 128, shift_rounding(share, 23) - 128)


def tanh(x: Quantization, y: Quantization) -> Array:
    real, beyond = _saturating(x)
    size = np.minimum(4 * (_twice_the_reciprocal(fixedpoint.exponential(-np.abs(real), 5)) - 2**29), _LARGEST)
    return np.where(beyond, beyond * 128, shift_rounding(np.sign(real) * size, 24))


def hard_swish(x: Quantization, y: Quantization) -> Array:
    """Computes it in 16-bit arithmetic."""

    def product(values: Array, multiplier: Multiplier) -> Array:
        return high_product(values << 16, np.minimum((multiplier.mantissa + 2**15) >> 16, 2**15 - 1))

    def short(values: Array) -> Array:
        return values.clip(-(2**15), 2**15 - 1)

    steps = (_STORED - x.zero_point) << 7
    out, ramp = _ratio(x.scale / 128, over=y.scale), _ratio(x.scale / 128, over=3 / 2**15)
    require(out.exponent[0] <= 0, "its output scale is too small")
    if (shift := int(ramp.exponent[0])) > 0:
        gate = short(product(short(steps << (shift - 1)), ramp) << 1)
    else:
        gate = shift_rounding(product(steps, ramp), -shift)
    both = ((gate + 2**15) >> 1) * product(steps, out)
    return shift_rounding(np.sign(both) * (np.abs(both) >> 15), -out.exponent) + y.zero_point
