"""A known-answer test in C, with which a user proves their own build on their own board."""

from typing import NamedTuple

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.export.rendering import render

_RUNS_WITH_STATE = 3


class _Output(NamedTuple):
    expected: Array
    allowed: Array | None  # the error of each value, unless it must be exact


def files(name: str, probes: Samples, tolerance: float) -> dict[str, str]:
    rows = _rows(probes)
    facts = {
        "name": name,
        "reference": probes.reference,
        "has_state": probes.has_state,
        "runs": len(rows),
        "inputs": [array[rows] for array in probes.inputs],
        "outputs": [_output(probes, position, rows, tolerance) for position in range(len(probes.outputs))],
    }
    return {f"{name}_self_test.{ending}": render(f"self_test.{ending}", **facts) for ending in "hc"}


def _rows(probes: Samples) -> list[int]:
    """Chooses the start of a sequence, or else the probe whose outputs say most: the least saturated."""
    if probes.is_sequence:
        return list(range(min(len(probes), _RUNS_WITH_STATE)))

    def merit(row: int) -> tuple[bool, int]:
        is_close_call = probes.close_calls is not None and bool(probes.close_calls[row].any())
        return not is_close_call, sum(len(np.unique(array[row])) for array in probes.outputs)

    return [max(range(len(probes)), key=merit)]


def _output(probes: Samples, position: int, rows: list[int], tolerance: float) -> _Output:
    expected, allowance = probes.outputs[position][rows], probes.allowance(position, tolerance)
    allowed = np.stack([np.broadcast_to(allowance.of(row), expected.shape[1:]) for row in rows])
    return _Output(expected, allowed.astype(np.float32) if allowed.any() else None)
