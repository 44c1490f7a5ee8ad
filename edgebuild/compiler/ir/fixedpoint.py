"""The integer arithmetic of quantised layers, as TFLite Micro defines it."""

import math
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.graph import Array, Node, Quantization, Tensor

ADD_HEADROOM_BITS = 20  # an addition scales its inputs up by this before it rescales them
SOFTMAX_SUM_BITS = 12  # integer bits of the sum of exponentials
_SOFTMAX_INPUT_BITS = 5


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
        mantissa, exponent = np.where(carry, 2**30, mantissa), exponent.astype(np.int64) + carry
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent))

    def apply(self, values: Array) -> Array:
        """Rounds twice: after the product, and after the shift."""
        raised = wrap32(wrap32(values) << np.maximum(self.exponent, 0))
        return shift_rounding(high_product(raised, self.mantissa), np.maximum(-self.exponent, 0))


def wrap32(values: Array) -> Array:
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def high_product(a: Array | int, b: Array | int) -> Array:
    """a * b / 2^31, with halves rounded up."""
    return (np.asarray(a, np.int64) * b + 2**30) >> 31


def shift_rounding(values: Array, bits: Array | int) -> Array:
    """values / 2^bits, with halves rounded away from zero."""
    return np.sign(values) * ((np.abs(values) + ((np.int64(1) << bits) >> 1)) >> bits)


def round_away(values: Array) -> Array:
    wide = np.asarray(values, np.float64)
    return np.trunc(wide + np.copysign(0.5, wide))


def quantize(values: Array, scale: float, zero_point: int, dtype: str, to_even: bool = False) -> Array:
    """TFLite rounds halves away from zero, and ONNX to even."""
    limits = np.iinfo(np.dtype(dtype))
    with np.errstate(over="ignore"):
        steps = (np.rint if to_even else round_away)(np.asarray(values, np.float32) / np.float32(scale))
    return np.clip(np.nan_to_num(steps, nan=-np.inf) + zero_point, limits.min, limits.max).astype(dtype)


def dequantize(stored: Array, quantization: Quantization) -> Array:
    return (np.asarray(stored, np.float32) - quantization.zero_point) * np.float32(quantization.scale)


def real_values(constant: Tensor, axis: int) -> Array:
    """Of weights in any type, whose scales lie along `axis`."""
    values = constant.value.astype(np.float32)
    if constant.value.dtype.kind == "f":
        return values
    along = (-1, *[1] * len(values.shape[axis + 1 :])) if constant.q.scales.size > 1 else ()
    zero_points = constant.q.zero_points if along else constant.q.zero_points[0]
    return np.asarray(
        (values - np.reshape(zero_points, along).astype(np.float32)) * constant.q.scales.reshape(along)
    )


def output_range(node: Node) -> tuple[int, int]:
    """The stored values that a node's activation lets through."""
    low, high = quantize(
        np.array(node.clamp), node.output.q.scale, node.output.q.zero_point, node.output.dtype
    )
    return int(low), int(high)


def accumulator_multiplier(node: Node) -> Multiplier:
    """From a convolution's or a dense layer's sums to its output, for each output channel."""
    x, weights = node.inputs[0].q, node.inputs[1].q
    if node.op == "dense" and weights.scales.size == 1:
        product = (x.scales * weights.scales).astype(np.float64)  # this one is formed in single precision
    else:
        product = x.scale * weights.scales.astype(np.float64)
    return Multiplier.of(np.broadcast_to(product / node.output.q.scale, node.inputs[1].shape[0]))


def add_multipliers(node: Node) -> tuple[Multiplier, Multiplier, Multiplier]:
    """For the first input, the second, and their sum."""
    first, second = (tensor.q.scale for tensor in node.inputs)
    common = 2 * max(first, second)
    result = common / (2**ADD_HEADROOM_BITS * node.output.q.scale)
    return Multiplier.of(first / common), Multiplier.of(second / common), Multiplier.of(result)


def requantize(node: Node, stored: Array) -> Array:
    """A `quantize` node from one integer type or scale to another."""
    source, result = node.inputs[0].q, node.output.q
    scaled = Multiplier.of(source.scale / result.scale).apply(stored.astype(np.int64) - source.zero_point)
    return np.clip(scaled + result.zero_point, *output_range(node)).astype(node.output.dtype)


def softmax_input_scale(node: Node) -> float:
    return float(min(node["beta"] * node.inputs[0].q.scale * 2 ** (31 - _SOFTMAX_INPUT_BITS), 2**31 - 1))


def softmax_exponentials(node: Node) -> Array:
    """exp(-d) with 31 fraction bits for each distance d below a row's maximum, up to the last that counts."""
    multiplier = Multiplier.of(softmax_input_scale(node))
    reach = (2**_SOFTMAX_INPUT_BITS - 1) << (31 - _SOFTMAX_INPUT_BITS) >> int(multiplier.exponent[0])
    table = exponential(multiplier.apply(-np.arange(min(reach, 255) + 1)), _SOFTMAX_INPUT_BITS)
    return np.trim_zeros(table, "b")


def _fraction(real: float, bits: int = 31) -> int:
    return round(real * 2**bits)


def exponential(x: Array, whole_bits: int) -> Array:
    """For x <= 0: a polynomial around -1/8, times exp(-2^k) for each higher bit."""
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
    """1 / half with 29 fraction bits, for a 31-bit fraction from 0.5 to 1, by three Newton steps."""
    estimate = _fraction(48 / 17, 29) + int(high_product(half, _fraction(-32 / 17, 29)))
    for _ in range(3):
        estimate += 4 * int(high_product(estimate, (1 << 29) - int(high_product(half, estimate))))
    return estimate


def reciprocal(total: int) -> tuple[int, int]:
    """1 / total as a 31-bit fraction, and the shift that goes with it."""
    leading_zeros = 32 - total.bit_length()
    return min(
        2 * newton_reciprocal(total << leading_zeros >> 1), 2**31 - 1
    ), SOFTMAX_SUM_BITS - leading_zeros
