"""How doit gets edgebuild's tasks: the creator that dodo.py imports, and the loader that doit.cfg names."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doit import Globals, doit_cmd
from doit.cmd_base import DodoTaskLoader
from doit.exceptions import InvalidDodoFile
from doit.task import Task

from edgebuild.engine import old_reports, stock_commands
from edgebuild.engine.build import Build, PlannedTask, StageGroup
from edgebuild.engine.digests import Digests
from edgebuild.engine.garbage import collection_paused
from edgebuild.engine.lock import lock_if_free
from edgebuild.engine.reporter import Reporter
from edgebuild.engine.settings_memo import SettingsMemo
from edgebuild.engine.state import State
from edgebuild.errors import EdgebuildError, suggest
from edgebuild.formats.schema import Flag
from edgebuild.plan import make_plan
from edgebuild.plan.stages import STAGES
from edgebuild.project import layout
from edgebuild.project.discovery import Discovery, discover
from edgebuild.project.keys import sharing
from edgebuild.project.settings import CASE_KEYS


def task_cases() -> Iterator[Task]:
    oversize = _is_yes("oversize", doit_cmd.get_var("oversize", "no"))
    state = _state()
    digests = Digests(state)
    found = discover(load=SettingsMemo(digests).load)
    plan = make_plan(_with_cluster_in_force(found), oversize)
    yield from Build(plan, state, digests).tasks()


def _with_cluster_in_force(found: Discovery) -> Discovery:
    """Applies `cluster=ADDRESS`, since the steps that measure its hosts depend on it."""
    cluster = sharing.cluster_in_force(found.config.cluster, doit_cmd.get_var("cluster"))
    return replace(found, config=replace(found.config, cluster=cluster))


def task_batch() -> Iterator[Task]:
    """Yields the tasks of the project that `edgebuild batch-compile` keeps in its output folder."""
    from edgebuild.plan.batch import batch_plan

    state = _state()
    yield from Build(batch_plan(), state, Digests(state)).tasks()


def _state() -> State:
    state = Globals.dep_manager.backend
    if not isinstance(state, State):
        raise InvalidDodoFile(
            "edgebuild's doit settings were not read. Start doit in the folder that holds dodo.py and "
            "doit.cfg; `edgebuild init` writes the latter."
        )
    return state


class _Variables(dict[str, str]):
    """The command line's `name=value` pairs, remembering which names were asked for."""

    def __init__(self, given: dict[str, str]) -> None:
        super().__init__(given)
        self.asked: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)


class Loader(DodoTaskLoader):
    build: Build
    hardware = False  # may tasks that were not named use a physical board?

    def __init__(self) -> None:
        super().__init__()
        stock_commands.install()
        if "" in sys.argv[1:]:  # doit would end in a traceback
            if lock_if_free():
                old_reports.set_aside()
            sys.exit("ERROR: an argument is empty; check the quotes and variables in the command")

    def setup(self, opt_values: dict[str, Any]) -> None:
        self._variables = doit_cmd._CMDLINE_VARS = _Variables(doit_cmd._CMDLINE_VARS or {})
        super().setup(opt_values)

    def load_doit_config(self) -> dict[str, Any]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        preferred = {"continue": True, "num_process": cores or 1, "reporter": Reporter}
        configured = {*self.config.get("GLOBAL", ()), *self.config.get("run", ())}
        return {
            **{key: value for key, value in preferred.items() if key not in configured},
            **super().load_doit_config(),
            "backend": "edgebuild",
            "dep_file": layout.STATE,
        }

    def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Task]:
        try:
            with collection_paused():
                tasks: list[Task] = super().load_tasks(cmd, pos_args)
        except EdgebuildError as error:
            raise InvalidDodoFile(str(error)) from None
        planned = [task for task in tasks if isinstance(task, PlannedTask)]
        if not planned:
            raise InvalidDodoFile("dodo.py lacks the line `from edgebuild.engine.loader import task_cases`")
        self.build = planned[0].build
        self.hardware = _is_yes("hardware", self._variables.get("hardware", "no"))
        config = self.build.plan.config
        self.build.cache = sharing.cache_in_force(config.cache, config.folder)
        self.build.cluster = sharing.cluster_in_force(config.cluster, self._variables.get("cluster"))
        self._check_variables()
        words = [*pos_args, *(self.load_doit_config().get("default_tasks") or ())]
        wanted = (
            not getattr(cmd, "runs", False)
            or any(not isinstance(task, PlannedTask | StageGroup) for task in tasks)
            or any(stage.name in word for stage in STAGES if stage.optional for word in words)
        )
        optional = list(self.build.optional_tasks(wanted))
        tasks += optional
        _follow_own_tasks(tasks, planned + [task for task in optional if isinstance(task, PlannedTask)])
        return tasks

    def _check_variables(self) -> None:
        for name, value in self._variables.items():
            if name in self._variables.asked:
                continue
            if ":" in name:
                advice = f"in a task's name, write `=` as %3D: {name}%3D{value.replace('=', '%3D')}"
            elif name in CASE_KEYS:
                advice = f"settings such as `{name}` belong in case.yml"
            else:
                advice = suggest(name, self._variables.asked)
            raise InvalidDodoFile(f"unknown variable {name!r}; {advice}")


def _is_yes(name: str, value: str) -> bool:
    try:
        return value == "1" if value in ("0", "1") else Flag().parse(value)
    except ValueError:
        raise InvalidDodoFile(f"{name} must be yes or no, found {value!r}") from None


def _follow_own_tasks(tasks: list[Task], planned: list[PlannedTask]) -> None:
    """Makes each step wait for any task of the user's that writes one of its inputs."""
    makers = {
        os.path.relpath(target): task.name
        for task in tasks
        if not isinstance(task, PlannedTask)
        for target in task.targets
    }
    if not makers:
        return
    for task in planned:
        if task.step:
            task.task_dep += [makers[path] for path in task.step.inputs.values() if path in makers]
