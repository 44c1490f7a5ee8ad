"""The project as one doit command sees it: the plan, its doit tasks and what is known of earlier runs."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from doit.task import Task

from edgebuild.engine.digests import Digests
from edgebuild.engine.outputs import Outputs
from edgebuild.engine.portable import Toolbox
from edgebuild.engine.staleness import Record, Staleness
from edgebuild.engine.state import State
from edgebuild.plan import Plan
from edgebuild.plan.stages import STAGES
from edgebuild.project import layout
from edgebuild.project.keys.sharing import CacheSettings, ClusterSettings
from edgebuild.step import Step


class _SharedList(list[Any]):
    """An empty list for all tasks together. doit joins it to other lists, which a tuple would not allow."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError("this list is shared by all planned tasks")

    append = extend = insert = __iadd__ = _refuse


def _defaults_of_a_task() -> dict[str, Any]:
    """Returns the attributes that doit gives an empty task, with collections that cannot be changed."""
    frozen: dict[type, Any] = {list: _SharedList, set: frozenset}
    attributes = vars(Task("", None)).items()
    return {name: frozen[type(value)]() if type(value) in frozen else value for name, value in attributes}


_EmptyTask: Any = type("_EmptyTask", (Task,), _defaults_of_a_task())


class PlannedTask(_EmptyTask):
    """A task that edgebuild's runner carries out: a step, or the report of a broken case.

    It inherits doit's defaults, since calling `Task.__init__` for thousands would slow an idle run.
    """

    def __init__(self, name: str, build: "Build", step: Step | None) -> None:
        stage, _, case = name.partition(":")
        self.name = name
        self.task_dep = list(step.after) if step else []
        self.targets = [f"{step.folder}/{output}" for output in step.outputs] if step else []
        self.subtask_of = stage if case else None
        self.doc = step.stage.doc if step and not case else ""
        self.calc_dep: set[str] = set()
        self.build = build
        self.step = step

    @property
    def uptodate(self) -> list[tuple[object, list[Any], dict[str, Any]]]:
        return [(self.is_current, [], {})]

    @property
    def problem_code(self) -> str | None:
        """The code of the error for which the task could not be planned, if that has one."""
        return self.step.problem_code if self.step else self.build.plan.broken[self.name].problem_code

    def is_current(self) -> bool:
        """Answers doit's own commands, such as `list -s`."""
        return not self.build.forecast(self.name)


class StageGroup(Task):
    """All tasks of one stage."""


class _Forecast(NamedTuple):
    own: list[str]  # reasons for which the task will run
    upstream: dict[str, str]  # tasks that may change its inputs, each with the cause at the root of that

    @property
    def root_cause(self) -> str | None:
        return next(iter([*self.own, *self.upstream.values()]), None)


