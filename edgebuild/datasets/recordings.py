"""Makes a model's inputs of recordings: each goes through the transform, and is then cut into windows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.datasets.dataset import Row, significant
from edgebuild.datasets.user_code import UserFunction
from edgebuild.errors import InputError
from edgebuild.units import format_shape, plural

_PCM_SCALE = 2**15


def is_wanted(options: Mapping[str, Any]) -> bool:
    """Says whether the options make recordings of files that would otherwise each be one sample."""
    return bool(options.keys() & {"transform", "stride"})


class Cutter:
    def __init__(self, tensor: Tensor, options: Mapping[str, Any], warnings: list[str]) -> None:
        self._tensor, self._options, self._warnings = tensor, options, warnings
        self._transform: Mapping[str, Any] = options.get("transform", {})
        self._function = None
        if "function" in self._transform:
            self._function = UserFunction(
                f"the transform {self._transform['name']}", self._transform["function"]
            )
        self._spectrum: Any = None
        self._has_announced = False
        self.position = 1.0  # where the last window ended, as a share of its recording

    def rows(
        self, where: str, values: Array, rate: int | None = None, stride: int | None = None
    ) -> Iterator[Row]:
        """Yields the windows of values that have time first. A sound has a `rate`, and channels second."""
        is_sound, rate = rate is not None, rate or self._options.get("rate")
        if self._function:
            values = self._of_user(where, values[:, 0] if is_sound and values.shape[1] == 1 else values, rate)
        elif self._transform:
            values, rate = self._features(where, values, rate)
        elif is_sound and self._tensor.element_type.kind != "float" and not self._tensor.quantization:
            values = np.rint(values * _PCM_SCALE).clip(-_PCM_SCALE, _PCM_SCALE - 1).astype(np.int16)
        whole = next(
            (shape for shape in self._shapes() if significant(shape) == significant(values.shape)), None
        )
        if whole is not None and (self._function or not is_sound):
            yield where, values.reshape(whole)
            return
        moments = (
            values.reshape(len(values), math.prod(values.shape[1:])) if values.ndim else values.reshape(1, 1)
        )
        shape, length, is_time_last = self._window(where, moments.shape[1], is_sound and not self._transform)
        moments = self._padded(where, moments, length)
        step = stride or self._stride(where, len(moments), length, None if self._function else rate)
        for start in range(0, len(moments) - length + 1, step):
            window = moments[start : start + length]
            name = where if len(moments) == length else f"{where}: the window at {start}"
            self.position = (start + length) / len(moments)
            yield name, (window.T if is_time_last else window).reshape(shape)

    def _shapes(self) -> list[Shape]:
        """Lists the shapes that a sample may have: one of a batch, or else the whole input."""
        shape = self._tensor.shape
        return [shape[1:], shape] if len(shape) > 1 else [shape]

    def _of_user(self, where: str, values: Array, rate: int | None) -> Array:
        assert self._function
        result = self._function(values.copy(), on=where, rate=rate)
        try:
            array = np.asarray(result)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"{self._function.place}: the transform {self._transform['name']} returned {result!r:.60} "
                f"for {where}; return an array of numbers"
            )
        return array

    def _features(self, where: str, values: Array, rate: int | None) -> tuple[Array, Any]:
        """Returns the built-in transform's frames, and how many there are in a second."""
        from edgebuild.datasets.spectra import Spectrum  # SciPy is slow to import

        name = self._transform["name"]
        if rate is None:
            raise InputError(f"{where}: {name} needs the samples' rate; give `rate` beside `path`")
        if values.size != max(values.shape, default=1) or values.dtype.kind != "f":
            raise InputError(
                f"{where}: {name} takes floats of one channel, but this is {values.dtype} "
                f"{format_shape(values.shape)}; for sound files, give `mono: true` beside `path` to mix the "
                "channels"
            )
        sizes = significant(self._tensor.shape) or (1,)
        is_time_last = self._options.get("time") == "last"
        self._spectrum = self._spectrum or Spectrum.of(
            where, self._transform, rate, sizes[0 if is_time_last else -1]
        )
        sound, spectrum = values.reshape(-1), self._spectrum
        if self._options.get("pad"):  # with silence, whose features are not zeros
            _, frames, _ = self._window(where, spectrum.coefficients or spectrum.bands, is_sound=False)
            sound = np.pad(sound, (0, max(spectrum.samples_for(frames) - len(sound), 0)))
        return spectrum(sound), rate / spectrum.hop

    def _window(self, where: str, width: int, is_sound: bool) -> tuple[Shape, int, bool]:
        """Returns a sample's shape, how many moments of this width it holds, and whether time is last."""
        wish, shape = self._options.get("time"), self._tensor.shape
        if len(shape) > 1 and (shape[0] == 1 or math.prod(shape[1:]) != width):  # the first axis is a batch
            shape = shape[1:]
        sizes, size = significant(shape), math.prod(shape)
        is_flat = len(sizes) <= 1 and size % width == 0 and (width in (1, size) or not is_sound)
        ends = (math.prod(sizes[at:]) for at in range(1, len(sizes)))
        if is_flat or (width in ends and wish != "last"):
            return shape, size // width, is_flat and wish == "last"
        if len(sizes) > 1 and math.prod(sizes[:-1]) == width and wish != "first":
            return shape, sizes[-1], True
        advice = (
            "give `mono: true` to mix them, or a `transform`"
            if is_sound
            else "check `transform`, `columns` and `time`"
        )
        found = plural(width, "channel") if is_sound else f"{plural(width, 'value')} for each moment"
        raise InputError(
            f"{where}: has {found}, which input {self._tensor.name!r} {format_shape(self._tensor.shape)} "
            f"does not take; beside `path`, {advice}"
        )

    def _padded(self, where: str, moments: Array, length: int) -> Array:
        if len(moments) >= length:
            return moments
        if not self._options.get("pad"):
            noun = "frame" if self._transform else "moment"
            raise InputError(
                f"{where}: gives {plural(len(moments), noun)}, but input {self._tensor.name!r} takes "
                f"{length:,}; check its `rate`, or give `pad: true` beside `path` to fill it up with silence"
            )
        return np.pad(moments, ((0, length - len(moments)), (0, 0)))

    def _stride(self, where: str, count: int, length: int, rate: float | None) -> int:
        if "stride" in self._options:
            amount, unit = self._options["stride"]
            if unit and not rate:
                raise InputError(
                    f"{where}: has no rate by which to count `stride`; give it as a number of rows"
                )
            return max(round(amount * (rate or 1) if unit else amount), 1)
        if count > length and not self._has_announced:
            self._has_announced = True
            self._warnings.append(
                f"{where}: is longer than the model's input, and is cut into windows that do not overlap; if "
                f"that is right, give `stride: {length}` beside `path`, or else check its `rate`"
            )
        return length
