"""Places buffers in one arena. An output may lie over an input that its kernel has finished with."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgebuild.compiler.codegen.kernel import NEVER, Overlap
from edgebuild.units import round_up

ALIGNMENT = 4
SEARCH_BUDGET = 60_000  # placements; bounds the time for large graphs


@dataclass(eq=False)
class Buffer:
    size: int
    first: int  # the steps at which it is written and last read
    last: int


Overlaps = Mapping[tuple[Buffer, Buffer], Overlap]  # by (output, input)
# For each buffer: another, and closed ranges in which the first's offset less the other's must not lie.
_Conflicts = dict[Buffer, list[tuple[Buffer, int, int]]]


def plan(
    buffers: Sequence[Buffer],
    overlaps: Overlaps,
    alignment: int = ALIGNMENT,
    apart: Sequence[tuple[Buffer, Buffer]] = (),
) -> dict[Buffer, int]:
    """Returns offsets with a low peak. The pairs that are `apart` share no byte, whenever they live.

    Buffers are put as low as they go, one after another. The order decides the result, so a
    search moves buffers near the peak forward in it. The same buffers always give the same plan.
    """
    conflicts = _conflicts(buffers, overlaps)
    for one, other in apart:
        _forbid(conflicts, one, other, NEVER)
    orders = (
        sorted(buffers, key=lambda buffer: -buffer.size),
        sorted(buffers, key=lambda buffer: (buffer.first == buffer.last, -buffer.first)),
        sorted(buffers, key=lambda buffer: (buffer.first == buffer.last, buffer.first)),
    )
    rounds = min(SEARCH_BUDGET // len(buffers) // len(orders), 8 * len(buffers))
    return min((_improve(order, conflicts, rounds, alignment) for order in orders), key=extent)


def extent(offsets: Mapping[Buffer, int]) -> int:
    return max(offset + buffer.size for buffer, offset in offsets.items())


def _improve(order: list[Buffer], conflicts: _Conflicts, rounds: int, alignment: int) -> dict[Buffer, int]:
    chance = random.Random(0).random  # the one method whose sequence Python keeps across versions
    best = _place(order, conflicts, alignment)
    for _ in range(rounds):
        peak = extent(best)
        highest = [buffer for buffer, offset in best.items() if offset + buffer.size == peak]
        moved = highest[int(chance() * len(highest))]
        while conflicts[moved] and chance() < 0.6:
            moved = conflicts[moved][int(chance() * len(conflicts[moved]))][0]
        trial = [buffer for buffer in order if buffer is not moved]
        trial.insert(int(chance() ** 2 * len(order)), moved)
        if extent(offsets := _place(trial, conflicts, alignment)) <= peak:
            order, best = trial, offsets
    return best


def _place(order: Sequence[Buffer], conflicts: _Conflicts, alignment: int) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        taken = [
            (offsets[other] + low, offsets[other] + high)
            for other, low, high in conflicts[buffer]
            if other in offsets
        ]
        offset = 0
        for low, high in sorted(taken):
            if low <= offset <= high:
                offset = round_up(high + 1, alignment)
        offsets[buffer] = offset
    return offsets


def _conflicts(buffers: Sequence[Buffer], overlaps: Overlaps) -> _Conflicts:
    conflicts: _Conflicts = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        alive = [other for other in alive if other.last >= buffer.first]
        for other in alive:
            _forbid(conflicts, buffer, other, overlaps.get((buffer, other), NEVER))
        alive.append(buffer)
    return conflicts


def _forbid(conflicts: _Conflicts, output: Buffer, source: Buffer, allowed: Overlap) -> None:
    for low, high in _forbidden(output, source, allowed):
        conflicts[output].append((source, low, high))
        conflicts[source].append((output, -high, -low))


def _forbidden(output: Buffer, source: Buffer, allowed: Overlap) -> Iterator[tuple[int, int]]:
    low, high = 1 - output.size, source.size - 1
    if allowed.least > allowed.most:
        allowed = Overlap(math.inf, math.inf)
    for start, end in ((low, min(high, allowed.least - 1)), (max(low, allowed.most + 1), high)):
        if start <= end:
            yield int(start), int(end)
