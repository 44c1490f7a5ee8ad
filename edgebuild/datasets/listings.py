"""MLPerf Tiny's y_labels.csv, whose rows each hold a file, the number of classes and the label.

For anomaly detection, a window's width and the stride follow, both in bytes.
"""

import os
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from edgebuild.datasets.cells import CsvFile, Line, looks_like_number
from edgebuild.datasets.classes import class_number
from edgebuild.datasets.headers import LABEL_NAMES
from edgebuild.errors import InputError, suggest

_PLAIN_WIDTH, _WIDTH_WITH_WINDOWS = 3, 5


class Listed(NamedTuple):
    file: str
    label: float
    window: tuple[int, int] | None = None  # its width and its stride


def read_listing(path: str, files: Sequence[str], classes: Sequence[str] | None) -> list[Listed]:
    """Returns each listed file, which must be one of `files`, with its label."""
    known = {_plain_name(os.path.relpath(file, os.path.dirname(path))): file for file in files}
    lines = list(CsvFile(path))
    header: list[str] = []
    while lines and _is_heading(lines[0], known, classes):
        cells = [cell.lower() for cell in lines.pop(0).cells]
        header = max(header, cells, key=len)
    if not lines:
        raise InputError(f"{path}: lists no file of its folder; start each row with a file's name")
    width = max(len(line.cells) for line in lines)
    label_column = next(
        (column for column, name in enumerate(header) if name in LABEL_NAMES), min(width, _PLAIN_WIDTH) - 1
    )
    if width == 2 and not set(header) & set(LABEL_NAMES):
        _refuse_class_counts(path, lines)
    listed = []
    for number, cells in lines:
        where = f"{path}:{number}"
        name = _plain_name(cells[0])
        if name not in known:
            raise InputError(f"{where}: there is no file {name[:60]!r}; {suggest(name, known)}")
        sizes = [
            int(cell) for cell in cells[_PLAIN_WIDTH:] if cell.isascii() and cell.isdecimal() and int(cell)
        ]
        if len(cells) > _PLAIN_WIDTH and (len(cells), len(sizes)) != (_WIDTH_WITH_WINDOWS, 2):
            raise InputError(
                f"{where}: a row must hold a file, the number of classes and the label, and may then have a "
                "window's width and stride in bytes"
            )
        if not 0 < label_column < len(cells):
            raise InputError(f"{where}: has no label in column {max(label_column + 1, 2)}; complete the row")
        label = class_number(where, cells[label_column], classes)
        listed.append(Listed(known[name], label, (sizes[0], sizes[1]) if sizes else None))
    return listed


def _refuse_class_counts(path: str, lines: Sequence[Line]) -> None:
    """Refuses rows that all end in one number, since the labels after it may be missing."""
    last_cell, *others = {line.cells[-1] for line in lines}
    if len(lines) > 1 and not others and last_cell.isdecimal() and int(last_cell) > 1:
        raise InputError(
            f"{path}:{lines[0].number}: every row ends in {last_cell}, which may be the number of classes or "
            "the label; add the labels as a third column, or the header `file,label`"
        )


def _plain_name(name: str) -> str:
    """Spells a file's path the same whether it was written on Linux, macOS or Windows."""
    return unicodedata.normalize("NFC", os.path.normpath(name.replace("\\", "/")))


def _is_heading(line: Line, known: dict[str, str], classes: Sequence[str] | None) -> bool:
    """Says whether a row is a title or a header, which has neither a file nor a label."""
    if line.cells in (["0", "1"], ["0", "1", "2"]):  # as pandas names columns
        return True
    has_label = any(looks_like_number(cell) or cell in (classes or ()) for cell in line.cells[1:])
    return _plain_name(line.cells[0]) not in known and not has_label
