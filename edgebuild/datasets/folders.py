"""A folder with one sample in each file, labelled by subfolders or by MLPerf Tiny's y_labels.csv."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.datasets import tables
from edgebuild.datasets.arrays import MAX_AT_ONCE, StoredArray
from edgebuild.datasets.dataset import Dataset
from edgebuild.errors import InputError, suggest
from edgebuild.files import read_bytes
from edgebuild.project.search import files_of
from edgebuild.units import plural

IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
LABELS_FILE = "y_labels.csv"
_SUFFIXES = (".npy", ".bin", *IMAGES)


def open_folder(path: str, tensor: Tensor, options: Mapping[str, Any], limit: int | None) -> Dataset:
    """Opens a folder. A `limit` takes files from all over it, since it is likely sorted by class."""
    everything = files_of(path)
    listing = next((file for file in everything if os.path.relpath(file, path).lower() == LABELS_FILE), None)
    files = [file for file in everything if file.lower().endswith(_SUFFIXES)]
    class_count = None
    strays = sorted(set(everything) - {*files, listing})
    if not files:
        raise InputError(f"{path}: holds no samples; they are files that end in {', '.join(_SUFFIXES)}")
    if listing:
        known = {os.path.relpath(file, path): file for file in files}
        files, labels = _listed(listing, known, options.get("classes"))
        strays += sorted(set(known.values()) - set(files))
    else:
        labels, class_count = _by_subfolder(path, files, options.get("classes"))
    if limit and limit < len(files):
        chosen = np.linspace(0, len(files) - 1, limit).round().astype(int)
        files = [files[at] for at in chosen]
        labels = [labels[at] for at in chosen] if labels else []
    rows = ((file, _read(file, tensor, options)) for file in files)
    dataset = Dataset(path, [rows], len(files), lambda: np.array(labels) if labels else None, class_count)
    if strays:
        dataset.warnings.append(f"{path}: passed over {plural(len(strays), 'file')}, such as {strays[0]}")
    return dataset


def _listed(
    listing: str, known: Mapping[str, str], classes: Sequence[str] | None
) -> tuple[list[str], list[float]]:
    """Reads the files and their labels from rows with a file's name, the number of classes, and the label."""
    files: list[str] = []
    labels = []
    for line, (name, *rest) in tables.read_cells(listing):
        name = os.path.normpath(name.replace("\\", "/"))
        if not files and not name.lower().endswith(_SUFFIXES):  # a header
            continue
        if name not in known:
            raise InputError(f"{listing}:{line}: there is no file {name!r}; {suggest(name, known)}")
        if len(rest) not in (1, 2):
            raise InputError(
                f"{listing}:{line}: a row must hold a file, the number of classes and the label; windows "
                "over a file are not read"
            )
        files.append(known[name])
        labels.append(tables.class_number(f"{listing}:{line}", rest[-1], classes))
    return files, labels


def _by_subfolder(
    path: str, files: Sequence[str], classes: Sequence[str] | None
) -> tuple[list[float], int | None]:
    places = [os.path.relpath(file, path).split(os.sep) for file in files]
    names = [place[0] for place in places if len(place) > 1]
    if names and len(names) < len(files):
        raise InputError(
            f"{path}: {next(place[0] for place in places if len(place) == 1)} lies beside the folders of the "
            "classes; move it into one"
        )
    count = None
    if not classes and not all(name.isascii() and name.isdigit() for name in names):
        classes = sorted(set(names))
        count = len(classes)
    return [tables.class_number(os.path.join(path, name), name, classes) for name in names], count


def _read(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Array:
    if path.lower().endswith(".npy"):
        return StoredArray(path).whole()
    if not path.lower().endswith(".bin"):
        from edgebuild.datasets.images import read_image

        return read_image(path, tensor, options)
    content = read_bytes(path, MAX_AT_ONCE)
    dtype = np.dtype(options.get("dtype", tensor.dtype))
    for shape in (tensor.shape, tensor.shape[1:]):
        if len(content) == math.prod(shape) * dtype.itemsize:
            return np.frombuffer(content, dtype).reshape(shape)
    raise InputError(
        f"{path}: has {len(content):,} bytes, but input {tensor.name!r} takes {tensor.size:,} values of "
        f"{dtype.name}; if it holds another type, give `dtype` beside `path`"
    )
