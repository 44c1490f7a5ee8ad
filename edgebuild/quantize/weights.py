"""Rounds a layer's weights and its bias."""

from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.quantize.network import Weights
from edgebuild.quantize.scheme import Scale, Stored

# In steps. A channel's weights get a coarser scale rather than its bias more.
_MOST_BIAS = {"int8": 2**23, "int16": 2**30}
_INT4_SHARES = np.linspace(1, 0.35, 14)  # of the largest weight, at which the others may be clipped


@dataclass(frozen=True)
class Activity:
    """What each channel of a layer's input held in some samples."""

    peaks: Array  # of the magnitudes
    means: Array
    squares: Array  # their means

    def times(self, factors: Array) -> "Activity":
        return Activity(self.peaks * factors, self.means * factors, self.squares * factors**2)


def other_axes(values: Array, axis: int | None) -> tuple[int, ...]:
    return tuple(other for other in range(values.ndim) if other != axis)


def scale_for(values: Array, dtype: str, axis: int | None, importance: Array | float = 1.0) -> Scale:
    """Returns the scales of weights. Int4 ones clip where that lessens the error, weighed by `importance`."""
    others = other_axes(values, axis)
    largest = np.abs(values).max(others, initial=0)
    if dtype != "int4":
        return Scale.symmetric(largest, dtype, axis)

    def error(share: float) -> Array:
        scale = Scale.symmetric(largest * share, dtype, axis)
        return (importance * (scale.real(scale.stored(values)) - values) ** 2).sum(others)

    best = np.argmin([error(share) for share in _INT4_SHARES], axis=0)
    return Scale.symmetric(largest * _INT4_SHARES[best], dtype, axis)


def with_room_for(bias: Array, x: Scale, weights: Scale) -> Scale:
    """Returns the weights' scales, made coarser in the channels whose bias would overflow."""
    least = np.abs(bias).reshape(-1) / (x.scales * _MOST_BIAS[x.dtype])
    least = least.max(initial=0) if weights.axis is None else least
    return replace(weights, scales=np.maximum(weights.scales, least, dtype=np.float32))


def mean_error(values: Array, stored: Stored, layout: Weights, activity: Activity) -> Array:
    """Returns what rounding the weights adds to each output channel, on average."""
    errors = stored.scale.real(stored.integers) - values
    means = activity.means[layout.input_channels(values.shape)]
    return (errors * means).sum(other_axes(values, layout.output_axis))


def stored_bias(bias: Array, x: Scale, weights: Scale) -> Stored:
    scales = np.asarray(x.scales * weights.scales, np.float32)
    scale = Scale(scales, np.zeros(scales.shape, np.int32), 0 if scales.ndim else None)
    return Stored(scale, scale.stored(bias.reshape(-1)))
