"""The steps from a case's schedule to its stages and its pipeline. They run only when they are named."""

from collections.abc import Iterator
from dataclasses import asdict

from edgebuild.formats.declarations import defaults_of
from edgebuild.plan.models import ModelSteps
from edgebuild.plan.stages import PARTS, PIPELINE, REFERENCE, SCHEDULE, SPLIT, STAGE, make_step
from edgebuild.plan.targets import Targets
from edgebuild.project import layout
from edgebuild.project.discovery import Case
from edgebuild.project.keys.budgets import THROUGHPUT
from edgebuild.project.keys.fleet import PIPELINE_KEYS
from edgebuild.step import Step

_NO_MODEL = "the case has profiles, but no model to split; put the ONNX or TFLite file in its folder"


def split_steps(case: Case, targets: Targets) -> Iterator[Step]:
    """Yields them for a case that is scheduled."""
    model = ModelSteps(case, targets)
    if not model.is_read():
        for stage in (SPLIT, PIPELINE):
            yield make_step(stage, case, None, {}, {}, (), (f"{stage.name}.json",))._replace(
                problem=_NO_MODEL
            )
        return
    # Copying between variants would rename build paths inside outputs whose digests are recorded.
    yield from (step._replace(family=()) for step in _SplitSteps(case, targets, model).all())


class _SplitSteps:
    def __init__(self, case: Case, targets: Targets, model: ModelSteps) -> None:
        self._case, self._targets, self._model = case, targets, model
        self._fleet = targets.config.fleet
        self._types = {host: kind for kind, hosts in self._fleet.hosts.items() for host in hosts}
        self._stems = {host: layout.encode_host(host) for host in self._types}
        self._schedule = f"{layout.task_folder(SCHEDULE.name, case.name)}/schedule.json"
        self._samples = layout.task_folder(REFERENCE.name, case.name)

    def all(self) -> list[Step]:
        parts = self._parts()
        stages = {host: self._stage(host, parts) for host in self._types}
        inputs = {f"stage of {host}": f"{step.folder}/stage.json" for host, step in stages.items()}
        split = make_step(
            SPLIT,
            self._case,
            None,
            {"stems": self._stems},
            {**inputs, "schedule": self._schedule, "parts": f"{parts.folder}/parts.json"},
            (),
            ("split.json", "split.txt"),
            self._named(SCHEDULE.name),
            parts.name,
            *(step.name for step in stages.values()),
        )
        return [parts, *stages.values(), split, self._pipeline(split)]

    def _named(self, stage: str) -> str:
        return layout.task_name(stage, self._case.name)

    def _parts(self) -> Step:
        needs = self._model.running_reference()
        files = (
            f"{stem}.{ending}" for stem in self._stems.values() for ending in (self._model.suffix, "npz")
        )
        return make_step(
            PARTS,
            self._case,
            None,
            {**needs.settings, "stems": self._stems, "tolerance": self._case.settings.tolerance},
            {**needs.files, "schedule": self._schedule, "probes": f"{self._samples}/probes.npz"},
            needs.tools,
            (*files, "parts.json"),
            self._named(SCHEDULE.name),
            self._named(REFERENCE.name),
        )

    def _stage(self, host: str, parts: Step) -> Step:
        stem, kind = self._stems[host], self._types[host]
        needs = self._model.building_part(self._fleet.targets.get(kind))
        settings = {"host": host, "device_type": kind, **needs.settings}
        inputs = {
            "model": f"{parts.folder}/{stem}.{self._model.suffix}",
            "probes": f"{parts.folder}/{stem}.npz",
        }
        return make_step(STAGE, self._case, stem, settings, inputs, needs.tools, ("stage.json",), parts.name)

    def _pipeline(self, split: Step) -> Step:
        given, cluster = self._case.settings, self._targets.config.cluster
        settings = {
            **defaults_of(PIPELINE_KEYS),
            **given.pipeline,
            "cluster": cluster and asdict(cluster),
            "tolerance": given.tolerance,
            "throughput": (given.require or {}).get(THROUGHPUT),
        }
        inputs = {name: f"{self._samples}/{name}.npz" for name in ("samples", "probes")}
        return make_step(
            PIPELINE,
            self._case,
            None,
            settings,
            {**inputs, "split": f"{split.folder}/split.json"},
            ("numpy", "distributed"),
            ("pipeline.json", "pipeline.txt"),
            split.name,
            self._named(REFERENCE.name),
            measures_host=True,
        )
