"""The scheduler's time to a proven optimum, beside the times recorded for PipeEdge's own."""

import sys
import time
from statistics import median

import numpy as np

from benchmarks.projects import verdict
from edgebuild.scheduling.problem import DeviceType, Problem
from edgebuild.scheduling.solver import solve
from edgebuild.table import align

INSTANCES = 20
# Layers, types, hosts of each; our limit, and the seconds recorded for `sched-pipeline`.
SIZES = ((48, 6, 4, 1.0, "8.9 s"), (48, 14, 1, 1.0, "31 s"), (384, 4, 16, 10.0, "-"))


def instance(seed: int, layers: int, types: int, hosts: int) -> Problem:
    """Makes a problem: uneven layers, types up to 10 times apart, no host with room for over a third."""
    random = np.random.default_rng([seed, layers, types])
    work = random.lognormal(-3, 0.8, layers)
    memory = random.uniform(5, 45, layers)
    sizes = 4 * 8 * np.exp(random.uniform(np.log(2e3), np.log(2e5), layers + 1))
    slowness = random.permutation([1, 10, *10 ** random.random(types - 2)])
    kinds = [
        DeviceType(
            f"type-{index}",
            memory.sum() * random.uniform(1 / 8, 1 / 3),
            20 * 50 ** random.random(),
            (work * slowness[index] * random.uniform(0.8, 1.25, layers)).tolist(),
            [f"host-{index}-{number}" for number in range(hosts)],
        )
        for index in range(types)
    ]
    return Problem(memory.tolist(), sizes.astype(int).tolist(), kinds)


def main() -> int:
    rows, verdicts = [["Layers", "Types", "Hosts", "Proven", "Median", "Worst", "PipeEdge, recorded"]], []
    for layers, types, hosts, limit, theirs in SIZES:
        seconds, proven = [], 0
        for seed in range(INSTANCES):
            problem, started = instance(seed, layers, types, hosts), time.perf_counter()
            solution = solve(problem, 60)
            seconds.append(time.perf_counter() - started)
            proven += solution.is_proven and bool(solution.parts)
        times = (f"{taken:.2f} s" for taken in (median(seconds), max(seconds)))
        rows.append([*map(str, (layers, types, types * hosts)), f"{proven} of {INSTANCES}", *times, theirs])
        worst = max(seconds) if proven == INSTANCES else np.inf
        verdicts.append(f"seconds for {layers} layers on {types} x {hosts} hosts: {verdict(worst, limit)}")
    print(*align(rows, ">>>>>>>"), "", *verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


if __name__ == "__main__":
    sys.exit(main())
