"""One row of the reports: a case on a board or a platform."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgebuild.gate.judge import Verdict, judge
from edgebuild.project import layout
from edgebuild.report.results import Outcome, Results

_KINDS = {"evaluate": "board", "compile": "platform", "schedule": "schedule"}


@dataclass
class Row:
    case: str  # as in task names
    target: str
    kind: str  # board, platform, schedule or broken
    status: str  # passed, failed, stale or not built
    message: str = ""
    timing: str = ""
    reference: str = ""
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def name(self) -> str:
        return layout.decode(self.case)


def make_row(
    task: str, figures: Any, is_stale: bool, rules: Mapping[str, Any], results: Results, check: str | None
) -> Row:
    """Makes a task's row. `figures` are those of the task's last success, `rules` its check's settings."""
    stage, case, target = layout.split_task_name(task)
    row = Row(case, target or "hosts", _KINDS[stage], "stale" if is_stale else "passed")
    if not os.path.isdir(layout.task_folder(stage, case, target)):  # removed after a failure, or set aside
        row.status = "stale" if figures and is_stale else "not built"
    if isinstance(figures, dict):
        if "reference" in figures:
            row.reference = figures["reference"] or "not verified"
        if now := figures.get("gate"):
            row.timing = now["timing"]
            row.verdicts = judge(
                target, now, rules.get("require", {}), rules["baseline"], rules.get("regression", {})
            )
    if problems := [problem for verdict in row.verdicts for problem in verdict.problems]:
        row.status = "stale" if is_stale else "failed"
        row.message = "\n".join(problems)
    if failure := _failure(results, task, check):
        row.status = "failed"
        row.message = failure.reason
    return row


def _failure(results: Results, task: str, check: str | None) -> Outcome | None:
    """Finds what failed: the task, one that it waited for, or else its check."""
    own = results.outcomes.get(task)
    cause = own.cause if own else None
    for name in (task, cause, check):
        outcome = results.outcomes.get(name) if name else None
        if outcome and outcome.status == "failed":
            return outcome
    return None
