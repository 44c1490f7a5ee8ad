"""Rows of any origin, made into a model's inputs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.errors import InputError
from edgebuild.units import format_shape

Row = tuple[str, Array]  # where it comes from, for messages; and its values


@dataclass
class Dataset:
    name: str
    columns: Sequence[Iterable[Row]]  # one for each input
    count: int | None  # of rows, if it is known before they are read
    labels: Callable[[], Array | None] = lambda: None  # of the rows that were read
    class_count: int | None = None  # if the labels were numbered by their names' order
    options: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    class_names: list[str] = field(
        default_factory=list
    )  # in the order of their numbers, where they are known
    file_names: list[str] = field(default_factory=list)  # within a folder
    files: list[int] = field(default_factory=list)  # for each row that was read, its place among those
    has_recordings: bool = False  # a file may give several rows, and is a sequence of its own
    rows_in_run: int = 1

    def starts_anew(self, number: int) -> bool:
        """Says whether a model's state is reset before a run that has been read."""
        if not number or not self.options.get("sequence", True):
            return True
        if not self.has_recordings or not self.files:
            return False
        return self.files[number * self.rows_in_run] != self.files[(number - 1) * self.rows_in_run]

    def inputs(
        self, tensors: Sequence[Tensor], limit: int | None = None, spare: bool = False
    ) -> Iterator[list[Array]]:
        """Yields the inputs of each run. With `spare`, rows that fill no last batch are left out."""
        columns = [
            _batches(itertools.islice(rows, None if self.file_names else limit), tensor, self.options, spare)
            for rows, tensor in zip(self.columns, tensors, strict=True)
        ]
        runs = 0
        for runs, arrays in enumerate(itertools.zip_longest(*columns), start=1):
            for array, tensor in zip(arrays, tensors, strict=True):
                if array is None:
                    raise InputError(
                        f"{self.name}: every input needs the same number of samples, but {tensor.name!r} has "
                        f"only {runs - 1}"
                    )
            if runs == 1:
                self.rows_in_run = len(self.files) or 1
            yield list(arrays)
        if not runs:
            raise InputError(
                f"{self.name}: holds no samples; its first dimension or its rows must count them"
            )


def significant(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _batches(rows: Iterable[Row], tensor: Tensor, options: Mapping[str, Any], spare: bool) -> Iterator[Array]:
    """Joins rows into inputs. A row is a whole input or one of its batch, give or take sizes of 1."""
    waiting: list[Array] = []
    where = ""
    is_first = True
    for where, row in rows:
        if row.dtype.kind not in "biuf":
            raise InputError(f"{where} holds {row.dtype}; save numbers")
        if significant(row.shape) == significant(tensor.shape) and not waiting:
            shape = tensor.shape
        elif significant(row.shape) == significant(tensor.shape[1:]):
            shape = (1, *tensor.shape[1:])
        else:  # likely a wrong layout
            wanted = format_shape(tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape)
            raise InputError(
                f"{where} has the shape {format_shape(row.shape)}, but input {tensor.name!r} takes samples "
                f"of {wanted}; put the samples first and use the model's layout"
            )
        waiting.append(_convert(where, _normalised(where, row.reshape(shape), options), tensor))
        if len(waiting) * row.size == tensor.size:
            yield np.concatenate(waiting) if len(waiting) > 1 else waiting[0]
            waiting = []
            is_first = False
    if waiting and (is_first or not spare):
        raise InputError(
            f"{where} is the last, but input {tensor.name!r} takes {tensor.shape[0]} at a time; add or "
            "remove some"
        )


def channel_axis(where: str, shape: Shape, layout: str | None, sizes: Sequence[int]) -> int:
    """Finds the axis of a batch's channels, whose number is one of `sizes`."""
    fitting = {axis for name, axis in (("nchw", 1), ("nhwc", len(shape) - 1)) if layout in (None, name)}
    fitting = {axis for axis in fitting if 0 < axis < len(shape) and shape[axis] in sizes}
    if len(fitting) != 1:
        raise InputError(
            f"{where}: the model's input {format_shape(shape)} has no one axis of "
            f"{' or '.join(map(str, sizes))} channels; check `layout`, which is nchw or nhwc"
        )
    return fitting.pop()


def _normalised(where: str, row: Array, options: Mapping[str, Any]) -> Array:
    if not options.keys() & {"scale", "mean", "std"}:
        return row

    def along(values: Sequence[float]) -> Array:
        if len(values) <= 1:
            return np.reshape(values, ())
        lacks_batch = row.ndim == 3 and options.get("layout") == "nchw" and len(row) == len(values)
        if lacks_batch and row.shape[1] != len(values):
            return np.reshape(values, (-1, 1, 1))
        axis = channel_axis(where, row.shape, options.get("layout"), [len(values)])
        return np.expand_dims(values, tuple(range(1, row.ndim - axis)))

    real = row.astype(np.float64) * options.get("scale", 1)
    return (real - along(options.get("mean", [0]))) / along(options.get("std", [1]))


def _convert(where: str, row: Array, tensor: Tensor) -> Array:
    with np.errstate(all="ignore"):
        converted = np.asarray(row, tensor.dtype, order="C")
    if not np.isfinite(converted if converted.dtype.kind == "f" else row).all():
        raise InputError(f"{where} holds NaN or infinity; correct or remove it")
    if converted.dtype.kind == "f":
        return converted
    if row.dtype.kind == "f" and tensor.quantization:
        return fixedpoint.quantize(row, tensor.q.scale, tensor.q.zero_point, tensor.dtype)
    if {row.dtype.name, tensor.dtype} == {"int8", "uint8"} or not np.array_equal(converted, row):
        advice = ", or as real values in float32, which are then quantised" if tensor.quantization else ""
        raise InputError(
            f"{where} holds {row.dtype} from {row.min()} to {row.max()}, but input {tensor.name!r} is "
            f"{tensor.dtype}; save it as {tensor.dtype}{advice}"
        )
    return converted
