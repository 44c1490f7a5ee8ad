"""Whether the hosts can cover all layers with parts from a given set.

The search places one more host in each round. A state is how many hosts of each type are in use, and
it holds every cut that those can reach in any order. States that the prices rule out are dropped.
"""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebuild.scheduling.prices import Allowed, Prices
from edgebuild.scheduling.problem import Floats, Part

MAX_BYTES = 2**29  # roughly, for the states of all rounds
_STATE_BYTES = 32  # beside one for each cut


@dataclass(frozen=True)
class Cover:
    parts: list[Part] | None
    is_certain: bool  # if there are no parts: that there cannot be any
    furthest: int = 0  # the last cut that was reached


@dataclass(frozen=True)
class _Round:
    codes: NDArray[Any]  # rising; each digit is the number of hosts of one type
    spent: Floats
    reached: NDArray[np.bool_]  # [state, cut - first]
    first: int


def cover(allowed: Allowed, counts: NDArray[np.int64], prices: Prices, width: int, deadline: float) -> Cover:
    """Searches for the shortest cover, keeping the `width` most promising states of each round."""
    layers = allowed.shape[1] - 1
    bases = [int(count) + 1 for count in counts]
    units = [math.prod(bases[:kind]) for kind in range(len(bases))]
    codes = np.zeros(1, np.int64 if math.prod(bases) < 2**62 else object)
    rounds = [_Round(codes, np.zeros(1), np.ones((1, 1), bool), 0)]
    is_certain = True
    furthest = 0
    while following := _advance(rounds[-1], allowed, units, bases, prices):
        furthest = max(furthest, following.first + following.reached.shape[1] - 1)
        if furthest == layers:
            return Cover(_trace([*rounds, following], allowed, units, bases), True, furthest)
        if time.monotonic() > deadline:
            return Cover(None, False, furthest)
        room = MAX_BYTES // (min(layers, int(counts.sum())) * (following.reached.shape[1] + _STATE_BYTES))
        most = min(width, room)
        if len(following.codes) > most:
            following = _most_promising(following, prices, most)
            is_certain = False
        rounds.append(following)
    return Cover(None, is_certain, furthest)


def _advance(
    now: _Round, allowed: Allowed, units: list[int], bases: list[int], prices: Prices
) -> _Round | None:
    leaving = allowed[:, now.first : now.first + now.reached.shape[1]]
    is_affordable = prices.rest <= prices.budget - now.spent.min()
    ends = np.flatnonzero(leaving.any((0, 1)) & is_affordable)
    if not len(ends):
        return None
    window = slice(ends[0], ends[-1] + 1)
    reached = now.reached.astype(np.float32)
    children = []
    for kind, (unit, base) in enumerate(zip(units, bases, strict=True)):
        parents = np.flatnonzero(now.codes // unit % base < base - 1)
        spent = now.spent[parents] + prices.each[kind]
        rows = reached[parents] @ leaving[kind, :, window].astype(np.float32) > 0
        rows &= prices.rest[window] <= (prices.budget - spent)[:, None]
        is_alive = rows.any(1)
        children.append((now.codes[parents[is_alive]] + unit, spent[is_alive], rows[is_alive]))
    codes = np.unique(np.concatenate([child[0] for child in children]))
    if not len(codes):
        return None
    all_spent = np.empty(len(codes))
    merged = np.zeros((len(codes), window.stop - window.start), bool)
    for some, spent, rows in children:
        places = np.searchsorted(codes, some)
        all_spent[places] = spent
        merged[places] |= rows
    return _trimmed(codes, all_spent, merged, int(window.start))


def _trimmed(codes: NDArray[Any], spent: Floats, reached: NDArray[np.bool_], first: int) -> _Round:
    cuts = np.flatnonzero(reached.any(0))
    return _Round(codes, spent, reached[:, cuts[0] : cuts[-1] + 1].copy(), first + int(cuts[0]))


def _most_promising(now: _Round, prices: Prices, width: int) -> _Round:
    rest = prices.rest[now.first : now.first + now.reached.shape[1]]
    totals = now.spent + np.where(now.reached, rest, np.inf).min(1)
    kept = np.sort(np.argsort(totals, kind="stable")[:width])
    return _trimmed(now.codes[kept], now.spent[kept], now.reached[kept], now.first)


def _trace(rounds: list[_Round], allowed: Allowed, units: list[int], bases: list[int]) -> list[Part]:
    """Walks back from the last cut."""
    code = int(rounds[-1].codes[rounds[-1].reached[:, -1].argmax()])
    end = allowed.shape[1] - 1
    parts = []
    for before in reversed(rounds[:-1]):
        for kind in reversed(range(len(units))):
            parent = code - units[kind]
            place = min(int(np.searchsorted(before.codes, parent)), len(before.codes) - 1)
            if code // units[kind] % bases[kind] and before.codes[place] == parent:
                starts = before.first + np.flatnonzero(before.reached[place])
                starts = starts[allowed[kind, starts, end]]
                if len(starts):
                    parts.append(Part(kind, int(starts[-1]), end))
                    code = parent
                    end = parts[-1].start
                    break
    return parts[::-1]
