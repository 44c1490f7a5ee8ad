"""Which tensors and constants of a model become integers, and with which scales."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from edgebuild.compiler.ir.types import Array

_TINY = np.finfo(np.float32).tiny


@dataclass(frozen=True, eq=False)
class Scale:
    """One scale, or one for each index along `axis`. Tensors that must keep the same one share the object."""

    scales: Array
    zero_points: Array
    axis: int | None = None
    is_int4: bool = False  # although the zero points are int8

    @classmethod
    def symmetric(cls, largest: Array | float, dtype: str = "int8", axis: int | None = None) -> "Scale":
        """Returns the scale without a zero point at which the greatest integer stands for `largest`."""
        is_int4 = dtype == "int4"
        scales = np.asarray(np.asarray(largest) / (7 if is_int4 else np.iinfo(dtype).max), np.float32)
        scales = np.where(scales < _TINY, np.float32(1), scales)
        return cls(scales, np.zeros(scales.shape, "int8" if is_int4 else dtype), axis, is_int4)

    @classmethod
    def between(cls, low: float, high: float) -> "Scale":
        """Returns the int8 scale that spans two values on either side of 0."""
        step = np.float32((high - low) / 255)
        return cls.of(step, round(-128 - low / step), "int8") if step >= _TINY else cls.symmetric(0)

    @classmethod
    def of(cls, step: float | np.floating, zero_point: int, dtype: str) -> "Scale":
        return cls(np.array(step, np.float32), np.array(zero_point, dtype))

    @property
    def dtype(self) -> str:
        return "int4" if self.is_int4 else self.zero_points.dtype.name

    @property
    def bits(self) -> int:
        return 4 if self.is_int4 else 8 * self.zero_points.itemsize

    def unsigned(self) -> "Scale":
        """Returns the uint8 scale with the same range as this int8 one."""
        return Scale.of(float(self.scales), int(self.zero_points) + 128, "uint8")

    def stored(self, values: Array) -> Array:
        steps = np.rint(values.astype(np.float64) / self._spread(self.scales, values))
        half = 2.0 ** (self.bits - 1)
        steps = (steps + self._spread(self.zero_points, values)).clip(-half, half - 1)
        return steps.astype(self.zero_points.dtype)

    def real(self, stored: Array) -> Array:
        steps = stored.astype(np.float32) - self._spread(self.zero_points, stored).astype(np.float32)
        return steps * self._spread(self.scales, stored)

    def _spread(self, parameters: Array, like: Array) -> Array:
        return parameters.reshape([-1 if axis == self.axis else 1 for axis in range(like.ndim)])


class Stored(NamedTuple):
    """A constant as integers."""

    scale: Scale
    integers: Array


class Source(NamedTuple):
    """Something that is rounded: the tensors that share the scale of one, or the constants of a layer."""

    kind: Literal["tensor", "weights"]
    name: str  # of that tensor or that layer
    dtype: str


@dataclass(frozen=True)
class Choices:
    """Where a scheme departs from the options."""

    float_layers: Mapping[str, str] = field(default_factory=dict)  # each with the reason
    int16_tensors: frozenset[str] = frozenset()
    int8_weights: frozenset[str] = frozenset()  # by their layers
    one_scale: frozenset[str] = frozenset()  # the layers whose weights do not have one for each channel


@dataclass
class Plan:
    """How one integer layer reads and writes. Where its scales are not its tensors', values are converted."""

    operands: dict[int, Scale] = field(default_factory=dict)  # by position
    constants: dict[int, Stored] = field(default_factory=dict)  # likewise
    results: dict[str, Scale] = field(default_factory=dict)  # by tensor
    reaches: dict[str, float] = field(default_factory=dict)  # of a recurrent layer: its tensors' magnitudes

    def source(self, layer: str) -> Source:
        """Returns what stands for the rounding of its constants."""
        narrowest = min((stored.scale for stored in self.constants.values()), key=lambda scale: scale.bits)
        return Source("weights", layer, narrowest.dtype)


@dataclass
class Scheme:
    activations: dict[str, Scale] = field(default_factory=dict)  # by tensor
    owners: dict[str, str] = field(default_factory=dict)  # for each, the tensor whose range gave its scale
    plans: dict[str, Plan] = field(default_factory=dict)  # by each integer layer

    def source(self, tensor: str) -> Source:
        return Source("tensor", self.owners[tensor], self.activations[tensor].dtype)
