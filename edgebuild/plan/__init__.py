"""Turns cases into steps. Each step gets only the settings that its stage uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgebuild.plan.checks import CheckSteps, describe_unused
from edgebuild.plan.models import ModelSteps
from edgebuild.plan.profiles import ProfileSteps
from edgebuild.plan.splits import split_steps
from edgebuild.plan.stages import (
    CHECK,
    CHIPS,
    CODEGEN,
    COMPILE,
    CONVERT,
    CUT,
    EVALUATE,
    FIRMWARE,
    FIT,
    INSPECT,
    LAYERS,
    MERGING,
    METIS,
    OPERATORS,
    PARTS,
    PIPELINE,
    PROFILE,
    QUANTIZE,
    REFERENCE,
    SCHEDULE,
    SPLIT,
    STAGES,
)
from edgebuild.plan.targets import Targets
from edgebuild.project import layout
from edgebuild.project.config import Config
from edgebuild.project.discovery import BrokenCase, Discovery
from edgebuild.step import Step
from edgebuild.targets.boards import boards
from edgebuild.targets.chips import chips
from edgebuild.targets.platforms import built_in


@dataclass(frozen=True)
class Plan:
    steps: dict[str, Step]  # each after those it needs
    broken: dict[str, BrokenCase]  # by the name of the task that reports the problem
    warnings: list[str]
    optional_steps: Callable[[], Iterator[Step]]  # made only on demand, and then added to `steps`
    baseline: dict[str, Any]
    config: Config = field(default_factory=Config)
    warns_of_removed: bool = True  # tasks, whose outputs `doit clean` can delete
    unused_entries: Sequence[str] = ()  # of the baseline


def make_plan(found: Discovery, oversize: bool = False) -> Plan:
    """Plans every step. With `oversize`, C is generated even for a board whose flash cannot hold it."""
    steps: dict[str, Step] = {}
    targets = Targets(found.config, oversize)
    profiles = ProfileSteps(found.config.fleet)
    checks = CheckSteps(found)
    for case in found.cases:
        model = ModelSteps(case, targets)
        steps.update((step.name, step) for step in model.usual())
        steps.update((step.name, step) for step in checks.of_case(case))
        steps.update((step.name, step) for step in profiles.of_case(case, model))
    steps.update((step.name, step) for step in profiles.of_project())
    broken = {
        layout.task_name((LAYERS if case.has_profiles else INSPECT).name, case.name): case
        for case in found.broken
    }

    def optional_steps() -> Iterator[Step]:
        for case in found.cases:
            yield from (step for step in ModelSteps(case, targets).optional() if step.name not in steps)
            if layout.task_name(SCHEDULE.name, case.name) in steps:
                yield from split_steps(case, targets)

    warnings = [*found.warnings, *profiles.warnings]
    if checks.unused:
        warnings.append(describe_unused(checks.unused))
    return Plan(
        steps, broken, warnings, optional_steps, checks.baseline, found.config, unused_entries=checks.unused
    )


def possible_tasks(case: BrokenCase, selector: str) -> Iterator[str]:
    """Yields every name by which `selector` might mean a task of a case that is broken."""
    _, named, named_target = layout.split_task_name(selector)
    for name in (case.name, named) if layout.is_of_case(named, case.name) else (case.name,):
        for stage in (
            CONVERT,
            CUT,
            INSPECT,
            QUANTIZE,
            REFERENCE,
            CHIPS,
            METIS,
            LAYERS,
            SCHEDULE,
            PARTS,
            SPLIT,
            PIPELINE,
        ):
            yield layout.task_name(stage.name, name)
        for stage in (COMPILE, CODEGEN, FIRMWARE, EVALUATE, CHECK, OPERATORS, FIT, PROFILE, SPLIT):
            for target in (*built_in(), *boards(), *chips(), named_target):
                yield layout.task_name(stage.name, name, target)
    yield from (stage.name for stage in STAGES if case.has_profiles or stage not in (METIS, LAYERS, *MERGING))
