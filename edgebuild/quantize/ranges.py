"""Chooses each tensor's range from its values, which are seen once and not kept."""

import math
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.project.keys.quantizing import Options

Range = tuple[float, float]

_STEPS = 255
MASKED = 1000  # a score that is this far below its row's greatest is taken for masked
_NEGLIGIBLE = 10  # at this distance, its share is far less than a step of the result
_FEW = 1000  # values, whose extremes say little of the next one
_LIKELY_DEVIATIONS = 3.5
_SMOOTHING = 0.01  # the least weight of a new sample in a moving average
_CANDIDATES = np.geomspace(1, 1 / 32, 120)  # shares of the whole range
_LEAST_FOR_ENTROPY = 1 / 4  # below it a step nears one bin, and every histogram looks perfect


class Observer:
    """Gathers one tensor's extremes and a histogram of its values.

    The histogram is even about 0. When a value falls outside, it doubles, and pairs of bins merge.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self.extremes: Range = (0.0, 0.0)
        self.is_finite = True
        self._average = np.zeros(2)
        self._seen = 0
        self._moments = np.zeros(3)  # the count, sum and sum of squares of the values, while they are few
        self._counts = np.zeros(4 * options.bins)
        self._reach = 0.0

    def see(self, values: Array) -> None:
        low = float(values.min(initial=0))
        high = float(values.max(initial=0))
        self.is_finite &= math.isfinite(low) and math.isfinite(high)
        if not self.is_finite:
            return
        self.extremes = (min(self.extremes[0], low), max(self.extremes[1], high))
        self._seen += 1
        few = values.astype(np.float64) if values.size < _FEW else np.zeros(1)
        self._moments += [values.size, few.sum(), (few**2).sum()]
        self._average += ([low, high] - self._average) * max(1 / self._seen, _SMOOTHING)
        largest = max(-low, high)
        if self._options.method in ("min_max", "moving_average") or not largest:
            return
        self._reach = self._reach or 2.0 ** math.floor(math.log2(largest))
        while largest >= self._reach:
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(1), self._options.bins)
            self._reach *= 2
        # Zero is exact in every range, and after a ReLU would outweigh all else.
        places = (values[values != 0].astype(np.float64) / self._reach + 1) * (len(self._counts) / 2)
        self._counts += np.bincount(places.astype(np.int64), minlength=len(self._counts))

    def whole_range(self) -> Range:
        """Returns a range that clips nothing that counts."""
        return self.extremes

    def likely_range(self) -> Range:
        """Returns the whole range; if few values were seen, widened to where further ones may well lie."""
        (low, high), (count, total, squares) = self.whole_range(), self._moments
        if not 0 < count < _FEW:
            return low, high
        mean = total / count
        spread = _LIKELY_DEVIATIONS * math.sqrt(max(squares / count - mean**2, 0))
        return float(np.clip(mean - spread, 2 * low, low)), float(np.clip(mean + spread, high, 2 * high))

    def range(self) -> Range:
        method = self._options.method
        (low, high) = self.extremes
        if method == "moving_average":
            return float(self._average[0]), float(self._average[1])
        if not self._reach:
            return self.extremes
        half = self._reach / len(self._counts)
        centres = (2 * np.arange(len(self._counts)) + 1) * half - self._reach
        if method == "percentile":
            shares = np.cumsum(self._counts) / self._counts.sum()
            tail = 1 - self._options.percentile / 100
            first = np.searchsorted(shares, tail, "right")
            last = np.searchsorted(shares, (1 - tail) * (1 - 1e-15))
            lower = np.clip(centres[first] - half, low, 0)
            upper = np.clip(centres[last] + half, 0, high)
            return float(lower), float(upper)
        used = self._counts > 0
        loss = _squared_error if method == "mse" else _divergence
        return self._search(loss, centres[used], self._counts[used])

    def _search(self, loss: Callable[[Array, Array, Range], float], centres: Array, counts: Array) -> Range:
        shares = _CANDIDATES[_CANDIDATES >= _LEAST_FOR_ENTROPY] if loss is _divergence else _CANDIDATES
        low, high = self.extremes

        def best(candidates: list[Range]) -> Range:
            return min(candidates, key=lambda limits: loss(centres, counts, limits))

        if not self._options.asymmetry:
            return best([(-limit, limit) for limit in max(-low, high) * shares])
        high = best([(low, high * share) for share in shares])[1]
        return best([(low * share, high) for share in shares])


class ScoreObserver(Observer):
    """Observes the input of a softmax, in which a mask's huge values may be clipped: their share stays 0."""

    def __init__(self, options: Options, axis: int) -> None:
        super().__init__(options)
        self._axis = axis
        self._least_top = math.inf  # of the greatest scores of all rows
        self._least_unmasked = 0.0

    def see(self, values: Array) -> None:
        super().see(values)
        if values.size and self.is_finite:
            tops = values.max(self._axis, keepdims=True)
            self._least_top = min(self._least_top, float(tops.min()))
            self._least_unmasked = float(values[values > tops - MASKED].min(initial=self._least_unmasked))

    def whole_range(self) -> Range:
        low, high = self.extremes
        return max(low, min(self._least_unmasked, self._least_top - _NEGLIGIBLE)), high


def _levels(centres: Array, limits: Range) -> tuple[Array, float]:
    step = (limits[1] - limits[0]) / _STEPS
    return np.rint(centres.clip(*limits) / step), step


def _squared_error(centres: Array, counts: Array, limits: Range) -> float:
    """Sums the squared errors. Those of rounding are taken as even; a histogram is too coarse for more."""
    excess = centres - centres.clip(*limits)
    return float(counts @ np.where(excess, excess**2, _levels(centres, limits)[1] ** 2 / 12))


def _divergence(centres: Array, counts: Array, limits: Range) -> float:
    """Computes the Kullback-Leibler divergence from the clipped values to the quantised ones inside.

    Each step's values count as spread evenly over its bins.
    """
    inside = np.flatnonzero((centres >= limits[0]) & (centres <= limits[1]))
    if not len(inside):
        return math.inf
    levels = np.unique(_levels(centres[inside], limits)[0], return_inverse=True)[1]
    spread = (np.bincount(levels, counts[inside]) / np.bincount(levels))[levels]
    clipped = counts[inside].copy()
    clipped[0] += counts[: inside[0]].sum()
    clipped[-1] += counts[inside[-1] + 1 :].sum()
    # Both are shares of all values, so that what is clipped always costs something.
    return float(clipped @ np.log(clipped / spread) / counts.sum())
