"""CSV files, as spreadsheets and pandas save them: one sample in each row."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.datasets.cells import CsvFile, looks_like_number
from edgebuild.datasets.classes import class_number
from edgebuild.datasets.columns import choose_columns
from edgebuild.datasets.dataset import Dataset, Row
from edgebuild.datasets.headers import HEADER_ADVICE, find_heading
from edgebuild.datasets.numerals import Notation, decimal_marks
from edgebuild.datasets.recordings import Cutter
from edgebuild.errors import InputError
from edgebuild.units import plural

SUFFIXES = (".csv", ".tsv", ".txt")
_FIRST_ROWS = 50


def open_csv(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Dataset:
    """Opens a table. Its labels are those of the rows that have been read."""
    return _dataset(path, _Table(path, tensor, options))


def open_rows(path: str, options: Mapping[str, Any]) -> Dataset:
    """Opens a table whose rows may have any number of real values."""
    return _dataset(path, _Table(path, None, options))


def read_log(path: str, options: Mapping[str, Any], warnings: list[str]) -> tuple[Array, Array | None]:
    """Reads a table with a row for each moment. Returns its values, and the moments' labels if it has any."""
    rows = open_rows(path, options)
    values = np.array([row for _, row in rows.columns[0]])
    warnings += rows.warnings
    return values, rows.labels()


