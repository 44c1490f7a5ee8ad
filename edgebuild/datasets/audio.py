"""WAV and FLAC files, as values from -1 to 1."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import soundfile

from edgebuild.compiler.ir.types import Array
from edgebuild.datasets.arrays import MAX_AT_ONCE
from edgebuild.errors import InputError
from edgebuild.units import format_bytes


class AudioReader:
    """Reads the files of one data set. Without `rate` in its options, the first file sets that."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self.rate: int | None = options.get("rate")
        self._first = ""

    def read(self, path: str) -> Array:
        """Returns a row for each moment, with a value for each channel."""
        try:
            with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
                if (size := 4 * file.frames * file.channels) > MAX_AT_ONCE:
                    raise InputError(
                        f"{path}: holds {format_bytes(size)} as floats, over the limit of "
                        f"{format_bytes(MAX_AT_ONCE)}; split it"
                    )
                values, rate = file.read(dtype="float32", always_2d=True), file.samplerate
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{path}: not a WAV or FLAC file ({error.error_string}); convert or remove it"
            ) from None
        if not values.size:
            raise InputError(f"{path}: holds no sound; remove it")
        if self._options.get("mono"):
            values = values.mean(1, keepdims=True)
        if self.rate is None:
            self.rate, self._first = rate, path
        return values if rate == self.rate else self._resampled(path, values, rate, self.rate)

    def _resampled(self, path: str, values: Array, rate: int, wanted: int) -> Array:
        if self._first:
            raise InputError(
                f"{path}: has {rate:,} Hz, and {self._first} has {wanted:,}; beside `path`, give the model's "
                "`rate` and `resample: true`"
            )
        if not self._options.get("resample"):
            raise InputError(
                f"{path}: has {rate:,} Hz, but `rate` is {wanted:,}; add `resample: true` to convert it"
            )
        from scipy.signal import resample_poly  # slow to import

        common = math.gcd(rate, wanted)
        return np.asarray(resample_poly(values, wanted // common, rate // common), np.float32)
