"""The integer arithmetic of quantised layers, as TFLite Micro defines it."""

import math
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.types import Array, Quantization

ADD_HEADROOM_BITS = 20  # an addition scales its inputs up by this before it rescales them
SOFTMAX_SUM_BITS = 12  # integer bits of the sum of exponentials


@dataclass(frozen=True)
class Multiplier:
    """real = mantissa * 2^(exponent - 31), for each channel or for all."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: Array | float) -> "Multiplier":
        fraction, exponent = np.frexp(np.atleast_1d(np.asarray(real, np.float64)))
        mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry = mantissa == 2**31
        mantissa = np.where(carry, 2**30, mantissa)
        exponent = exponent.astype(np.int64) + carry
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent))

    def apply(self, values: Array) -> Array:
        """Rounds twice: after the product, and after the shift."""
        raised = wrap32(wrap32(values) << np.maximum(self.exponent, 0))
        return shift_rounding(high_product(raised, self.mantissa), np.maximum(-self.exponent, 0))


def wrap32(values: Array) -> Array:
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def high_product(a: Array | int, b: Array | int) -> Array:
    """Returns a * b / 2^31, with halves rounded up."""
    return (np.asarray(a, np.int64) * b + 2**30) >> 31


def shift_rounding(values: Array, bits: Array | int) -> Array:
    """Returns values / 2^bits, with halves rounded away from zero."""
    return np.sign(values) * ((np.abs(values) + ((np.int64(1) << bits) >> 1)) >> bits)


def round_away(values: Array) -> Array:
    wide = np.asarray(values, np.float64)
    return np.trunc(wide + np.copysign(0.5, wide))


def quantize(values: Array, scale: float, zero_point: int, dtype: str, to_even: bool = False) -> Array:
    """Returns the stored values. TFLite rounds halves away from zero, and ONNX to even."""
    limits = np.iinfo(np.dtype(dtype))
    with np.errstate(over="ignore"):
        steps = (np.rint if to_even else round_away)(np.asarray(values, np.float32) / np.float32(scale))
    return np.clip(np.nan_to_num(steps, nan=-np.inf) + zero_point, limits.min, limits.max).astype(dtype)


def dequantize(stored: Array, quantization: Quantization) -> Array:
    return (np.asarray(stored, np.float32) - quantization.zero_point) * np.float32(quantization.scale)


def _fraction(real: float, bits: int = 31) -> int:
    return round(real * 2**bits)


def exponential(x: Array, whole_bits: int) -> Array:
    """Returns exp(x) for x <= 0: a polynomial around -1/8, times exp(-2^k) for each higher bit."""
    quarter = 1 << (29 - whole_bits)
    low = (x & (quarter - 1)) - quarter
    t = (low << whole_bits) + (1 << 28)
    t2 = high_product(t, t)
    cubic = shift_rounding(high_product(t2, t2), 2) + high_product(t2, t)
    tail = shift_rounding(high_product(cubic, _fraction(1 / 3)) + t2, 1)
    centre = _fraction(math.exp(-1 / 8))
    result = centre + high_product(centre, t + tail)
    for power in range(-2, whole_bits):
        has_bit = (low - x) & (1 << (31 - whole_bits + power)) != 0
        result = np.where(has_bit, high_product(result, _fraction(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, 2**31 - 1, result)


def newton_reciprocal(half: int) -> int:
    """Returns 1 / half with 29 fraction bits, for a 31-bit fraction from 0.5 to 1, by three Newton steps."""
    estimate = _fraction(48 / 17, 29) + int(high_product(half, _fraction(-32 / 17, 29)))
    for _ in range(3):
        estimate += 4 * int(high_product(estimate, (1 << 29) - int(high_product(half, estimate))))
    return estimate


def reciprocal(total: int) -> tuple[int, int]:
    """Returns 1 / total as a 31-bit fraction, and the shift that goes with it."""
    leading_zeros = 32 - total.bit_length()
    fraction = min(2 * newton_reciprocal(total << leading_zeros >> 1), 2**31 - 1)
    return fraction, SOFTMAX_SUM_BITS - leading_zeros