def open_log(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Dataset:
    """Opens windows over such a table. Each has the label of its last moment."""
    warnings: list[str] = []
    values, labels = read_log(path, options, warnings)
    cutter, ends = Cutter(tensor, options, warnings), []

    def rows() -> Iterator[Row]:
        for row in cutter.rows(path, values):
            ends.append(min(round(cutter.position * len(values)), len(values)) - 1)
            yield row

    return Dataset(path, [rows()], None, lambda: None if labels is None else labels[ends], warnings=warnings)


def _dataset(path: str, table: "_Table") -> Dataset:
    return Dataset(
        path, [table], None, lambda: np.array(table.labels) if table.labels else None, warnings=table.warnings
    )


class _Table:
    def __init__(self, path: str, tensor: Tensor | None, options: Mapping[str, Any]) -> None:
        """Without a `tensor`, a row is as many real values as the table has columns for."""
        self._file = CsvFile(path)
        self._tensor = tensor or Tensor("", ())
        self._options = options
        # A row holds the whole input or one of its batch.
        self._shapes = (
            {math.prod(tensor.shape[1:]): tensor.shape[1:], tensor.size: tensor.shape} if tensor else {}
        )
        self._heading = find_heading(self._file, min(self._shapes or [_usual_width(self._file)]), options)
        self._width = len(self._heading.names or self._heading.first_sample.cells)
        self._columns = choose_columns(path, self._heading.names, self._width, self._shapes, options)
        self._shapes = self._shapes or {len(self._columns.values): (len(self._columns.values),)}
        self.labels: list[float] = []
        self.warnings = self._heading.warnings
        self._check_size()
        self._notation = self._find_notation()
        self._check_first_sample()
        if self._heading.doubt:
            self._announce(self._heading.doubt)
        self._keeps_integers = self._takes_integers()

    def __iter__(self) -> Iterator[Row]:
        self.labels = []
        for where, cells in self._rows():
            values = self._values(where, cells)
            if self._columns.label is not None:
                self.labels.append(self._label(where, cells[self._columns.label]))
            if not self._keeps_integers:
                values = values.astype(np.float64)
            elif values.dtype.kind == "f" and self._tensor.quantization:
                values = self._stored(where, values)
            yield f"{where}: the sample", values.reshape(self._shapes[values.size])

    def _rows(self) -> Iterator[tuple[str, list[str]]]:
        """Yields the place and the cells of each sample. Columns that are not used may be empty."""
        needed = max(*self._columns.values, self._columns.label or 0) + 1
        for number, cells in self._file:
            if number < self._heading.first_sample.number:
                continue
            where = f"{self._file.path}:{number}"
            if not needed <= len(cells) <= self._width:
                measure = "the header" if self._heading.names else "the first sample"
                advice = "complete or remove the row"
                if len(cells) > self._width:
                    advice = f"complete that, or quote cells that hold a {self._file.delimiter!r}"
                raise InputError(
                    f"{where}: has {plural(len(cells), 'value')}, and {measure} {self._width}; {advice}"
                )
            yield where, cells

    def _values(self, where: str, cells: list[str]) -> Array:
        return self._notation.read(where, [cells[column] for column in self._columns.values])

    def _stored(self, where: str, values: Array) -> Array:
        """Returns stored values that are written as 12.0 as integers, so that they are not quantised."""
        is_exact = np.abs(values) <= 2**53  # false for NaN too
        if _has_fractions(values) or not is_exact.all():
            raise InputError(
                f"{where}: holds a number that is no {self._options['dtype']}; correct it, or give "
                "`dtype: float32` beside `path` if these are real values"
            )
        return values.astype(np.int64)

    def _label(self, where: str, cell: str) -> float:
        classes = self._options.get("classes")
        if cell not in (classes or ()) and looks_like_number(cell):
            cell = self._notation.plain(where, cell)
        return class_number(where, cell, classes)

    def _check_size(self) -> None:
        """Refuses columns that do not add up to a sample."""
        count = len(self._columns.values)
        if count in self._shapes:
            return
        advice = "give one sample in each row, or name the `columns` to take beside `path`"
        if self._columns.label is None and "columns" not in self._options and count - 1 in self._shapes:
            advice = "say which is the label with `label_column: first` or `last` beside `path`"
            if self._heading.names:
                advice = "beside `path`, name the label with `label_column`, or the `columns` to take"
        elif count < min(self._shapes) and not self._heading.names:
            advice = "give one sample in each row, and put # before any other line"
        raise InputError(
            f"{self._file.path}:{self._heading.first_sample.number}: has {plural(count, 'value')}, but input "
            f"{self._tensor.name!r} takes {min(self._shapes)}; {advice}"
        )

    def _check_first_sample(self) -> None:
        """Refuses a first row that is no sample, and says how to declare it the header."""
        if self._heading.names or "header" in self._options:
            return
        where, cells = next(self._rows())
        try:
            self._values(where, cells)
            if self._columns.label is not None:
                self._label(where, cells[self._columns.label])
        except InputError as error:
            raise InputError(f"{error}; if the row is a header, give `header: true` beside `path`") from None

    def _announce(self, doubt: str) -> None:
        """Refuses a first row that counts like a header above fractions. Among whole numbers it may stay."""
        if self._holds_fractions():
            raise InputError(f"{doubt}; {HEADER_ADVICE}")
        self.warnings.append(f"{doubt}, and is taken for a sample; {HEADER_ADVICE}")

    def _holds_fractions(self) -> bool:
        return any(_has_fractions(self._values(where, cells)) for where, cells in self._rows())

    def _find_notation(self) -> Notation:
        """Finds the decimal marks from all the numbers, since one such as 1,013 does not show its own."""
        if "decimal" in self._options or self._file.delimiter == ",":
            return Notation(self._options.get("decimal"))
        used = list(self._columns.values)
        if self._columns.label is not None:
            used.append(self._columns.label)
        marks = decimal_marks([cells[column] for column in used] for _, cells in self._rows())
        if marks:
            return Notation(marks=marks)
        # Spreadsheets divide cells by semicolons where the comma is the decimal mark.
        cells_in_use = (cells[column] for _, cells in self._rows() for column in used)
        if self._file.delimiter == ";" and any("," in cell for cell in cells_in_use):
            self.warnings.append(
                f"{self._file.path}: its commas are taken to set off decimals, not thousands; beside `path`, "
                "give `decimal: comma` if they do, or else `decimal: point`"
            )
            return Notation(marks=frozenset(","))
        return Notation()

    def _takes_integers(self) -> bool:
        """Says whether whole numbers are the input's stored values, and refuses them if they may not be."""
        tensor = self._tensor
        if not tensor.quantization:
            return not tensor.dtype.startswith("float")
        if self._options.keys() & {"scale", "mean", "std"}:
            return False
        if "dtype" in self._options:
            return not self._options["dtype"].startswith("float")
        if self._holds_fractions():
            return False
        raise InputError(
            f"{self._file.path}: holds only whole numbers, and input {tensor.name!r} is quantised; beside "
            f"`path`, give `dtype: {tensor.dtype}` if they are its stored values, or `dtype: float32` if "
            "they are real ones"
        )


def _usual_width(file: CsvFile) -> int:
    """Returns how many numbers most of the first rows have."""
    counts = [sum(map(looks_like_number, line.cells)) for line in itertools.islice(file, _FIRST_ROWS)]
    return max(statistics.mode(reversed(counts)) if counts else 0, 1)


def _has_fractions(values: Array) -> bool:
    return not np.array_equal(values, np.round(values), equal_nan=True)
