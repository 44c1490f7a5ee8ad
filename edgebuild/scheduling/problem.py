"""A scheduling problem, and PipeEdge's cost model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgebuild.errors import InputError

MEBI = 2**20  # PipeEdge takes both a megabyte and a megabit as this many
MAX_COSTS = 2**24  # one for each device type, first layer and last layer

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class DeviceType:
    name: str
    memory_mb: float
    bandwidth_mbps: float
    time_s: Sequence[float]
    hosts: Sequence[str]

    def transfer_s(self, size: float) -> float:
        if not self.bandwidth_mbps:
            return math.inf if size else 0.0
        return size / (self.bandwidth_mbps * MEBI / 8)


class Part(NamedTuple):
    """The layers from cut `start` to cut `end`, on one host. Cut 0 is the input; cut k follows layer k."""

    kind: int  # index of the device type
    start: int
    end: int


@dataclass(frozen=True)
class Problem:
    memory_mb: Sequence[float]  # of each layer
    cut_bytes: Sequence[int]  # of one microbatch at each cut
    types: Sequence[DeviceType]
    buffers_in: int = 2
    buffers_out: int = 2
    sent_bytes: Sequence[int] | None = None  # at each cut, if fewer travel

    @property
    def layers(self) -> int:
        return len(self.memory_mb)

    @property
    def link_bytes(self) -> Sequence[int]:
        return self.sent_bytes or self.cut_bytes

    def needs(self) -> Floats:
        """Returns the bytes of memory that each part needs, by [start, end]."""
        sizes = np.array(self.cut_bytes, float)
        incoming = sizes * (1 + self.buffers_in * (np.arange(len(sizes)) > 0))
        return MEBI * range_sums(self.memory_mb) + incoming[:, None] + sizes * (1 + self.buffers_out)

    def costs(self, types: Sequence[DeviceType]) -> Floats:
        """Returns the slowest of each part's computing, receiving and sending, by [type, start, end].

        It is inf for a part that cannot be. A transfer goes at the pace of the slower end. As only the
        maximum counts, each end may be charged at its own pace instead, and so a part's cost does not
        depend on its neighbours.
        """
        if len(types) * self.layers**2 > MAX_COSTS:
            raise InputError(
                f"{self.layers} layers on {len(types)} device types are over the limit of {MAX_COSTS:,} "
                "for types times layers squared; merge layers, or leave out some types"
            )
        needs = self.needs()
        costs = np.empty((len(types), *needs.shape))
        for cost, kind in zip(costs, types, strict=True):
            links = np.array([0, *map(kind.transfer_s, self.link_bytes[1:-1]), 0])
            np.maximum(range_sums(kind.time_s), np.maximum.outer(links, links), out=cost)
            cost[needs >= MEBI * kind.memory_mb] = np.inf
        return costs


def range_sums(values: Sequence[float]) -> Floats:
    """Sums each run of layers, by [start, end]; inf where it is empty.

    Each is added up from its own start. Differences of one running sum would round differently, and
    let a part fit that is exactly as large as its memory.
    """
    row = np.array([0, *values], float)
    is_range = np.triu(np.ones((len(row), len(row)), bool), 1)
    return np.where(is_range, np.cumsum(np.where(is_range, row, 0), axis=1), np.inf)