class Build:
    def __init__(self, plan: Plan, state: State, digests: Digests) -> None:
        self.plan = plan
        self.state = state
        self.digests = digests
        self.staleness = Staleness(self.digests, state)
        self.outputs = Outputs(state)
        self.cache: CacheSettings | None = None  # the loader sets these two
        self.cluster: ClusterSettings | None = None
        self._forecasts: dict[str, _Forecast] = {}
        self._members: dict[str, list[str]] = {stage.name: [] for stage in STAGES}

    @functools.cached_property
    def toolbox(self) -> Toolbox:
        return Toolbox(self.digests, self.staleness.versions)

    def tasks(self) -> Iterator[Task]:
        yield from self._tasks([*self.plan.broken, *self.plan.steps], optional=False)

    def optional_tasks(self, wanted: bool) -> Iterator[Task]:
        """Yields the optional tasks: unless they are `wanted` only those that have run, to be quick."""
        stages = tuple(f"{stage.name}:" for stage in STAGES if stage.optional)
        earlier = {name for name in self.outputs.owners() if name.startswith(stages)} - self.plan.steps.keys()
        steps = self.plan.optional_steps() if wanted or earlier else ()
        added = {step.name: step for step in steps if wanted or step.name in earlier}
        self.plan.steps.update(added)
        yield from self._tasks(added, optional=True)

    def _tasks(self, names: Iterable[str], optional: bool) -> Iterator[Task]:
        for name in names:
            task = PlannedTask(name, self, self.plan.steps.get(name))
            if task.subtask_of:
                self._members[task.subtask_of].append(name)
            yield task
        for stage in STAGES:
            if stage.name not in self.plan.steps and stage.optional == optional:
                yield StageGroup(
                    stage.name, None, task_dep=self._members[stage.name], has_subtask=True, doc=stage.doc
                )

    def covers_all(self, tasks: Collection[str]) -> bool:
        """Says whether all steps were run or found fresh, less those that wait to be asked for."""
        return all(name in tasks or step.stage.optional for name, step in self.plan.steps.items())

    def record(self, task: str) -> Record | None:
        record: Any = self.state.get(task, "_values_:")
        return record

    def forecast(self, task: str) -> list[str]:
        """Returns why a task would or might run, upstream causes included; nothing if it would not."""
        own, upstream = self._forecast(task)
        return own + [f"if {name} gives a new result ({cause})" for name, cause in upstream.items()]

    def must_run(self, task: str) -> bool:
        """Says whether a task would run whatever the tasks before it give."""
        return bool(self._forecast(task).own)

    def _forecast(self, task: str) -> _Forecast:
        if task not in self._forecasts:
            self._forecasts[task] = self._look_ahead(task)
        return self._forecasts[task]

    def _look_ahead(self, task: str) -> _Forecast:
        if task in self.plan.broken:
            return _Forecast([f"it will fail: {self.plan.broken[task].problem}"], {})
        step = self.plan.steps[task]
        inputs = set(step.inputs.values())
        upstream: dict[str, str] = {}
        pending: set[str] = set()
        for name in step.after:
            before = self.plan.steps[name]
            files = inputs.intersection(f"{before.folder}/{output}" for output in before.outputs)
            if files and (cause := self._forecast(name).root_cause):
                upstream[name] = cause
                pending |= files
        record = self.record(task)
        own = list(self.staleness.reasons(step, record, pending))
        return _Forecast(own, upstream if record else {})

    @functools.cached_property
    def dependants(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in self.plan.steps.values():
            for name in step.after:
                found.setdefault(name, []).append(step)
        return found

    def withdraw(self, step: Step) -> None:
        """Removes a failed step's outputs and all that were made from them."""
        for dependant in self.dependants.get(step.name, ()):
            if not dependant.stage.tolerant or self._used(dependant, step):
                self.withdraw(dependant)
        self.outputs.withdraw(step.name, step)
        self.state.remove(step.name)

    def _used(self, dependant: Step, step: Step) -> bool:
        inputs = (self.record(dependant.name) or {}).get("inputs", ())
        return any(f"{step.folder}/{name}" in inputs for name in step.outputs)

    @functools.cached_property
    def unplanned(self) -> dict[str, list[str]]:
        """Tasks that wrote something and are no longer in the plan, by case."""
        found: dict[str, list[str]] = {}
        for name in self.outputs.owners():
            if name not in self.plan.steps:
                found.setdefault(layout.split_task_name(name)[1], []).append(name)
        return found

    def unplanned_of(self, case: str) -> list[str]:
        """Returns those of a case and of its variants."""
        own = (names for other, names in self.unplanned.items() if layout.is_of_case(other, case))
        return [name for names in own for name in names]

    def removed_tasks(self) -> list[str]:
        """Returns the unplanned tasks, less those of cases that are only broken."""
        broken = {case.name for case in self.plan.broken.values()}
        kept = {name for case in broken for name in self.unplanned_of(case)}
        return [name for names in self.unplanned.values() for name in names if name not in kept]
