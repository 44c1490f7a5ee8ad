"""CSV files, as spreadsheets and pandas save them: one sample in each row."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.datasets.dataset import Dataset, Row
from edgebuild.errors import InputError, suggest
from edgebuild.files import open_text
from edgebuild.units import plural

_LABEL_NAMES = ("label", "labels", "class", "target")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf(inity)?)", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#)|sep=|\x1a")  # not a spreadsheet's #DIV/0!
_PREAMBLE_LINES = 20

Cells = tuple[int, list[str]]  # with their line's number


def read_cells(path: str) -> Iterator[Cells]:
    """Yields the rows that are not empty or comments.

    Unless commas divide the cells, a comma in a number is its point.
    """
    with open_text(path) as file:
        start = list(itertools.islice(file, _PREAMBLE_LINES))
        delimiter = _delimiter(start)
        lines = ("\n" if _COMMENT.match(line) else line for line in itertools.chain(start, file))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip().replace("\u2212", "-") for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if delimiter != ",":
                    cells = [_with_point(cell) for cell in cells]
                if cells:
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: not valid CSV ({error}); save it again") from None


def _delimiter(lines: Sequence[str]) -> str:
    """Finds what divides the cells, by the last of these lines that has numbers."""
    with_numbers = [line for line in lines if re.search("[0-9]", line) and not _COMMENT.match(line)]
    last = with_numbers[-1] if with_numbers else ""
    for delimiter in "\t;|,":
        if delimiter in last:
            return delimiter
    return " " if " " in last.strip() else ","


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if re.fullmatch(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", cell) else cell


def class_number(where: str, text: str, classes: Sequence[str] | None) -> float:
    """Reads a label, which is one of `classes` or a number."""
    if classes and text in classes:
        return classes.index(text)
    if _NUMBER.fullmatch(text):
        return float(text)
    # macOS stores an accent in a folder's name as a character of its own.
    for number, name in enumerate(classes or ()):
        if unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", text):
            return number
    advice = "use numbers from 0, or list the names as `classes` beside `path`"
    if classes:
        advice = suggest(text, classes)
    raise InputError(f"{where}: the label {text[:60]!r} is no class; {advice}")


class _Table:
    def __init__(self, path: str, tensor: Tensor, options: Mapping[str, Any]) -> None:
        self._path = path
        self._tensor = tensor
        self._options = options
        self._sizes = {math.prod(tensor.shape[1:]): tensor.shape[1:], tensor.size: tensor.shape}
        self.labels: list[float] = []
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        rows = read_cells(self._path)
        header = None
        for line, cells in rows:
            if self._is_sample(line, cells, header):
                break
            if line > _PREAMBLE_LINES:
                raise InputError(f"{self._path}:{line}: no numbers so far; give one sample in each row")
            if not header or len(cells) > len(header):  # a later one that is as wide gives units
                header = cells
        else:
            return
        if header and len(header) < min(self._sizes):  # only a title
            header = None
        width = len(cells)
        columns, label = self._columns(line, header, width)
        for line, cells in itertools.chain([(line, cells)], rows):  # noqa: B020
            where = f"{self._path}:{line}"
            if len(cells) != width:
                raise InputError(
                    f"{where}: has {plural(len(cells), 'value')}, and the first sample {width}; complete or "
                    "remove the row"
                )
            if label is not None:
                self.labels.append(class_number(where, cells[label], self._options.get("classes")))
            yield f"{where}: the sample", self._values(where, [cells[at] for at in columns])

    def _is_sample(self, line: int, cells: list[str], header: list[str] | None) -> bool:
        """Says whether a row is the first sample, rather than a title or a header."""
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        counts_from_zero = len(numbers) >= 3 and numbers == [str(number) for number in range(len(numbers))]
        if counts_from_zero and not header:  # as pandas names columns that have no names
            self.warnings[:] = [f"{self._path}:{line}: counts from 0, and is taken for the columns' names"]
            return False
        smallest = min(self._sizes)
        return len(numbers) >= min(smallest, len(cells) / 2) and len(cells) >= min(smallest, 2)

    def _label_column(self, names: list[str], columns: list[int]) -> int | None:
        """Finds the column that `label_column` names or, without that, one with a usual name."""
        given = self._options.get("label_column", "").lower()
        if not given:
            known = _LABEL_NAMES if len(columns) in self._sizes else (*_LABEL_NAMES, "y")  # as in x, y, z
            return next((names.index(name) for name in known if name in names), None)
        if given in names:
            return names.index(given)
        places = {"first": columns[0], "last": columns[-1], "none": None}
        if given not in places:
            advice = suggest(given, [*names, "first", "last"])
            raise InputError(f"{self._path}: has no column {given!r}; {advice}")
        return places[given]

    def _columns(self, line: int, header: list[str] | None, width: int) -> tuple[list[int], int | None]:
        """Finds the columns with the values, and that with the label."""
        names = [name.lower() for name in header or ()]
        if names and len(names) != width:
            raise InputError(
                f"{self._path}:{line}: has {plural(width, 'value')} under {len(names)} names; complete the "
                "row"
            )
        has_index = bool(names) and names[0] in ("", "unnamed: 0")  # pandas's
        columns = list(range(1 if has_index else 0, width))
        label = self._label_column(names, columns)
        columns = [at for at in columns if at != label]
        if chosen := [name.lower() for name in self._options.get("columns", ())]:
            for name in chosen:
                if name not in names:
                    raise InputError(f"{self._path}: has no column {name!r}; {suggest(name, names)}")
            columns = [names.index(name) for name in chosen]
            if label in columns:
                label = None
        if len(columns) not in self._sizes:
            is_one_more = label is None and len(columns) - 1 in self._sizes
            advice = (
                "say which is the label with `label_column: first` or `last` beside `path`"
                if is_one_more
                else "give one sample in each row, or name the `columns` to take beside `path`"
            )
            raise InputError(
                f"{self._path}:{line}: has {plural(len(columns), 'value')}, but input {self._tensor.name!r} "
                f"takes {min(self._sizes)}; {advice}"
            )
        return columns, label

    def _values(self, where: str, cells: list[str]) -> Any:
        for cell in cells:
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"{where}: {cell[:60]!r} is no number; write numbers plainly, such as -1234.5"
                )
        is_declared_whole = self._options.get("dtype", "").startswith(("int", "uint"))
        is_stored = is_declared_whole or not self._tensor.quantization
        takes_integers = not self._tensor.dtype.startswith("float")
        is_whole = is_stored and takes_integers and all(map(_WHOLE.fullmatch, cells))
        return np.array(cells).astype(np.int64 if is_whole else np.float64).reshape(self._sizes[len(cells)])


def open_csv(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Dataset:
    if tensor.quantization and not options.keys() & {"dtype", "scale", "mean", "std"}:
        options = {**options, "dtype": _kind_of_numbers(path, tensor, options)}
    table = _Table(path, tensor, options)
    return Dataset(
        path, [table], None, lambda: np.array(table.labels) if table.labels else None, warnings=table.warnings
    )


def _kind_of_numbers(path: str, tensor: Tensor, options: Mapping[str, Any]) -> str:
    """Finds the `dtype` for a quantised input, and refuses whole numbers, which could be real or stored."""
    if any((row % 1).any() for _, row in _Table(path, tensor, options)):
        return "float32"
    raise InputError(
        f"{path}: holds only whole numbers, and input {tensor.name!r} is quantised; beside `path`, give "
        f"`dtype: {tensor.dtype}` if they are its stored values, or `dtype: float32` if they are real ones"
    )
