"""One version of edgebuild with a project of its own. It is driven only through doit and its files."""

import io
import os
import re
import subprocess
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.projects import DOIT, REPOSITORY
from benchmarks.replay.corpus import Case
from edgebuild.files import read_json

TRIALS = 2

_COMMENT = re.compile(rb"/\*.*?\*/", re.DOTALL)
# The names that edgebuild and TVM make up for functions and loop counters.
_MADE_UP_NAME = re.compile(
    rb"\b(?:eb_(?!constant)\w+_\d+|k[xy]?\d*(?:_\d+)?|(?:reduced|largest|total)\d*(?:_\d+)?)\b"
)


class Side:
    def __init__(self, commit: str | None, folder: Path) -> None:
        """Sets up `commit`, or else the working tree, in `folder`."""
        self._code = REPOSITORY if commit is None else _unpack(commit, folder / "code")
        self._project = folder / "project"
        self._project.mkdir(parents=True, exist_ok=True)
        for name in ("dodo.py", "doit.cfg"):
            _write(self._project / name, (self._code / name).read_bytes())

    def add(self, case: Case, boards: Sequence[str]) -> None:
        settings = {**case.settings, "boards": list(boards), "platforms": [], "trials": TRIALS}
        files = {**case.files, case.model_name: case.model, "case.yml": yaml.safe_dump(settings).encode()}
        for name, content in files.items():
            _write(self._project / "cases" / case.name / name, content)

    def build(self, stage: str, targets: Iterable[tuple[str, str]]) -> None:
        """Runs a stage for each case and board. A task that fails leaves no files, which shows later."""
        tasks = [f"{stage}:{case}@{board}" for case, board in targets]
        if not tasks:
            return
        environment = {**os.environ, "PYTHONPATH": str(self._code)}
        with (self._project / f"{stage}.log").open("wb") as log:
            subprocess.run([*DOIT, *tasks], cwd=self._project, env=environment, stdout=log, stderr=log)

    def path(self, *parts: str) -> Path:
        return self._project.joinpath("build", *parts)

    def generated(self, case: str, board: str) -> list[bytes]:
        """Returns the C source and header, or nothing if the model was refused."""
        return [path.read_bytes() for path in sorted(self.path("codegen", case, board).glob("*.[ch]"))]

    def code(self, case: str, board: str) -> list[bytes]:
        """Returns the same without comments, and with numbers in place of made-up names."""
        return [_numbered(_COMMENT.sub(b"", text)) for text in self.generated(case, board)]

    def evaluation(self, case: str, board: str) -> dict[str, Any] | None:
        path = self.path("evaluate", case, board, "evaluation.json")
        return read_json(path) if path.exists() else None


def _numbered(text: bytes) -> bytes:
    numbers: dict[bytes, int] = {}
    return _MADE_UP_NAME.sub(lambda name: b"#%d" % numbers.setdefault(name[0], len(numbers)), text)


def _unpack(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
