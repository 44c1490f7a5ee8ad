"""CSV files, as spreadsheets and pandas save them: one sample in each row."""

import csv
import itertools
import math
import re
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
    """Less empty rows and comments. Unless commas divide the cells, a comma in a number is its point."""
    with open_text(path) as file:
        start = list(itertools.islice(file, _PREAMBLE_LINES))
        last = next(
            (line for line in reversed(start) if re.search("[0-9]", line) and not _COMMENT.match(line)), ""
        )
        delimiter = next((each for each in "\t;|," if each in last), " " if " " in last.strip() else ",")
        lines = ("\n" if _COMMENT.match(line) else line for line in itertools.chain(start, file))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip().replace("\u2212", "-") for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield reader.line_num, cells if delimiter == "," else list(map(_with_point, cells))
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: not valid CSV ({error}); save it again") from None


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if re.fullmatch(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", cell) else cell


def class_number(where: str, text: str, classes: Sequence[str] | None) -> float:
    if classes and text in classes:
        return classes.index(text)
    if not _NUMBER.fullmatch(text):
        advice = (
            suggest(text, classes)
            if classes
            else "use numbers from 0, or list the names as `classes` beside `path`"
        )
        raise InputError(f"{where}: the label {text[:60]!r} is no class; {advice}")
    return float(text)


class _Table:
    def __init__(self, path: str, tensor: Tensor, options: Mapping[str, Any]) -> None:
        self._path, self._tensor, self._options = path, tensor, options
        self._sizes = {math.prod(tensor.shape[1:]): tensor.shape[1:], tensor.size: tensor.shape}
        self.labels: list[float] = []
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        rows, header = read_cells(self._path), None
        for line, cells in rows:
            if self._is_sample(line, cells, header):
                break
            if line > _PREAMBLE_LINES:
                raise InputError(f"{self._path}:{line}: no numbers so far; give one sample in each row")
            header = header if header and len(header) >= len(cells) else cells  # a later one gives units
        else:
            return
        columns, label = self._columns(
            line, header if header and len(header) >= min(self._sizes) else None, len(cells)
        )
        width = len(cells)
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
        """Of a row before which there was none."""
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        if header or len(numbers) < 3 or numbers != list(map(str, range(len(numbers)))):
            return len(numbers) >= min(min(self._sizes), len(cells) / 2) and len(cells) >= min(
                2, *self._sizes
            )
        # As pandas names columns that have no names.
        self.warnings[:] = [f"{self._path}:{line}: counts from 0, and is taken for the columns' names"]
        return False

    def _columns(self, line: int, header: list[str] | None, width: int) -> tuple[list[int], int | None]:
        """Those with the values, and that with the label."""
        names, given = [name.lower() for name in header or ()], self._options.get("label_column", "").lower()
        columns = list(range(bool(names) and names[0] in ("", "unnamed: 0"), width))
        if names and len(names) != width:
            raise InputError(
                f"{self._path}:{line}: has {plural(width, 'value')} under {len(names)} names; complete the "
                "row"
            )
        label = {"first": columns[0], "last": columns[-1]}.get(given)
        if given and given in names:
            label = names.index(given)
        elif given not in ("", "first", "last", "none"):
            raise InputError(
                f"{self._path}: has no column {given!r}; {suggest(given, [*names, 'first', 'last'])}"
            )
        elif not given:
            known = _LABEL_NAMES if len(columns) in self._sizes else (*_LABEL_NAMES, "y")  # as in x, y, z
            label = next((names.index(name) for name in known if name in names), None)
        columns = [at for at in columns if at != label]
        if chosen := [name.lower() for name in self._options.get("columns", ())]:
            for name in set(chosen) - set(names):
                raise InputError(f"{self._path}: has no column {name!r}; {suggest(name, names)}")
            columns = list(map(names.index, chosen))
            label = None if label in columns else label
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
        is_stored = (
            self._options.get("dtype", "").startswith(("int", "uint")) or not self._tensor.quantization
        )
        is_whole = (
            is_stored and not self._tensor.dtype.startswith("float") and all(map(_WHOLE.fullmatch, cells))
        )
        return np.array(cells).astype(np.int64 if is_whole else np.float64).reshape(self._sizes[len(cells)])


def open_csv(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Dataset:
    if tensor.quantization and not options.keys() & {"dtype", "scale", "mean", "std"}:
        options = {**options, "dtype": _kind_of_numbers(path, tensor, options)}
    table = _Table(path, tensor, options)
    return Dataset(
        path, [table], None, lambda: np.array(table.labels) if table.labels else None, warnings=table.warnings
    )


def _kind_of_numbers(path: str, tensor: Tensor, options: Mapping[str, Any]) -> str:
    """For a quantised input. Whole numbers throughout could be real values or stored ones."""
    if any((row % 1).any() for _, row in _Table(path, tensor, options)):
        return "float32"
    raise InputError(
        f"{path}: holds only whole numbers, and input {tensor.name!r} is quantised; beside `path`, give "
        f"`dtype: {tensor.dtype}` if they are its stored values, or `dtype: float32` if they are real ones"
    )
