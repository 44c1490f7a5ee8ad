"""Opens samples of any kind, and reads a whole set with its labels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgebuild import progress
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.compiler.reference.probes import MAX_BYTES
from edgebuild.datasets import arrays, folders, iterables, tables
from edgebuild.datasets.dataset import Dataset, Row, significant
from edgebuild.datasets.recordings import Cutter
from edgebuild.errors import InputError
from edgebuild.units import format_bytes, plural


def open_dataset(source: Any, tensors: Sequence[Tensor], limit: int | None = None) -> Dataset:
    """Opens a path, a mapping with `path` as in case.yml, or an iterable of samples."""
    if not isinstance(source, str | os.PathLike | Mapping):
        return iterables.open_iterable(source, tensors)
    options = source if isinstance(source, Mapping) else {"path": source}
    path = os.fspath(options["path"])
    suffix = "folder" if os.path.isdir(path) else os.path.splitext(path)[1].lower()
    if suffix == ".npz":
        dataset = arrays.open_npz(path, tensors, options)
        if "transform" in options:
            dataset = _transformed(dataset, tensors, options)
    elif suffix not in ("folder", ".npy", *tables.SUFFIXES, *folders.SOUNDS):
        raise InputError(
            f"{path}: samples must be a folder, or end in .npz, .npy, .csv, .wav or .flac; a pickle is never "
            "loaded"
        )
    elif len(tensors) > 1:
        raise InputError(
            f"{path}: the model has {len(tensors)} inputs; use an .npz file with an array for each"
        )
    else:
        dataset = _open_for_one_input(path, suffix, tensors[0], options, limit)
    dataset.options = options
    return dataset


def _open_for_one_input(
    path: str, suffix: str, tensor: Tensor, options: Mapping[str, Any], limit: int | None
) -> Dataset:
    if suffix == "folder":
        return folders.open_folder(path, tensor, options, limit)
    if suffix in folders.SOUNDS or (suffix == ".npy" and "stride" in options):
        return folders.open_recording(path, tensor, options)
    if suffix == ".npy":
        stored = arrays.StoredArray(path)
        dataset = Dataset(path, [stored], len(stored))
        return _transformed(dataset, [tensor], options) if "transform" in options else dataset
    if "stride" in options:
        return tables.open_log(path, tensor, options)
    if "transform" in options:
        return _transformed(tables.open_rows(path, options), [tensor], options)
    return tables.open_csv(path, tensor, options)


def _transformed(dataset: Dataset, tensors: Sequence[Tensor], options: Mapping[str, Any]) -> Dataset:
    """Has each row of a data set go through its transform, which must make one sample of it."""
    if len(tensors) > 1:
        raise InputError(
            f"{dataset.name}: `transform` is for a model with one input; prepare the arrays beforehand"
        )
    cutter = Cutter(tensors[0], options, dataset.warnings)

    def rows() -> Iterator[Row]:
        for where, values in dataset.columns[0]:
            first, *others = cutter.rows(where, values)
            if others:
                raise InputError(
                    f"{where} gives {len(others) + 1} inputs; for windows, save each recording as a file in "
                    "a folder"
                )
            yield first

    return replace(dataset, columns=[rows()])


def read_data(dataset: Dataset, tensors: Sequence[Tensor]) -> list[Array]:
    """Reads all samples of each input."""
    most = MAX_BYTES // sum(tensor.nbytes for tensor in tensors)
    batch_size = tensors[0].shape[0] if tensors[0].shape else 1
    expected_runs = (dataset.count or 0) // batch_size
    columns, count = [bytearray() for _ in tensors], 0  # which grow in place, unlike arrays
    for count, inputs in enumerate(progress.track(dataset.inputs(tensors), dataset.count, "reading"), 1):
        if max(count, expected_runs) > most:
            raise InputError(
                f"{dataset.name}: its samples are over the limit of {format_bytes(MAX_BYTES)}; use at most "
                f"{most:,}"
            )
        for column, array in zip(columns, inputs, strict=True):
            column.extend(array.tobytes())
    pairs = zip(columns, tensors, strict=True)
    return [np.frombuffer(column, tensor.dtype).reshape(count, *tensor.shape) for column, tensor in pairs]


def read_targets(dataset: Dataset, output: Tensor, count: int) -> Array:
    """Reads the real values that an output should have, for a data set that has given `count` samples."""
    like = Tensor(output.name, output.shape)
    targets = open_dataset({**dataset.options, "path": dataset.options["targets"]}, [like])
    (values,) = read_data(targets, [like])
    stems = [[os.path.splitext(name)[0] for name in one.file_names] for one in (dataset, targets)]
    if all(stems) and stems[0] != stems[1]:
        odd = min(set(stems[0]) ^ set(stems[1]), default=stems[0][0])
        raise InputError(
            f"{targets.name}: its files are not those of {dataset.name}, as {odd!r} shows; give each its "
            "target"
        )
    if len(values) != count:
        raise InputError(
            f"{targets.name}: gives {len(values):,} targets for {count:,} samples; give one for each"
        )
    return values


def class_labels(dataset: Dataset, scores: Shape, holds_classes: bool = False) -> Array | None:
    """Returns a class for each row of `scores`, which has the samples first; None if there are none.

    With `holds_classes`, the output's values may be the classes themselves, as after an argmax.
    """
    path = dataset.name
    labels = dataset.labels()
    shape = significant(scores[1:])
    if labels is None:
        return None
    if labels.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: y holds {labels.dtype}; save class numbers, counted from 0, or list the names as "
            "`classes` beside `path`"
        )
    size = int(np.prod(scores))
    classes = shape[-1] if shape else 1
    rows = size // classes
    if (
        shape
        and labels.size == size
        and np.isin(labels, (0, 1)).all()
        and (labels.reshape(rows, -1).sum(1) == 1).all()
    ):
        labels = labels.reshape(rows, -1).argmax(1)
    are_whole = np.array_equal(labels, np.round(labels))
    if holds_classes and are_whole and labels.size == size:
        return labels.reshape(-1).astype(np.int64)
    is_regression = labels.size == size or not shape or not are_whole
    if is_regression:
        if "has_metrics" not in dataset.options:
            dataset.warnings.append(
                f"{path}: no accuracy, which needs class labels and a score for each class; to judge it "
                "otherwise, name `metrics`"
            )
        return None
    if dataset.class_count not in (None, classes):
        raise InputError(
            f"{path}: has {plural(dataset.class_count or 0, 'folder')}, but the model scores {classes} "
            "classes; list their names in its order as `classes` beside `path`"
        )
    if labels.size != rows:
        raise InputError(f"{path}: y holds {labels.size} labels for {rows} results; give one for each")
    labels = labels.reshape(-1)
    if (is_outside := (labels < 0) | (labels >= classes)).any():
        raise InputError(
            f"{path}: label {is_outside.argmax()} is {labels[is_outside.argmax()]:g}, but the model scores "
            f"{classes} classes; count them from 0, or list them in its order as `classes` beside `path`"
        )
    return labels.astype(np.int64)
