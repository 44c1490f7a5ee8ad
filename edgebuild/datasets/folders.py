"""A folder with a sample or a recording in each file, labelled by subfolders or by y_labels.csv."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.datasets import recordings, tables
from edgebuild.datasets.arrays import MAX_AT_ONCE, StoredArray
from edgebuild.datasets.classes import counts_in_text_order, folder_classes
from edgebuild.datasets.dataset import Dataset, Row
from edgebuild.datasets.listings import read_listing
from edgebuild.errors import InputError
from edgebuild.files import read_bytes
from edgebuild.project.search import files_of
from edgebuild.units import plural

Window = tuple[int, int] | None  # its width and stride in bytes

IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUNDS = (".wav", ".flac")
LABELS_FILE = "y_labels.csv"
_SUFFIXES = (".npy", ".bin", *SOUNDS, *IMAGES)


def open_folder(path: str, tensor: Tensor, options: Mapping[str, Any], limit: int | None) -> Dataset:
    """Opens a folder. A `limit` takes files from all over it, since it is likely sorted by class."""
    everything = files_of(path)
    _refuse_unreadable(everything)
    listing = next((file for file in everything if os.path.relpath(file, path).lower() == LABELS_FILE), None)
    suffixes = (*_SUFFIXES, *tables.SUFFIXES[:2]) if recordings.is_wanted(options) else _SUFFIXES
    samples = [file for file in everything if file.lower().endswith(suffixes) and file != listing]
    if not samples:
        raise InputError(
            f"{path}: holds no samples; they are files that end in {', '.join(_SUFFIXES)}, or with `stride` "
            "in .csv"
        )
    listed = read_listing(listing, samples, options.get("classes")) if listing else []
    samples = [one.file for one in listed] or samples
    chosen: Sequence[int] = range(len(samples))
    if limit and limit < len(samples):
        chosen = np.linspace(0, len(samples) - 1, limit).round().astype(int).tolist()
    subfolders = [] if listing else _subfolders(path, samples)
    names = sorted(set(subfolders))
    dataset = Dataset(
        path, [], len(chosen), file_names=[os.path.relpath(samples[place], path) for place in chosen]
    )
    windows = [listed[place].window if listing else None for place in chosen]
    _Reader(dataset, tensor, options).prepare([samples[place] for place in chosen], windows)

    def labels() -> Array | None:
        if listing:
            return np.array([listed[chosen[file]].label for file in dataset.files])
        if not subfolders:
            return None
        classes = folder_classes(path, names, options)
        return np.array([classes[subfolders[chosen[file]]] for file in dataset.files])

    dataset.labels = labels
    dataset.class_names = list(options.get("classes", ()))
    if names and counts_in_text_order(names, options):
        dataset.class_count, dataset.class_names = len(names), names
    if strays := sorted(set(everything) - {*samples, listing}):
        dataset.warnings.append(f"{path}: passed over {plural(len(strays), 'file')}, such as {strays[0]}")
    return dataset


def open_recording(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Dataset:
    """Opens one sound file, or one array with time first."""
    dataset = Dataset(path, [], None, file_names=[os.path.basename(path)])
    _Reader(dataset, tensor, options).prepare([path], [None])
    return dataset


def _refuse_unreadable(paths: Sequence[str]) -> None:
    """Refuses a folder that cannot be listed and a link that leads nowhere, which may hide a whole class."""
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{path}: cannot be read; correct its permissions or its link, or remove it")


def _subfolders(path: str, files: Sequence[str]) -> list[str]:
    """Returns the subfolder of each file, or nothing if all lie at the top."""
    places = [os.path.relpath(file, path).split(os.sep) for file in files]
    names = [place[0] for place in places if len(place) > 1]
    if names and len(names) < len(files):
        raise InputError(
            f"{path}: {next(place[0] for place in places if len(place) == 1)} lies beside the folders of the "
            "classes; move it into one"
        )
    return names


class _Reader:
    def __init__(self, dataset: Dataset, tensor: Tensor, options: Mapping[str, Any]) -> None:
        self._dataset, self._tensor, self._options = dataset, tensor, options
        self._cutter = recordings.Cutter(tensor, options, dataset.warnings)
        self._audio: Any = None

    def prepare(self, paths: Sequence[str], windows: Sequence[Window]) -> None:
        """Gives the data set the rows of these files, which are read one at a time."""
        dataset = self._dataset
        has_sounds = any(path.lower().endswith(SOUNDS) for path in paths)
        dataset.has_recordings = has_sounds or "stride" in self._options or any(windows)
        dataset.columns = [self._rows(paths, windows)]
        dataset.count = None if dataset.has_recordings else dataset.count

    def _rows(self, paths: Sequence[str], windows: Sequence[Window]) -> Iterator[Row]:
        for number, (path, window) in enumerate(zip(paths, windows, strict=True)):
            for row in self._windows_of_bytes(path, *window) if window else self._rows_of(path):
                self._dataset.files.append(number)
                yield row

    def _rows_of(self, path: str) -> Iterable[Row]:
        if path.lower().endswith(SOUNDS):
            from edgebuild.datasets.audio import AudioReader

            self._audio = self._audio or AudioReader(self._options)
            sound = self._audio.read(path)
            return self._cutter.rows(path, sound, self._audio.rate)
        values = self._values(path)
        return self._cutter.rows(path, values) if recordings.is_wanted(self._options) else [(path, values)]

    def _values(self, path: str) -> Array:
        tensor, options, name = self._tensor, self._options, path.lower()
        if name.endswith(".npy"):
            return StoredArray(path).whole()
        if name.endswith(tables.SUFFIXES):
            return tables.read_log(path, options, self._dataset.warnings)[0]
        if not name.endswith(".bin"):
            from edgebuild.datasets import images

            if "transform" in options:
                return images.read_pixels(path, options)
            return images.read_image(path, tensor, options, self._dataset.warnings)
        content = read_bytes(path, MAX_AT_ONCE)
        dtype = np.dtype(options.get("dtype", tensor.dtype))
        if recordings.is_wanted(options) and not len(content) % dtype.itemsize:
            return np.frombuffer(content, dtype)
        for shape in (tensor.shape, tensor.shape[1:]):
            if len(content) == math.prod(shape) * dtype.itemsize:
                return np.frombuffer(content, dtype).reshape(shape)
        raise InputError(
            f"{path}: has {len(content):,} bytes, but input {tensor.name!r} takes {tensor.size:,} values of "
            f"{dtype.name}; if it holds another type, give `dtype` beside `path`"
        )

    def _windows_of_bytes(self, path: str, width: int, stride: int) -> Iterator[Row]:
        """Yields the windows that y_labels.csv asks for.

        MLPerf Tiny's hold floats, whatever the model takes.
        """
        tensor, content = self._tensor, read_bytes(path, MAX_AT_ONCE)
        kinds = [self._options["dtype"]] if "dtype" in self._options else [tensor.dtype, "float32"]
        for shape, kind in itertools.product((tensor.shape, tensor.shape[1:]), kinds):
            size = np.dtype(kind).itemsize
            if math.prod(shape) * size == width <= len(content) and not stride % size:
                for start in range(0, len(content) - width + 1, stride):
                    values = np.frombuffer(content, kind, width // size, start)
                    yield f"{path}: the window at byte {start}", values.reshape(shape)
                return
        raise InputError(
            f"{path}: has {len(content):,} bytes, and its windows {width:,} every {stride:,}, but input "
            f"{tensor.name!r} takes {tensor.size:,} values of {' or '.join(dict.fromkeys(kinds))}; correct "
            f"{LABELS_FILE}, or give `dtype` beside `path`"
        )
