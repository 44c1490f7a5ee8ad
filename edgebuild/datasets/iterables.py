"""Samples that a program hands to the library."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.datasets.dataset import Dataset, Row
from edgebuild.errors import InputError, first_line

T = TypeVar("T")


@dataclass(frozen=True)
class LengthHinted(Generic[T]):
    length: int
    iterable: Iterable[T]

    def __iter__(self) -> Iterator[T]:
        return iter(self.iterable)

    def __length_hint__(self) -> int:
        return self.length


def length_hinted(length: int, iterable: Iterable[T]) -> LengthHinted[T]:
    """The length is for the progress bar alone; every item is used."""
    if length < 0:
        raise ValueError(f"a length cannot be {length}")
    return LengthHinted(length, iterable)


@dataclass(frozen=True)
class _Indexed:
    source: Any
    count: int

    def __iter__(self) -> Iterator[Any]:
        return (self.source[number] for number in range(self.count))


def from_indexable(source: Any, limit: int | None = None) -> LengthHinted[Any]:
    """`source[0]`, `source[1]` and so on, up to its length or `limit`. Each is fetched when needed."""
    ends = [*([len(source)] if hasattr(source, "__len__") else []), *([] if limit is None else [limit])]
    if not ends:
        raise ValueError("the source has no length, so it needs a limit")
    return length_hinted(min(ends), _Indexed(source, min(ends)))


def open_iterable(items: Iterable[Any], tensors: Sequence[Tensor]) -> Dataset:
    """An item is an array, a mapping by the inputs' names, or for several inputs a sequence."""

    def split() -> Iterator[list[Row]]:
        for number, item in enumerate(items):
            where = f"sample {number}"
            try:
                if isinstance(item, Mapping):
                    item = [item[tensor.name] for tensor in tensors]
                elif len(tensors) == 1:
                    item = [item]
                yield [(where, np.asarray(values)) for values, _ in zip(item, tensors, strict=True)]
            except (KeyError, TypeError, ValueError) as error:
                names = ", ".join(repr(tensor.name) for tensor in tensors)
                raise InputError(
                    f"{where} must have an array for each of {names} ({first_line(error, 100)})"
                ) from None

    # Not itertools.tee, which keeps dozens of items alive.
    rows, waiting = split(), [list[Row]() for _ in tensors]

    def column(own: list[Row]) -> Iterator[Row]:
        while True:
            if not own:
                for queue, row in zip(waiting, next(rows, ()), strict=False):
                    queue.append(row)
            if not own:
                return
            yield own.pop(0)

    return Dataset("the samples", list(map(column, waiting)), operator.length_hint(items) or None)
