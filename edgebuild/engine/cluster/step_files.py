"""Which files go with a step to a worker, and where those that come back are put."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from edgebuild.engine.cluster.blobs import Blobs, is_digest
from edgebuild.engine.digests import Digests
from edgebuild.engine.work import Work
from edgebuild.engine.workers.worker import Order, forget_kept_files
from edgebuild.errors import EdgebuildError, InputError
from edgebuild.files import chunks, inside, is_executable, is_plain_name


class LocalOnlyError(Exception):
    """Says why a step gives the right result only on this machine."""


class File(NamedTuple):
    digest: str
    size: int
    executable: bool


class StepFiles:
    """Finds the files that a worker needs for a step."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        self._weights: dict[str, set[str]] = {}  # by model: the files beside it that a worker has missed

    def of(self, work: Work) -> dict[str, File]:
        step = work.step
        paths = [path for path in work.order.inputs.values() if path not in step.installed]
        absolute = [path for path in paths if os.path.isabs(path)]
        if absolute and step.stage.quotes_paths:
            raise LocalOnlyError(f"its result names {absolute[0]}; give that path relative to case.yml")
        model = _model(work)
        extras = [path for path in (model, *sorted(self._weights.get(model, ()))) if os.path.isfile(path)]
        return {path: self._describe(path) for path in (*paths, *extras)}

    def _describe(self, path: str) -> File:
        if not (digest := self._digests.of(path)):
            raise InputError(f"{path}: missing, or not a file that can be read")
        if not is_digest(digest):
            raise LocalOnlyError(f"{path} is too large to send")
        if path.split("/").count("..") != os.path.normpath(path).split("/").count(".."):
            raise LocalOnlyError(f"{path} leads back out of a link")
        return File(digest, os.path.getsize(path), is_executable(path))

    def add_weights(self, work: Work, wanted: Iterable[str], sent: Mapping[str, File]) -> bool:
        """Says whether another attempt would have more. A model cannot ask for files outside its folder."""
        model = _model(work)
        found = [path for path in wanted if path not in sent and os.path.lexists(path)]
        for path in found:
            is_beside = inside(os.path.realpath(path), os.path.realpath(os.path.dirname(model)))
            is_plain = os.path.isfile(path) and not os.path.islink(path)
            is_absolute_alone = os.path.isabs(path) and not os.path.isabs(model)
            if not is_beside or not is_plain or is_absolute_alone:
                raise LocalOnlyError(f"{path} is not a plain file in the model's folder")
        self._weights.setdefault(model, set()).update(found)
        return bool(found)


def _model(work: Work) -> str:
    """Returns the model's path, also where it is no input: the search behind a mismatch reads it."""
    return work.order.inputs.get("model") or work.step.settings.get("model_path", "")


def unpack(order: Order, files: Mapping[str, Sequence[Any]], blobs: Blobs, worker: str) -> None:
    """Leaves outputs, log and intermediate files where a worker on this machine would have."""
    os.makedirs(os.path.dirname(order.log), exist_ok=True)
    with open(order.log, "wb") as log, open(blobs.path(files["log"][0][1]), "rb") as theirs:
        log.write(os.fsencode(f"ran on the worker {worker}\n"))
        log.writelines(chunks(theirs))
    forget_kept_files(order)
    if order.keeps_files:
        os.makedirs(order.kept)
    for folder, group in ((order.out, "out"), (order.kept, "kept")):
        for name, digest, _, executable in files[group]:
            if not (is_plain_name(name) and blobs.copy(digest, f"{folder}/{name}", executable)):
                raise EdgebuildError(f"the worker {worker} returned {name!r}, which cannot be used")
