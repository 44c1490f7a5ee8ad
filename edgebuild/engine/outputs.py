"""Puts tasks' folders in place and takes them away, touching only files that edgebuild wrote."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import PurePath

from edgebuild.engine.state import State
from edgebuild.files import files_below, remove_empty_folders
from edgebuild.project import layout
from edgebuild.step import Step


def new_staging_folder() -> str:
    os.makedirs(layout.STAGING, exist_ok=True)
    return os.path.relpath(tempfile.mkdtemp(dir=layout.STAGING))


def sweep_staging() -> None:
    shutil.rmtree(layout.STAGING, ignore_errors=True)


class Outputs:
    def __init__(self, state: State) -> None:
        self._state = state

    def owners(self) -> list[str]:
        """Returns every task that has written something, whether or not it is still planned."""
        return list(self._state.rows("owned"))

    def _owned(self, task: str) -> tuple[str, set[str]]:
        """Returns a task's folder, and its files there."""
        try:
            folder, names = json.loads(self._state.rows("owned")[task])
            return os.fspath(folder), set(map(os.fspath, names))
        except (KeyError, ValueError, TypeError):
            return layout.task_folder(*layout.split_task_name(task)), set()

    def _own(self, step: Step, names: Iterable[str]) -> None:
        if self._owned(step.name) != (step.folder, set(names)):
            self._state.store("owned", {step.name: json.dumps([step.folder, sorted(names)])})

    def claim(self, step: Step) -> None:
        """Records a step's outputs before it starts, so that nothing it writes is without an owner."""
        self._own(step, self._owned(step.name)[1].union(step.outputs))

    def publish(self, step: Step, staged: str) -> None:
        self.claim(step)
        if step.folder != layout.BUILD:
            self.withdraw(step.name, step)
        if os.path.lexists(step.folder):  # it holds files that are not this task's
            _move(files_below(staged), staged, step.folder)
        else:
            os.makedirs(os.path.dirname(step.folder), exist_ok=True)
            os.rename(staged, step.folder)
        self._own(step, step.outputs)

    def withdraw(self, task: str, step: Step | None = None, keep_in: str | None = None) -> None:
        """Takes a task's outputs away, at one stroke if nothing else is in their folder."""
        folder, names = self._owned(task)
        if step:
            folder, names = step.folder, names.union(step.outputs)
        ours = [name for name in names if _is_file_or_link(f"{folder}/{name}")]
        if ours:
            away = keep_in or new_staging_folder()
            os.makedirs(away, exist_ok=True)
            if folder != layout.BUILD and _holds_only(folder, ours) and not os.listdir(away):
                os.rename(folder, away)
            else:
                _move(ours, folder, away)
            if not keep_in:
                shutil.rmtree(away)
        for inner in {os.path.dirname(f"{folder}/{name}") for name in ours}:
            remove_empty_folders(inner, folder)
        remove_empty_folders(folder, layout.BUILD)

    def park(self, task: str) -> None:
        """Hides outputs that cannot be vouched for or rebuilt now. A typo then costs no finished work."""
        self.withdraw(task, keep_in=_parking_place(task))

    def restore(self, step: Step) -> bool:
        """Brings parked outputs back, to be checked like any others. Says whether there were any."""
        if not (os.path.isdir(layout.PARKED) and os.path.isdir(place := _parking_place(step.name))):
            return False
        names = files_below(place)
        if set(names) == set(step.outputs) or step.stage.writes_more:
            self.publish(step._replace(outputs=tuple(names)), place)
        shutil.rmtree(place, ignore_errors=True)
        remove_empty_folders(layout.PARKED, layout.PRIVATE)
        return True

    def restore_all(self, steps: Iterable[Step]) -> None:
        if os.path.isdir(layout.PARKED):
            for step in steps:
                self.restore(step)

    def remove(self, task: str, step: Step | None = None) -> None:
        """Deletes everything that a task left: outputs, log, scratch and records."""
        self.withdraw(task, step)
        shutil.rmtree(_parking_place(task), ignore_errors=True)
        if task in self._state.rows("owned"):
            log = layout.log_path(task)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(log)
            remove_empty_folders(os.path.dirname(log), layout.BUILD)
            scratch = layout.scratch_folder(task)
            shutil.rmtree(scratch, ignore_errors=True)
            remove_empty_folders(os.path.dirname(scratch), layout.BUILD)
            self._state.delete("owned", [task])
        self._state.remove(task)


def _is_file_or_link(path: str) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _holds_only(folder: str, names: list[str]) -> bool:
    known = {str(place) for name in names for place in (PurePath(name), *PurePath(name).parents)}
    return not os.path.islink(folder) and all(
        os.path.relpath(f"{parent}/{entry}", folder) in known
        for parent, subfolders, files in os.walk(folder)
        for entry in subfolders + files
    )


def _move(names: Iterable[str], source: str, target: str) -> None:
    for name in names:
        os.makedirs(os.path.dirname(f"{target}/{name}"), exist_ok=True)
        os.replace(f"{source}/{name}", f"{target}/{name}")


def _parking_place(task: str) -> str:
    return f"{layout.PARKED}/{hashlib.sha256(task.encode()).hexdigest()[:32]}"
