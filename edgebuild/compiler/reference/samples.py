"""Inputs with the reference's outputs for them, and the verdict on anyone else's outputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgebuild import progress
from edgebuild.compiler.ir.graph import Graph, elements_touched
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.layerwise import rounding_slack
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.errors import MismatchError
from edgebuild.files import StrPath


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
    slack: list[float] | None = None  # for each output, what float rounding inside the model may come to

    @classmethod
    def compute(cls, graph: Graph, runtime: Runtime, inputs: list[Array]) -> "Samples":
        runtime.reset()
        rows = progress.track(range(len(inputs[0])), len(inputs[0]), f"running {runtime.name}")
        results = [runtime.run([array[row, ...] for array in inputs]) for row in rows]
        outputs = [np.stack(column) for column in zip(*results, strict=True)]
        for tensor, array in zip(graph.outputs, outputs, strict=True):
            if array.shape[1:] != tensor.shape or array.dtype != tensor.dtype:
                raise MismatchError(
                    f"output {tensor.name!r} is {tensor.dtype} {list(tensor.shape)} by the model's "
                    "operators, but "
                    f"{runtime.name} gives {array.dtype} {list(array.shape[1:])}; please report this "
                    "with the model"
                )
        operations = graph.macs + elements_touched(graph.nodes)
        samples = cls(inputs, outputs, runtime.name, runtime.version, list(runtime.exact), operations)
        samples.is_sequence, samples.slack = bool(graph.states), rounding_slack(graph, inputs, runtime.exact)
        return samples

    def __len__(self) -> int:
        return len(self.inputs[0])

    def save(self, path: StrPath) -> None:
        facts = {
            key: getattr(self, key)
            for key in ("reference", "version", "exact", "operations", "from_data", "is_sequence", "slack")
        }
        arrays: dict[str, Any] = {**numbered("input", self.inputs), **numbered("output", self.outputs)}
        if self.labels is not None:
            arrays["labels"] = self.labels
        np.savez(path, facts=np.array(json.dumps(facts)), **arrays)

    @classmethod
    def load(cls, path: StrPath) -> "Samples":
        with np.load(path, allow_pickle=False) as stored:
            inputs, outputs = (
                [stored[key] for key in stored.files if key.startswith(prefix)]
                for prefix in ("input_", "output_")
            )
            return cls(inputs, outputs, labels=stored.get("labels"), **json.loads(str(stored["facts"])))

    def verify(self, rows: Sequence[int], results: Sequence[Array], tolerance: float) -> dict[str, Any]:
        """Compares `results`, which are for the samples in `rows`. Raises unless they agree."""
        largest = 0.0
        for position, (expected, actual) in enumerate(zip(self.outputs, results, strict=True)):
            allowed = allowed_error(expected, self.exact[position], tolerance)
            allowed = max(allowed, self.slack[position]) if self.slack else allowed
            wanted = expected[list(rows)]
            errors = absolute_errors(wanted, actual).reshape(len(rows), -1)
            largest = max(largest, float(errors.max()))
            if (is_wrong := errors > allowed).any():
                run, element = np.argwhere(is_wrong)[0]
                is_tolerant = wanted.dtype == np.float32 and not self.exact[position]
                mismatch = MismatchError(
                    f"output {position} differs from {self.reference} in {is_wrong.any(1).sum()} of "
                    f"{len(rows)} runs, "
                    f"by up to {errors.max():.3g} where {allowed:.3g} is allowed; first in sample "
                    f"{rows[run]}, element "
                    f"{element}: {actual[run].flat[element]} instead of {wanted[run].flat[element]}; "
                    + ("if that is rounding, raise `tolerance` in case.yml, else " if is_tolerant else "")
                    + "please report it with the model and the compiler's version"
                )
                mismatch.sample = rows[run]
                raise mismatch
        return {
            "reference": self.reference,
            "reference_version": self.version,
            "samples": len(set(rows)),
            "max_abs_error": largest,
            "passed": True,
        }

    def accuracy(self, scores: Array) -> float | None:
        """Returns top-1 of the first output. Of equal scores, the first class wins."""
        if self.labels is None:
            return None
        return float(np.mean(scores.reshape(len(self.labels), -1).argmax(1) == self.labels))

    def confusion(self, scores: Array) -> list[list[int]] | None:
        """Lists the true class, the answer and how often, for each pair that occurs."""
        if self.labels is None:
            return None
        answers = scores.reshape(len(self.labels), -1).argmax(1)
        pairs, counts = np.unique(np.stack([self.labels, answers], 1), axis=0, return_counts=True)
        return np.column_stack([pairs, counts]).tolist()


def numbered(prefix: str, arrays: Sequence[Array]) -> dict[str, Array]:
    return {f"{prefix}_{position}": array for position, array in enumerate(arrays)}


def allowed_error(expected: Array, is_exact: bool, tolerance: float) -> float:
    if is_exact:
        return 0.0
    if expected.dtype != np.float32:
        return 1.0  # float rounding before a quantisation can tip it by one step
    return tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))


def absolute_errors(expected: Array, actual: Array) -> Array:
    """Returns the distances. NaN agrees only with NaN, and an infinity only with itself."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(np.atleast_1d(expected).astype(np.float64) - actual)
        # A float64 cannot tell the largest integers apart.
        errors = errors if expected.dtype.kind == "f" else np.maximum(errors, expected != actual)
    errors[np.isnan(errors)] = np.inf
    errors[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
    return errors
