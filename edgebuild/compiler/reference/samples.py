"""Inputs with the reference's outputs for them, and the verdict on anyone else's outputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference import noise, runs
from edgebuild.compiler.reference.close_calls import find_close_calls
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.compiler.reference.tolerance import Allowance, absolute_errors
from edgebuild.errors import MismatchError
from edgebuild.files import StrPath
from edgebuild.units import plural

NO_ANSWER = -1

_FACTS = (
    "reference",
    "version",
    "exact",
    "operations",
    "from_data",
    "is_sequence",
    "has_state",
    "scored_output",
    "passed_over",
    "gaps",
    "source",
    "file_names",
    "class_names",
    "output_names",
    "has_targets",
    "no_labels",
    "scales",
)
_OPTIONAL_ARRAYS = ("labels", "close_calls", "truth", "files", "resets")


@dataclass
class Samples:
    """Each array has one row per sample, in the tensor's own shape."""

    inputs: list[Array]
    outputs: list[Array]
    reference: str
    version: str | None
    exact: list[bool]
    operations: int  # a rough measure of one inference's work, for time limits
    from_data: bool = False
    labels: Array | None = None
    is_sequence: bool = False  # each run finds the state that the one before left
    slack: Sequence[float | Array] | None = None  # for each output, what float rounding may come to
    parts: Sequence[Array] | None = None  # for each output, the part that each element belongs to
    has_state: bool = False
    scored_output: int = 0  # the one that the labels are for
    passed_over: list[str] = field(default_factory=list)  # why other runtimes do not judge
    gaps: list[str] = field(default_factory=list)  # what the samples leave unchecked
    close_calls: Array | None = None  # for each sample and output, whether rounding decides a ranking
    resets: Array | None = None  # in a sequence: for each sample, whether a recording starts with it
    source: str = ""  # the data set's name
    truth: Array | None = None  # the labels as they were given, for metrics
    has_targets: bool = False  # the truth is what each window should give, and not a label of its file
    no_labels: str = ""  # why the truth is no class for each row of scores
    files: Array | None = None  # for each row of the data set, its place among `file_names`
    file_names: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    output_names: list[list[str]] = field(default_factory=list)
    scales: dict[str, list[float]] = field(default_factory=dict)  # with the zero point, by the array's key

    @classmethod
    def compute(
        cls,
        graph: Graph,
        runtime: Runtime,
        inputs: list[Array],
        is_sequence: bool = True,
        resets: Array | None = None,
    ) -> "Samples":
        """Runs the samples. A model's state is reset before each, or in a sequence where `resets` says."""
        resets = resets if is_sequence and graph.states else None
        continues = is_sequence if resets is None else ~resets
        answers = runtime.run(inputs, continues)
        for tensor, array in zip(graph.outputs, answers.values, strict=True):
            if array.shape[1:] != tensor.shape or array.dtype != tensor.dtype:
                raise MismatchError(
                    f"output {tensor.name!r} is {tensor.dtype} {list(tensor.shape)} by the model's "
                    f"operators, but {answers.name} gives {array.dtype} {list(array.shape[1:])}; please "
                    "report this with the model"
                )
        return cls(
            inputs,
            answers.values,
            answers.name,
            answers.version,
            runtime.exact,
            runs.operations(graph),
            is_sequence=is_sequence and bool(graph.states),
            slack=noise.slack(graph, inputs, runtime.exact, runtime.parts),
            parts=runtime.parts,
            has_state=bool(graph.states),
            passed_over=runtime.passed_over,
            close_calls=find_close_calls(graph, runtime, inputs, continues),
            resets=resets,
            output_names=[list(tensor.names) for tensor in graph.outputs],
            scales={
                f"{side}_{position}": [tensor.q.scale, tensor.q.zero_point]
                for side, tensors in (("input", graph.inputs), ("output", graph.outputs))
                for position, tensor in enumerate(tensors)
                if tensor.quantization and tensor.dtype != "float32"
            },
        )

    def __len__(self) -> int:
        return len(self.inputs[0])

    def starts_anew(self, row: int) -> bool:
        """Says whether the model's state must be reset before a sample."""
        if not self.is_sequence:
            return self.has_state
        return row == 0 if self.resets is None else bool(self.resets[row])

    def real(self, side: str, position: int, stored: Array) -> Array:
        """Returns what the values of an "input" or an "output" stand for."""
        scale, zero_point = self.scales.get(f"{side}_{position}", (1, 0))
        return (stored.astype(np.float64) - zero_point) * scale

    def save(self, path: StrPath) -> None:
        arrays: dict[str, Any] = {
            **numbered("input", self.inputs),
            **numbered("output", self.outputs),
            **numbered("slack", [np.asarray(values) for values in self.slack or ()]),
            **numbered("parts", self.parts or ()),
        }
        arrays |= {key: getattr(self, key) for key in _OPTIONAL_ARRAYS if getattr(self, key) is not None}
        np.savez(path, facts=np.array(json.dumps({key: getattr(self, key) for key in _FACTS})), **arrays)

    @classmethod
    def load(cls, path: StrPath) -> "Samples":
        with np.load(path, allow_pickle=False) as stored:
            inputs, outputs, slack, parts = (
                [stored[key] for key in stored.files if key.startswith(prefix)]
                for prefix in ("input_", "output_", "slack_", "parts_")
            )
            facts = {"slack": slack, "parts": parts, **json.loads(str(stored["facts"]))}
            return cls(inputs, outputs, **{key: stored.get(key) for key in _OPTIONAL_ARRAYS}, **facts)

    def allowance(self, position: int, tolerance: float) -> Allowance:
        parts = self.parts[position] if self.parts else None
        slack = self.slack[position] if self.slack else 0.0
        return Allowance(self.outputs[position], self.exact[position], tolerance, parts, slack)

    def verify(
        self, rows: Sequence[int], results: Sequence[Array], tolerance: float, noun: str = "sample"
    ) -> dict[str, Any]:
        """Compares `results`, which are for the samples in `rows`. Raises unless they agree."""
        pairs = enumerate(zip(self.outputs, results, strict=True))
        excused: set[int] = set()
        errors = [
            self._verify_output(at, rows, actual, tolerance, noun, excused) for at, (_, actual) in pairs
        ]
        gap = (
            f"{plural(len(excused), noun)} differed where float rounding decides a ranking, and did not count"
        )
        return {
            "reference": self.reference,
            "reference_version": self.version,
            "samples": len(set(rows) - excused),
            "max_abs_error": max(errors),
            "passed": True,
            "passed_over": self.passed_over,
            "gaps": [*self.gaps, gap] if excused else self.gaps,
        }

    def _verify_output(
        self,
        position: int,
        rows: Sequence[int],
        actual: Array,
        tolerance: float,
        noun: str,
        excused: set[int],
    ) -> float:
        """Returns the largest error, unless one is more than is allowed. Adds close calls to `excused`."""
        expected, allowance = self.outputs[position], self.allowance(position, tolerance)
        largest, wrong_runs = 0.0, []
        for run, row in enumerate(rows):
            errors = absolute_errors(expected[row], actual[run].reshape(expected.shape[1:]))
            is_wrong = (errors > allowance.of(row)).any()
            if is_wrong and self.close_calls is not None and self.close_calls[row, position]:
                excused.add(row)
                continue
            largest = max(largest, float(errors.max(initial=0)))
            if is_wrong:
                wrong_runs.append(run)
        if 2 * len(excused) > len(set(rows)):  # too few are left to speak for the code
            return replace(self, close_calls=None)._verify_output(
                position, rows, actual, tolerance, noun, set()
            )
        if not wrong_runs:
            return largest
        row = rows[wrong_runs[0]]
        wanted, found = expected[row].reshape(-1), actual[wrong_runs[0]].reshape(-1)
        allowed = np.broadcast_to(allowance.of(row), expected.shape[1:]).reshape(-1)
        element = int((absolute_errors(wanted, found) > allowed).argmax())
        is_tolerant = expected.dtype.kind == "f" and not self.exact[position]
        mismatch = MismatchError(
            f"output {position} differs from {self.reference} in {len(wrong_runs)} of {len(rows)} runs, by "
            f"up to {largest:.3g}; first in {noun} {row}, element {element}: {found[element]} instead of "
            f"{wanted[element]}, where {allowed[element]:.3g} is allowed; "
            + ("if that is rounding, raise `tolerance` in case.yml, else " if is_tolerant else "")
            + "please report it with the model and the compiler's version"
        )
        mismatch.inputs = [array[row, ...] for array in self.inputs]
        raise mismatch


def answers_of(scores: Array, count: int) -> Array:
    """Returns the class of each of `count` rows. Of equal scores the first wins; with a NaN, none does.

    A row of one number is the class itself.
    """
    rows = scores.reshape(count, -1)
    if rows.shape[1] == 1:
        return rows[:, 0].astype(np.int64)
    return np.where(np.isnan(rows).any(1), NO_ANSWER, rows.argmax(1))


def numbered(prefix: str, arrays: Sequence[Array]) -> dict[str, Array]:
    return {f"{prefix}_{position}": array for position, array in enumerate(arrays)}


def save_outputs(path: StrPath, outputs: Sequence[Array]) -> None:
    """Writes outputs.npz, in which the samples take the place of a batch dimension of 1."""
    unbatched = [array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array for array in outputs]
    arrays: dict[str, Any] = numbered("output", unbatched)
    np.savez(path, **arrays)
