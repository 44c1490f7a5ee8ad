"""The transforms `log_mel` and `mfcc`, in the ways of TensorFlow and of librosa."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from edgebuild.compiler.ir.types import Array
from edgebuild.errors import InputError

_FRAMES_AT_ONCE = 4096
_TENSORFLOW_OFFSET = 1e-6
_LIBROSA_FLOOR = 1e-10
_LIBROSA_RANGE_DB = 80  # of the bands from which it takes coefficients
# Slaney's mel scale is linear below a knee, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


@dataclass(frozen=True)
class Spectrum:
    """Lengths are in samples, and frequencies in hertz."""

    is_librosa: bool
    rate: int
    frame: int
    hop: int
    fft: int
    bands: int
    low: float
    high: float
    coefficients: int | None  # None for the bands themselves

    @classmethod
    def of(cls, where: str, given: Mapping[str, Any], rate: int, features: int) -> "Spectrum":
        """Fills in what a transform's settings leave out.

        `features` is the last size of the model's input.
        """
        is_librosa, is_mfcc = given.get("style") == "librosa", given["name"] == "mfcc"
        frame = in_samples(given.get("frame", [2048, ""] if is_librosa else [0.03, "s"]), rate)
        hop = in_samples(given.get("hop", [512, ""] if is_librosa else [0.02, "s"]), rate)
        size = given.get("fft", frame if is_librosa else 1 << (frame - 1).bit_length())
        bands = given.get("bands", (128 if is_librosa else 40) if is_mfcc else features)
        low = given.get("low", 0 if is_librosa else 20)
        high = given.get("high", rate / 2 if is_librosa else min(4000, rate / 2))
        coefficients = given.get("coefficients", features) if is_mfcc else None
        problems = {
            f"its `fft` of {size} is shorter than its `frame` of {frame}": size < frame,
            f"its bands from {low:g} to {high:g} Hz do not fit a rate of {rate:,} Hz": not low
            < high
            <= rate / 2,
            f"it has {bands} `bands`, from which {coefficients} `coefficients` cannot come": (
                coefficients or 0
            )
            > bands,
            f"its {bands} `bands` are more than its `fft` of {size} tells apart": bands > size // 2 + 1,
        }
        for problem in (text for text, holds in problems.items() if holds):
            raise InputError(
                f"{where}: cannot go through {given['name']}, since {problem}; set those under `transform`"
            )
        return cls(is_librosa, rate, frame, hop, size, bands, low, high, coefficients)

    def samples_for(self, frames: int) -> int:
        """Returns the least length of a recording that gives so many frames."""
        return (frames - 1) * self.hop + (self.fft % 2 if self.is_librosa else self.frame)

    def __call__(self, sound: Array) -> Array:
        """Returns a row for each frame."""
        sound = np.pad(sound, self.fft // 2) if self.is_librosa else sound
        if len(sound) < len(self._window):
            return np.zeros((0, self.coefficients or self.bands), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(sound, len(self._window))[:: self.hop]
        parts = (frames[first : first + _FRAMES_AT_ONCE] for first in range(0, len(frames), _FRAMES_AT_ONCE))
        logarithms = np.concatenate([self._logarithms(part) for part in parts])
        if self.coefficients is None:
            return logarithms.astype(np.float32)
        if self.is_librosa:
            cosines = fft.dct(np.maximum(logarithms, logarithms.max() - _LIBROSA_RANGE_DB), norm="ortho")
        else:
            cosines = fft.dct(logarithms) / np.sqrt(2 * self.bands)
        return cosines[:, : self.coefficients].astype(np.float32)

    def _logarithms(self, frames: Array) -> Array:
        sizes = np.abs(fft.rfft(frames * self._window, self.fft))
        if self.is_librosa:
            return 10 * np.log10(np.maximum(sizes**2 @ self._filters, _LIBROSA_FLOOR))
        return np.log(sizes @ self._filters + _TENSORFLOW_OFFSET)

    @functools.cached_property
    def _window(self) -> Array:
        """Returns Hann's periodic window. librosa centres it in the transform's length."""
        # TensorFlow's is symmetric if its length is odd.
        period = self.frame if self.is_librosa or self.frame % 2 == 0 else max(self.frame - 1, 1)
        window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.frame) / period)
        spare = self.fft - self.frame
        return np.pad(window, (spare // 2, spare - spare // 2)) if self.is_librosa else window

    @functools.cached_property
    def _filters(self) -> Array:
        """Returns a triangle over the transform's bins for each band."""
        hertz = fft.rfftfreq(self.fft, 1 / self.rate)[:, None]
        if self.is_librosa:
            mels = np.linspace(_slaney_mel(self.low), _slaney_mel(self.high), self.bands + 2)
            above = _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_STEP)
            corners = np.where(mels < _KNEE_MEL, mels * _KNEE_HZ / _KNEE_MEL, above)
            return _triangles(hertz, corners) * 2 / (corners[2:] - corners[:-2])
        return _triangles(
            _htk_mel(hertz), np.linspace(_htk_mel(self.low), _htk_mel(self.high), self.bands + 2)
        )


def in_samples(length: Any, rate: int) -> int:
    """Converts a length as the settings hold it: a number, and "s" or "" for its unit."""
    amount, unit = length
    return max(round(amount * rate if unit else amount), 1)


def _triangles(places: Array, corners: Array) -> Array:
    rising = (places - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - places) / (corners[2:] - corners[1:-1])
    return np.maximum(np.minimum(rising, falling), 0)


def _htk_mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _slaney_mel(hertz: float) -> float:
    if hertz < _KNEE_HZ:
        return hertz * _KNEE_MEL / _KNEE_HZ
    return float(_KNEE_MEL + np.log(hertz / _KNEE_HZ) / _LOG_STEP)
