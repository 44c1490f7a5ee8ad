"""Runs a binary on all samples, verifies it, and makes the record of its figures."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgebuild import __version__, quiet
from edgebuild.boards.evaluation import processor_name
from edgebuild.boards.statistics import trial_statistics
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.platforms.driver import CannotRunError, Driver, Run, most_emulated
from edgebuild.targets.platforms import Machine

_WARMING_RUNS = 3  # bring the weights into memory, and start any threads


@dataclass
class Evaluation:
    timing: str = "not run"  # or "measured", or "emulated"
    usec: list[float] = field(default_factory=list)
    instructions: int | None = None
    outputs: list[Array] = field(default_factory=list)  # one row per sample of `data`, or per trial
    verification: dict[str, Any] | None = None
    gap: str = ""  # why some figures are missing


def evaluate(
    name: str,
    machine: Machine,
    folder: Path,
    work: Path,
    samples: Samples,
    trials: Sequence[int],
    tolerance: float,
) -> Evaluation:
    """Runs every sample of a data set, and then the rows in `trials` for their time or their instructions."""

    def runs(rows: Sequence[int]) -> list[Run]:
        return [Run(row, samples.starts_anew(row)) for row in rows]

    types = [(array.dtype.name, array.shape[1:]) for array in samples.outputs]
    result = Evaluation()
    try:
        driver = Driver(name, machine, folder, work, samples.inputs, types)
        trials = trials[: most_emulated(samples.operations)] if driver.is_emulated else trials
        first = range(len(samples)) if samples.from_data else trials
        result.outputs = driver.run(runs(first)).outputs
        result.verification = samples.verify(first, result.outputs, tolerance)
        result.timing = "emulated" if driver.is_emulated else "measured"
        if driver.is_emulated:
            result.instructions = max(int(cost[0]) for cost in driver.count(runs(trials)).costs)
        else:
            rows = [*trials[:_WARMING_RUNS], *trials]
            with quiet.alone():
                outcome = driver.run(runs(rows))
            samples.verify(rows, outcome.outputs, tolerance)
            result.usec = [int(cost[0]) / 1000 for cost in outcome.costs[-len(trials) :]]
    except CannotRunError as reason:
        result.gap = str(reason)
    return result


def record(
    result: Evaluation, compiled: Mapping[str, Any], size: int, model_path: str, seed: int
) -> dict[str, Any]:
    """Returns the content of evaluation.json, as yet unscored. `compiled` is that of compile.json."""
    return {
        "platform": compiled["platform"],
        "datetime": time.strftime("%Y%m%d-%H%M%S"),
        "memory": compiled["arena"],
        "storage": size,
        "trials_record": {"trial": list(range(len(result.usec))), "usec": result.usec},
        "model_path": model_path,
        "random_seed": seed,
        "mode": "per-model",
        "trials_stats_in_usec": trial_statistics(result.usec) if result.usec else None,
        "format": 1,
        "timing": result.timing,
        "clock_hz": None,
        "instructions": result.instructions,
        "threads": compiled["threads"],
        "arena": compiled["arena"],
        "stack": None,
        "stack_in_memory": True,  # it is the system's, and is not added
        "verification": result.verification
        or {"status": "not verified", "reason": result.gap, "passed": None},
        "toolchain": {"edgebuild": __version__, "apache-tvm": compiled["tvm"]},
        "machine": processor_name() if result.usec else None,
    }
