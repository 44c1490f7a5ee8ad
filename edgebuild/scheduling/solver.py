"""Finds the smallest bottleneck. It is the cost of some part, so this bisects the list of all costs."""

import math
import time
from dataclasses import dataclass

import numpy as np

from edgebuild.scheduling.cover import cover
from edgebuild.scheduling.prices import Prices, best_prices
from edgebuild.scheduling.problem import DeviceType, Floats, Part, Problem

WIDTHS = (2**4, 2**8, 2**12, 2**16, 2**20)
LEAST_SECONDS = 1.0  # for the narrowest searches, so that even a short limit gives a fair result
# With at most this many states, to search them all is quicker than to find the best prices.
FEW_STATES = 2**15


@dataclass(frozen=True)
class Solution:
    parts: list[Part]  # empty if none was found
    bottleneck_s: float
    bound_s: float  # no split has a smaller bottleneck; inf if there is none at all

    @property
    def is_proven(self) -> bool:
        return self.bound_s == self.bottleneck_s


def solve(problem: Problem, seconds: float) -> Solution:
    """Finds the best split. It is exact, unless the time runs out or even the widest search is too narrow."""
    deadline = time.monotonic() + seconds
    alike = _alike(problem)
    if not alike:
        return Solution([], math.inf, math.inf)
    types = [problem.types[kinds[0]] for kinds in alike]
    search = _Search(problem.costs(types), [len(kinds) for kinds in alike], _worth(types), deadline)
    for width in WIDTHS:
        search.narrow_down(width)
    hosts = [iter(kinds) for kinds in alike]
    parts = [part._replace(kind=next(hosts[part.kind])) for part in search.best]
    return Solution(parts, search.limit(search.high), search.limit(search.low))


def _alike(problem: Problem) -> list[list[int]]:
    """Groups the hosts' types by their figures, so that types which differ only in name count as one."""
    groups: dict[object, list[int]] = {}
    for index, kind in enumerate(problem.types):
        if kind.hosts:
            figures = (kind.memory_mb, kind.bandwidth_mbps, *kind.time_s)
            groups.setdefault(figures, []).extend([index] * len(kind.hosts))
    return [kinds[: problem.layers] for kinds in groups.values()]


def _worth(types: list[DeviceType]) -> Floats:
    """Guesses first prices, by speed."""
    totals = np.array([sum(kind.time_s) for kind in types]) + 1e-30
    return totals.min() / totals


class _Search:
    """A bisection. No limit below number `low` can be met, and `best` meets number `high`."""

    def __init__(self, costs: Floats, counts: list[int], prices: Floats, deadline: float) -> None:
        self._costs = costs
        self._counts = np.array(counts)
        self._deadline = deadline
        self._started = time.monotonic()
        self._limits = np.unique(costs[np.isfinite(costs)])
        self._prices = prices
        self._states = math.prod(count + 1 for count in counts)
        self._priced: dict[int, Floats | None] = {}
        self.low = 0
        self.high = len(self._limits)
        self.best: list[Part] = []

    def limit(self, number: int) -> float:
        return float(self._limits[number]) if number < len(self._limits) else math.inf

    def _deadline_for(self, width: int) -> float:
        if width > WIDTHS[0]:
            return self._deadline
        return max(self._deadline, self._started + LEAST_SECONDS) if self.best else math.inf

    def narrow_down(self, width: int) -> None:
        """Lowers `high` and then raises `low`, as far as searches of this width decide."""
        undecided: list[int] = []
        for is_lowering in (True, False):
            while time.monotonic() < self._deadline_for(width):
                undecided = [number for number in undecided if self.low <= number < self.high]
                low = max(undecided, default=self.low - 1) + 1 if is_lowering else self.low
                high = self.high if is_lowering else min(undecided, default=self.high)
                if low >= high:
                    break
                middle = (low + high) // 2
                if not self._decide(middle, width):
                    undecided.append(middle)

    def _decide(self, number: int, width: int) -> bool:
        allowed = self._costs <= self._limits[number]
        prices = Prices.at(self._prices, allowed, self._counts)
        if width > WIDTHS[0] and self._states > FEW_STATES and not prices.rule_out:
            if number not in self._priced:
                self._priced[number] = best_prices(allowed, self._counts, self._deadline - time.monotonic())
            if (better := self._priced[number]) is not None:
                self._prices = better
                prices = Prices.at(better, allowed, self._counts)
        found = cover(allowed, self._counts, prices, width, self._deadline_for(width))
        if found.parts:
            self.best = found.parts
            self.high = int(np.searchsorted(self._limits, max(self._costs[part] for part in found.parts)))
        elif found.is_certain:
            self.low = number + 1
        return found.is_certain
