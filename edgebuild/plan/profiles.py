"""The steps from profiles to the merged files, and on to schedules."""

from collections.abc import Iterator, Mapping
from typing import Any

from edgebuild.plan.models import ModelSteps
from edgebuild.plan.stages import CONFIGURED_PROFILE, DEVICE_TYPES, LAYERS, METIS, MODELS, SCHEDULE, make_step
from edgebuild.profiles import metis_names
from edgebuild.project import layout
from edgebuild.project.discovery import Case
from edgebuild.project.keys.budgets import THROUGHPUT
from edgebuild.project.keys.fleet import Fleet
from edgebuild.step import Stage, Step

MERGE_TIMEOUT = 3600.0
_NO_HOSTS = "there are no hosts to schedule on; list them under `hosts` in edgebuild.yml"


class ProfileSteps:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._staffed = {kind for kind, names in fleet.hosts.items() if names}
        self._entries: dict[str, str] = {}
        self._schedules: list[Step] = []
        self.warnings: list[str] = []

    def of_case(self, case: Case, model: ModelSteps) -> Iterator[Step]:
        scheduled = len(self._schedules)
        yield from self._steps_of(case, model)
        if len(self._schedules) == scheduled and THROUGHPUT in (case.settings.require or ()):
            self.warnings.append(
                f"{case.folder}: `require` has a {THROUGHPUT}, which only `pipeline` judges, and the case "
                "has no schedule; list `hosts` in edgebuild.yml"
            )

    def _steps_of(self, case: Case, model: ModelSteps) -> Iterator[Step]:
        given = case.settings
        if not (given.profiles or given.metis or given.profile_on or given.schedule or self._staffed):
            return
        sources: list[list[str | None]] = [[path, kind] for path, kind in sorted(given.profiles.items())]
        named = {path: name for path in given.metis if (name := metis_names.parse(path))}
        kinds = {*given.profiles.values(), *(name.device_type for name in named.values())}
        inputs = {path: path for path in (*given.profiles, *named)}
        before = []
        if given.metis:
            before.append(self._metis(case, sorted(named)))
        targets = self._targets(case, kinds) if model.is_read() else []
        for target in targets:
            step = model.profile(CONFIGURED_PROFILE, target)
            before.append(step)
            path = f"{step.folder}/profiler_results.yml"
            standing_for = [kind for kind, where in self._fleet.targets.items() if where == target]
            sources += [[path, kind] for kind in standing_for if kind not in kinds] or [[path, None]]
            inputs[path] = path
        yield from before
        kinds.update(kind for _, kind in sources)
        if sources or named:
            settings: dict[str, Any] = {"sources": sources}
            if named:
                settings.update(metis=sorted(named), model_name=given.model_name or layout.decode(case.name))
            if any(given.profiles.values()) and self._fleet.types:
                settings["device_types"] = sorted(self._fleet.types)
            after = [step.name for step in before]
            layers = make_step(LAYERS, case, None, settings, inputs, ("pyyaml",), ("layers.json",), *after)
            self._entries[layers.name] = f"{layers.folder}/layers.json"
            yield layers
        is_usual = self._staffed & (kinds | (self._fleet.timed if given.profiles else set()))
        if given.schedule or (given.schedule is None and (is_usual or (self._fleet.problem and sources))):
            self._schedules.append(self._schedule(case, targets))

    def _targets(self, case: Case, kinds: set[str | None]) -> list[str]:
        """Returns where to measure: by default for each type with hosts whose profile the case lacks."""
        if case.settings.profile_on is not None or case.settings.schedule is False:
            return list(case.settings.profile_on or ())
        wanted = self._staffed - kinds
        return sorted({target for kind, target in self._fleet.targets.items() if kind in wanted})

    def _metis(self, case: Case, paths: list[str]) -> Step:
        settings = {"folder": case.folder, "strays": sorted(set(case.settings.metis) - set(paths))}
        return make_step(METIS, case, None, settings, {path: path for path in paths}, (), ("profile.json",))

    def _schedule(self, case: Case, measured_on: list[str]) -> Step:
        fleet, given, layers = self._fleet, case.settings, layout.task_name(LAYERS.name, case.name)
        inputs = {stage.name: f"{layout.BUILD}/{stage.name}.yml" for stage in (MODELS, DEVICE_TYPES)}
        after = list(inputs)
        if layers in self._entries:
            inputs["layers"] = self._entries[layers]
            after.append(layers)
        for target in measured_on[:1]:  # the cuts are the same on all
            inputs["measured"] = (
                f"{layout.task_folder(CONFIGURED_PROFILE.name, case.name, target)}/profile.json"
            )
            after.append(layout.task_name(CONFIGURED_PROFILE.name, case.name, target))
        if fleet.hosts_file:
            inputs["hosts"] = fleet.hosts_file
        settings = {
            "options": dict(given.schedule) if isinstance(given.schedule, Mapping) else {},
            "model_name": given.model_name,
            "hosts": fleet.hosts,
        }
        outputs = ("schedule.yml", "schedule.json", "schedule.txt")
        step = make_step(
            SCHEDULE, case, None, settings, inputs, ("numpy", "scipy", "pyyaml"), outputs, *after
        )
        return step if self._staffed else step._replace(problem=fleet.problem or _NO_HOSTS)

    def of_project(self) -> Iterator[Step]:
        """Yields the merging steps and schedules; even without profiles, to empty the merged files."""
        fleet = self._fleet
        yield self._merging(MODELS, {}, {})
        settings = {"types": fleet.types, "assumption": fleet.assumption}
        step = self._merging(
            DEVICE_TYPES, settings, {"declared": fleet.types_file} if fleet.types_file else {}
        )
        yield step._replace(problem=fleet.problem)
        yield from self._schedules

    def _merging(self, stage: Stage, settings: Mapping[str, Any], more: Mapping[str, str]) -> Step:
        return Step(
            stage.name,
            stage,
            settings,
            inputs={**self._entries, **more},
            tools=("pyyaml",),
            folder=layout.BUILD,
            outputs=(f"{stage.name}.yml",),
            after=tuple(self._entries),
            timeout=MERGE_TIMEOUT,
        )
