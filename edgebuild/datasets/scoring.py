"""Finds the output that a data set's labels are for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.datasets.dataset import Dataset, significant
from edgebuild.datasets.reading import class_labels
from edgebuild.errors import InputError
from edgebuild.units import format_names


@dataclass(frozen=True)
class Scoring:
    position: int  # of the output
    labels: Array | None  # a class for each row of it; None if there is to be no accuracy
    no_labels: str = ""  # why not, if metrics are named and so that is no error yet


def find_scoring(dataset: Dataset, graph: Graph, count: int) -> Scoring:
    """Returns the scored output and its labels, for a data set from which `count` inputs have been read."""
    if "has_metrics" not in dataset.options:
        return _for_accuracy(dataset, graph, count)
    position, labels = output_position(dataset, graph.outputs), dataset.labels()
    if labels is not None and labels.dtype.kind not in "biuf":
        _labels_for(dataset, graph.outputs[position], count)  # raises
    if labels is not None and not np.isfinite(labels).all():
        raise InputError(f"{dataset.name}: its labels hold NaN or infinity; correct or remove those samples")
    if labels is None or (
        "output" not in dataset.options and _is_reconstruction(graph.outputs[0], graph.inputs, labels)
    ):
        return Scoring(position, None)
    try:
        return _for_accuracy(dataset, graph, count)
    except InputError as error:
        return Scoring(position, None, str(error).removeprefix(f"{dataset.name}: "))


def _for_accuracy(dataset: Dataset, graph: Graph, count: int) -> Scoring:
    if "output" in dataset.options:
        position = output_position(dataset, graph.outputs)
        return Scoring(position, _labels_for(dataset, graph.outputs[position], count))
    labels, first = dataset.labels(), graph.outputs[0]
    if labels is None:
        return Scoring(0, None)
    if _is_reconstruction(first, graph.inputs, labels):
        dataset.warnings.append(
            f"{dataset.name}: no accuracy, since output {first.name!r} has the shape of an input, as an "
            "autoencoder's has; if it holds a score for each class, set `output: 0` beside `path`, or else "
            "name `metrics`"
        )
        return Scoring(0, None)
    if len(graph.outputs) == 1:
        return Scoring(0, _labels_for(dataset, first, count))
    guess = (
        f"the labels are taken to be for the first of the outputs {_names(graph.outputs)}; "
        "give the right one's name or position as `output` beside `path`"
    )
    dataset.warnings.append(f"{dataset.name}: {guess}")
    try:
        return Scoring(0, _labels_for(dataset, first, count))
    except InputError as error:
        raise InputError(f"{error}; {guess}") from None


def output_position(dataset: Dataset, outputs: Sequence[Tensor]) -> int:
    """Returns the position of the output that `output` names, or else 0. A name wins over a position."""
    wanted = str(dataset.options.get("output", outputs[0].name))
    for position, tensor in enumerate(outputs):
        if wanted in tensor.names:
            return position
    if wanted in map(str, range(len(outputs))):
        return int(wanted)
    raise InputError(
        f"{dataset.name}: `output` is {wanted!r}, but the model has {_names(outputs)}; give one of these, or "
        "its position, counted from 0"
    )


def _labels_for(dataset: Dataset, output: Tensor, count: int) -> Array | None:
    holds_classes = np.dtype(output.dtype).kind != "f" and not output.quantization
    return class_labels(dataset, (count, *output.shape), holds_classes)


def _is_reconstruction(output: Tensor, inputs: Sequence[Tensor], labels: Array) -> bool:
    """Says whether an output is shaped like an input, and has far more values than there are classes."""
    if all(significant(tensor.shape) != significant(output.shape) for tensor in inputs):
        return False
    if labels.dtype.kind not in "biuf" or len(significant(labels.shape)) > 1:
        return False
    batch_size = output.shape[0] if len(output.shape) > 1 else 1
    classes = np.nan_to_num(labels.astype(np.float64)).max(initial=0) + 1
    return bool(2 * classes <= output.size // batch_size)


def _names(outputs: Sequence[Tensor]) -> str:
    return format_names(tensor.name for tensor in outputs)
