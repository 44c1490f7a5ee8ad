"""Bounds by pricing the hosts.

Give each device type any price. If the cheapest way to run the layers that are left costs more than
the hosts that are left are worth, it cannot be done. Good prices make the bound tight; none makes it wrong.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgebuild.scheduling.problem import Floats

MAX_CONSTRAINTS = 400_000
_ROUNDING = 1e-9

Allowed = NDArray[np.bool_]  # [type, start, end]


@dataclass(frozen=True)
class Prices:
    each: Floats  # of one host of each type
    rest: Floats  # for each cut, the least that the layers after it cost
    budget: float  # what all hosts are worth

    @classmethod
    def at(cls, each: Floats, allowed: Allowed, counts: NDArray[np.int64]) -> "Prices":
        cheapest = np.full(allowed.shape[1:], np.inf)
        for kind in np.argsort(-each):
            cheapest[allowed[kind]] = each[kind]
        rest = np.zeros(len(cheapest))
        for cut in reversed(range(len(rest) - 1)):
            rest[cut] = (cheapest[cut] + rest).min()
        return cls(each, rest, float(each @ counts) * (1 + _ROUNDING))

    @property
    def rule_out(self) -> bool:
        return bool(self.rest[0] > self.budget)


def best_prices(allowed: Allowed, counts: NDArray[np.int64], seconds: float) -> Floats | None:
    """Finds the prices that make the model dearest, by linear programming; None if that takes too long."""
    if np.count_nonzero(allowed) > MAX_CONSTRAINTS or seconds <= 0:
        return None
    # Small problems never get here, and are solved in less time than this import takes.
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    # The variables are `rest` and then `each`. For every part: rest[start] <= rest[end] + each[type].
    kinds, starts, ends = np.nonzero(allowed)
    cuts = allowed.shape[1]
    rows = np.tile(np.arange(len(kinds)), 3)
    signs = np.repeat([1.0, -1.0, -1.0], len(kinds))
    columns = np.concatenate([starts, ends, cuts + kinds])
    size = cuts + len(counts)
    result = linprog(
        c=-np.eye(1, size)[0],
        A_ub=coo_array((signs, (rows, columns)), shape=(len(kinds), size)),
        b_ub=np.zeros(len(kinds)),
        A_eq=[np.eye(1, size, cuts - 1)[0], np.concatenate([np.zeros(cuts), counts])],
        b_eq=[0, counts.sum()],
        options={"time_limit": seconds},
    )
    return np.maximum(result.x[cuts:], 0) if result.success else None
