"""Measures each kernel of a binary where it runs: among the others, with the caches as they leave them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgebuild import quiet
from edgebuild.compiler.codegen import layers
from edgebuild.compiler.codegen.program import Program
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.reference.samples import Samples
from edgebuild.platforms import binary
from edgebuild.platforms.driver import Driver, Elsewhere, Run
from edgebuild.table import align
from edgebuild.targets.platforms import Machine

LEAST_SECONDS = 0.3
MOST_EXTRA_ROUNDS = 2000


@dataclass(frozen=True)
class HostTimings:
    """Medians: other work on the machine makes some rounds far slower than the rest.

    They are seconds, or else instructions if it `is_emulated`.
    """

    program: Program
    calls: list[float]
    whole: float
    rounds: int
    verification: dict[str, Any]
    is_emulated: bool = False


def measure(
    graph: Graph,
    name: str,
    machine: Machine,
    work: Path,
    samples: Samples,
    rows: Sequence[int],
    tolerance: float,
    threads: int = 1,
    elsewhere: Elsewhere | None = None,
) -> HostTimings:
    """Runs the rows as a whole and in steps, and verifies both. Quick ones are repeated, in turns."""
    (folder := work / "binary").mkdir()
    program = binary.build_object(graph, name, machine, folder, work, in_steps=True, threads=threads)
    types = [(tensor.dtype, tensor.shape) for tensor in graph.outputs]
    driver = Driver(name, machine, folder, work, samples.inputs, types, len(program.calls), elsewhere)
    rows = rows[:1] if driver.is_emulated else rows
    runs = [Run(row, samples.starts_anew(row), in_steps) for in_steps in (False, True) for row in rows]
    with quiet.alone(not driver.is_emulated):
        outcome = driver.count(runs) if driver.is_emulated else driver.run(runs)
    verification = samples.verify([run.row for run in runs], outcome.outputs, tolerance)
    costs = outcome.costs
    if not driver.is_emulated:
        seconds = max(sum(own.sum() for own in costs), 1) / 1e9
        more = min(int((LEAST_SECONDS / seconds - 1) * len(rows)), MOST_EXTRA_ROUNDS)
        turns = [
            Run(rows[number % len(rows)], number == 0, in_steps, keeps_outputs=False)
            for number in range(more)
            for in_steps in (False, True)
        ]
        with quiet.alone(bool(turns)):
            costs = [own / 1e9 for own in (*costs, *(driver.run(turns).costs if turns else ()))]
        runs += turns
    wholes, steps = (
        [own for run, own in zip(runs, costs, strict=True) if run.is_in_steps == kind]
        for kind in (False, True)
    )
    calls = np.median(steps, axis=0).tolist()
    return HostTimings(
        program, calls, float(np.median(wholes)), len(wholes), verification, driver.is_emulated
    )


def record(timings: HostTimings, platform: str, model_path: str) -> dict[str, Any]:
    """Returns the content of operators.json, with the keys that it has for a board where they apply."""
    total = sum(timings.calls)
    described = layers.describe(timings.program)["layers"]

    def cost(amount: float) -> dict[str, Any]:
        if timings.is_emulated:
            return {"time_us": None, "instructions": round(amount)}
        return {"time_us": round(amount * 1e6, 3), "instructions": None}

    operators = {
        layer["name"]: {
            **cost(amount),
            "time_percent": round(100 * amount / total, 3) if total else 0.0,
            "memory": layer["ram"],
            "storage": layer["flash"],
            "op": layer["op"],
            "layers": [layer["name"], *layer["fused"]],
            "macs": sum(node.macs for node in call.group.nodes),
        }
        for layer, call, amount in zip(described, timings.program.calls, timings.calls, strict=True)
    }
    return {
        "format": 1,
        "platform": platform,
        "model_path": model_path,
        "mode": "per-ops",
        "ops_record": operators,
        "timing": "emulated" if timings.is_emulated else "measured",
        "trials": timings.rounds,
        **cost(timings.whole),
        "verification": timings.verification,
    }


def table(facts: dict[str, Any]) -> list[str]:
    """Lays out such a record."""
    is_emulated = facts["timing"] == "emulated"

    def cost(entry: dict[str, Any]) -> str:
        return f"{entry['instructions']:,}" if is_emulated else f"{entry['time_us']:,.1f}"

    rows = [
        [
            "Instructions" if is_emulated else "Time (us)",
            "Share",
            "MACs",
            "Constants",
            "RAM",
            "Operator",
            "Layer",
        ]
    ]
    for name, entry in facts["ops_record"].items():
        sizes = (f"{entry[key]:,}" for key in ("macs", "storage", "memory"))
        rows.append([cost(entry), f"{entry['time_percent']:.1f}%", *sizes, entry["op"], name])
    rows.append([cost(facts), *[""] * 5, "in one run"])
    method = "Instructions are counted by an emulator" if is_emulated else "Times are measured"
    return [*align(rows, ">>>>><<"), f"{method}; sizes are in bytes."]
