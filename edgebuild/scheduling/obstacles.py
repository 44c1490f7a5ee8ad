"""Says why a problem has no schedule."""

import math
from dataclasses import replace

import numpy as np

from edgebuild.scheduling.cover import cover
from edgebuild.scheduling.prices import Prices
from edgebuild.scheduling.problem import MEBI, Problem
from edgebuild.scheduling.solver import solve
from edgebuild.units import plural

_SECONDS = 5.0
_WIDTH = 256


def obstacle(problem: Problem) -> str:
    types = [kind for kind in problem.types if kind.hosts]
    if unlinked := [kind.name for kind in types if not kind.bandwidth_mbps]:
        linked = [replace(kind, bandwidth_mbps=1) for kind in types]
        if solve(replace(problem, types=linked), _SECONDS).parts:
            return f"it has to be split, and bw_Mbps of {', '.join(unlinked)} is 0; give the real bandwidth"

    # For each layer, the least that any stage with that layer in it needs.
    needs = np.minimum.accumulate(problem.needs(), axis=0)
    least = np.minimum.accumulate(needs[:, ::-1], axis=1)[:, ::-1].diagonal(1) / MEBI
    largest = max(types, key=lambda kind: kind.memory_mb)
    if least.max() >= largest.memory_mb:
        return (
            f"a stage with layer {least.argmax() + 1} needs at least {least.max():g} MB with its buffers, "
            f"and must stay below the {largest.memory_mb:g} MB of the largest device type, {largest.name}; "
            "add a larger one, or use a smaller batch or fewer buffers"
        )

    # Prices that rule nothing out, and favour the states that got furthest.
    counts = np.array([len(kind.hosts) for kind in types])
    cuts = problem.layers + 1
    prices = Prices(np.zeros(len(types)), np.linspace(1, 0, cuts), 1)
    placed = cover(np.isfinite(problem.costs(types)), counts, prices, _WIDTH, math.inf).furthest
    total = sum(kind.memory_mb * len(kind.hosts) for kind in types)
    return (
        f"memory runs out at layer {placed + 1} of {problem.layers}: the layers take "
        f"{sum(problem.memory_mb):g} MB without buffers, and mem_MB of {plural(counts.sum(), 'host')} "
        f"adds up to {total:g}; add hosts or memory, or use a smaller batch or fewer buffers"
    )
