"""Sets a device's outputs beside the truth, in the form that each kind of metric takes."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import NO_ANSWER, Samples, answers_of
from edgebuild.datasets.dataset import significant
from edgebuild.errors import InputError
from edgebuild.units import format_shape

_NORMAL_NAMES = ("normal", "good", "ok", "healthy")
_VOID = 255  # the label of a pixel that is not judged


class UnfitError(InputError):
    """Completes a sentence that starts with a metric's name."""


@dataclass(frozen=True)
class Classified:
    labels: Array
    scores: Array  # a row for each label: a score for each class, or one that speaks for class 1
    threshold: float | None = None  # above which a single score means class 1

    @property
    def classes(self) -> int:
        return max(self.scores.shape[1], 2)

    @property
    def answers(self) -> Array:
        if self.scores.shape[1] > 1:
            return answers_of(self.scores, len(self.labels))
        if self.threshold is None:
            raise UnfitError("needs the error above which a file is anomalous; give `threshold` under `data`")
        return np.where(np.isnan(self.scores[:, 0]), NO_ANSWER, self.scores[:, 0] > self.threshold)


class Views:
    """`options` has the keys of `data` that say how to score."""

    def __init__(self, samples: Samples, outputs: Sequence[Array], options: Mapping[str, Any]) -> None:
        self._samples, self._options = samples, options
        self._stored = outputs[samples.scored_output]
        self.outputs = [samples.real("output", at, array) for at, array in enumerate(outputs)]
        self._output = self.outputs[samples.scored_output]
        self.warnings: list[str] = []

    @property
    def has_no_scores(self) -> bool:
        """Says whether the output holds the classes themselves."""
        labels = self._samples.labels
        return labels is not None and labels.size == self._output.size

    def name(self, row: int, rows: int) -> str:
        """Names one of so many rows of a view."""
        files, names = self._samples.files, self._samples.file_names
        if files is not None and rows == len(files):
            first = np.searchsorted(files, files[row])
            has_windows = len(files) > len(names)
            return names[files[row]] + (f", window {row - first}" if has_windows else "")
        return names[row] if rows == len(names) else f"sample {row}"

    @functools.cached_property
    def classified(self) -> Classified:
        samples = self._samples
        if self._is_scored_by_error():
            return self._anomalies()
        if samples.labels is not None:
            scores = self._output.reshape(len(samples.labels), -1)
            if scores.shape[1] == 1:  # the classes themselves
                classes = np.arange(max(samples.labels.max(), scores.max(), 1) + 1)
                scores = (scores == classes).astype(np.float64)
            return Classified(self._of_files(samples.labels), self._pooled(scores))
        labels = self._truth().reshape(-1)
        if labels.size != self._output.size or not np.isin(labels, (0, 1)).all():
            raise UnfitError(
                f"needs class labels and a score for each class, or labels of 0 and 1 and one score, but "
                f"{samples.no_labels or 'the labels do not fit the output'}"
            )
        scores = self._pooled(self._output.reshape(-1, 1))
        is_probability = not ((scores < 0) | (scores > 1)).any()
        threshold = self._options.get("threshold", 0.5 if is_probability else 0.0)
        return Classified(self._of_files(labels).astype(np.int64), scores, threshold)

    @functools.cached_property
    def values(self) -> tuple[Array, Array]:
        """Returns the targets and the outputs, each with a row for each sample or file."""
        truth, output = self._samples.truth, self._output
        if truth is not None and truth.size == output.size:
            targets, outputs = (array.reshape(len(truth), -1) for array in (truth.astype(np.float64), output))
            if self._samples.has_targets:
                return targets, outputs
            return self._of_files(targets), self._pooled(outputs)
        if (given := self._input_like_output()) is not None:
            return given.reshape(self._rows, -1), output.reshape(self._rows, -1)
        raise UnfitError(
            f"needs a target for each of the output's {output.size:,} values, but the labels are "
            f"{format_shape(self._truth().shape)}; give them as `y` or as `targets`, or choose another "
            "`output`"
        )

    @functools.cached_property
    def pixels(self) -> tuple[Array, Array]:
        """Returns the label and the answer of each pixel that is judged."""
        labels = self._truth().astype(np.int64)
        size, shape = significant(labels.shape[1:]), significant(self._output.shape[1:])
        if self._output.size == labels.size:
            answers = self._output.reshape(-1)
            if self._stored.dtype.kind == "f" or not np.array_equal(answers, np.round(answers)):
                is_probability = not ((answers < 0) | (answers > 1)).any()
                answers = answers > self._options.get("threshold", 0.5 if is_probability else 0.0)
        else:
            if len(labels) > len(self._output):  # in batches
                shape = shape[1:]
            axes = [axis for axis in (len(shape) - 1, 0) if shape[:axis] + shape[axis + 1 :] == size]
            if not axes or self._output.size != labels.size * shape[axes[0]]:
                raise UnfitError(
                    f"needs a label for each pixel, but the labels are {format_shape(labels.shape)} and an "
                    f"output is {format_shape(shape)}"
                )
            axis = axes[-1] if self._options.get("layout") == "nchw" else axes[0]
            scores = np.moveaxis(self._output.reshape(len(labels), *shape), axis + 1, -1)
            answers = answers_of(scores, labels.size)
        is_judged = (labels.reshape(-1) >= 0) & (labels.reshape(-1) != _VOID)
        return labels.reshape(-1)[is_judged], answers.astype(np.int64)[is_judged]

    @functools.cached_property
    def boxes(self) -> tuple[Array, Array]:
        """Returns each image's true boxes and its detections, as `metrics.boxes` takes them."""
        truths = self._truth().astype(np.float64)
        if truths.ndim != 3 or truths.shape[2] != 5:
            raise UnfitError(
                f"needs `y` as [images, boxes, 5], with two corners and a class in each row, but it is "
                f"{format_shape(truths.shape)}; fill up short lists with the class -1"
            )
        if self._output.shape[-1] == 6 and "detections" not in self._options:
            return truths, self._output.reshape(len(truths), -1, 6)
        positions = [self._position(name) for name in self._options.get("detections", ("0", "1", "2"))]
        corners, classes, scores = (self.outputs[position] for position in positions)
        if not corners.size == 4 * classes.size == 4 * scores.size:
            raise UnfitError(f"found no four coordinates for each class and score; {_DETECTIONS}")
        columns = [
            corners.reshape(len(truths), -1, 4),
            *(x.reshape(len(truths), -1, 1) for x in (scores, classes)),
        ]
        return truths, np.concatenate(columns, axis=2)

    @property
    def labelled(self) -> tuple[Array | None, Array]:
        """Returns the labels, if there are any, and the outputs: with a row for each sample or file."""
        truth = self._samples.truth
        rows = self._rows if truth is None or self._output.size % len(truth) else len(truth)
        shape = self._output.shape[1:]
        is_batch = shape[:1] == (rows // len(self._output),)
        outputs = self._output.reshape(
            rows, *(shape[1:] if is_batch else shape if rows == len(self._output) else (-1,))
        )
        if truth is None or self._samples.has_targets:
            return truth, outputs
        return self._of_files(truth), self._pooled(outputs)

    @property
    def _rows(self) -> int:
        return len(self._output if self._samples.files is None else self._samples.files)

    def _truth(self) -> Array:
        if self._samples.truth is None:
            raise UnfitError("needs `data` with labels")
        return self._samples.truth

    def _position(self, name: str) -> int:
        for position, names in enumerate(self._samples.output_names):
            if name in names:
                return position
        if name not in map(str, range(len(self.outputs))):
            raise UnfitError(f"found no output {name!r}; {_DETECTIONS}")
        return int(name)

    def _input_like_output(self) -> Array | None:
        shape = significant(self._output.shape)
        for position, array in enumerate(self._samples.inputs):
            if significant(array.shape) == shape:
                return self._samples.real("input", position, array)
        return None

    def _is_scored_by_error(self) -> bool:
        if "score" in self._options:
            return self._options["score"] == "reconstruction"
        truth = self._samples.truth
        has_one_label = truth is not None and truth.size == len(truth) < self._output.size
        if self._samples.labels is not None or not has_one_label or self._input_like_output() is None:
            return False
        self.warnings.append(
            "the output has an input's shape, so its error is taken for the score of an anomaly; under "
            "`data`, set `score: reconstruction` if that is right, or else `score: output`"
        )
        return True

    def _anomalies(self) -> Classified:
        given, labels = self._input_like_output(), self._truth().reshape(-1)
        if given is None or self._output.size % labels.size:
            raise UnfitError(
                "by `score: reconstruction` needs an output with an input's shape, and one label each"
            )
        errors = ((self._output.reshape(-1) - given.reshape(-1)) ** 2).reshape(labels.size, -1).mean(1)
        names = [name.lower() for name in self._samples.class_names]
        normal = next((names.index(name) for name in _NORMAL_NAMES if name in names), 0)
        is_anomaly = (self._of_files(labels) != normal).astype(np.int64)
        return Classified(is_anomaly, self._pooled(errors[:, None]), self._options.get("threshold"))

    def _starts(self, rows: int) -> Array | None:
        """Returns the first row of each file, if these rows are windows that are to be pooled."""
        files = self._samples.files
        if files is None or rows != len(files) or self._options.get("pool") == "none":
            return None
        return np.flatnonzero(np.diff(files, prepend=-1))

    def _of_files(self, labels: Array) -> Array:
        starts = self._starts(len(labels))
        return labels if starts is None else labels[starts]

    def _pooled(self, values: Array) -> Array:
        starts, way = self._starts(len(values)), self._options.get("pool", "mean")
        if starts is None or len(starts) == len(values):
            return values
        ends = np.append(starts[1:], len(values))
        if way == "mean":
            return (np.add.reduceat(values, starts).T / (ends - starts)).T
        return values[ends - 1] if way == "last" else np.maximum.reduceat(values, starts)


_DETECTIONS = "under `data`, name the outputs as `detections: [BOXES, CLASSES, SCORES]`"
