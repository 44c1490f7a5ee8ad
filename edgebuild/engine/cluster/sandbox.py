"""On a cluster's worker: a folder that stands in for the project while one step runs."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edgebuild.engine.cluster.blobs import Blobs
from edgebuild.engine.workers.worker import Answer, Order
from edgebuild.files import files_below, is_executable


class Sandbox:
    """`files` are the step's, as path -> digest and whether it is executable."""

    def __init__(self, folder: str, files: Mapping[str, tuple[str, bool]]) -> None:
        self._files = files
        # Deep enough for the paths that lead out of the project, under a name that none of them holds.
        depth = max((path.split("/").count("..") for path in files), default=0)
        self._project = os.path.join(folder, *[os.path.basename(folder)] * (depth + 1))
        self._root = f"{folder}/root"  # stands in for /

    def _moved(self, path: str) -> str:
        is_sent = path in self._files or any(name.startswith(f"{path}/") for name in self._files)
        return self._root + path if os.path.isabs(path) and is_sent else path

    def _place(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._project, self._moved(path)))

    def copy_inputs(self, blobs: Blobs) -> list[str]:
        """Puts the step's files in place, and returns the digests that it could not find."""
        os.makedirs(self._project)
        placed = {self._place(path): file for path, file in self._files.items()}
        return [digest for path, (digest, flag) in placed.items() if not blobs.copy(digest, path, flag)]

    def adapt(self, order: Order) -> Order:
        os.makedirs(self._place(order.staging))
        settings = dict(order.settings)
        if data := settings.get("data"):
            settings["data"] = {**data, "path": self._moved(data["path"])}
        # In a result the model's path is only a label. The search for a mismatch opens it.
        model = {"model_path": self._moved(settings["model_path"])} if "model_path" in settings else {}
        inputs = {role: self._moved(path) for role, path in order.inputs.items()}
        return replace(
            order, settings=settings, inputs=inputs, hints={**order.hints, **model}, root=self._project
        )

    def is_inside(self, path: str) -> bool:
        return not os.path.isabs(path) or path.startswith(f"{self._root}/")

    def as_in_project(self, answer: Answer) -> dict[str, Any]:
        """Returns an answer with its paths as the project knows them."""
        return json.loads(json.dumps(asdict(answer)).replace(json.dumps(self._root)[1:-1], ""))

    def take_results(self, order: Order, blobs: Blobs, with_outputs: bool) -> dict[str, list[list[Any]]]:
        """Moves what the step left into `blobs`. For each file: name, digest, size, is it executable?"""
        log = Path(self._place(order.log))
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(log.read_bytes().replace(os.fsencode(self._root), b"") if log.exists() else b"")
        out, kept = self._place(order.out), self._place(order.kept)
        groups = {
            "log": (str(log.parent), [log.name]),
            "out": (out, files_below(out) if with_outputs else []),
            "kept": (kept, [name for name in files_below(kept) if not os.path.islink(f"{kept}/{name}")]),
        }
        return {
            group: [
                [name, *_take(f"{folder}/{name}", blobs)]
                for name in names
                if os.path.isfile(f"{folder}/{name}")
            ]
            for group, (folder, names) in groups.items()
        }


def _take(path: str, blobs: Blobs) -> tuple[str, int, bool]:
    size, executable = os.path.getsize(path), is_executable(path)
    return blobs.take(path), size, executable
