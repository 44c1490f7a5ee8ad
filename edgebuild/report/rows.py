"""One row of the reports: a case on a board or a platform."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from edgebuild.figures import Entry, Figure, worth_showing
from edgebuild.gate.judge import Verdict, judge
from edgebuild.project import layout
from edgebuild.report.results import NEVER_RAN, NOT_VERIFIED, Outcome, Results, is_unverified

_KINDS = {"evaluate": "board", "compile": "platform", "schedule": "schedule"}


class Check(Protocol):
    """The step that judges a task's figures."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def problem(self) -> str | None: ...


@dataclass
class Row:
    case: str  # as in task names
    target: str
    kind: str  # board, platform, schedule or broken
    status: str  # passed, not verified, failed, stale or not built
    message: str = ""
    timing: str = ""
    reference: str = ""
    validation: str = ""  # how well an estimated time is known
    verdicts: list[Verdict] = field(default_factory=list)
    metrics: Mapping[str, bool] = field(default_factory=dict)  # for each, whether higher is better
    family: str = ""  # the case whose folder it is a variant of, if there are several

    @property
    def name(self) -> str:
        return layout.decode(self.case)

    @property
    def timing_in_full(self) -> str:
        return f"{self.timing}, {self.validation}" if self.validation else self.timing

    def verdicts_on(self, figures: Sequence[Figure]) -> list[Verdict]:
        """Returns one for each figure, or none if the row has no figures."""
        own = {verdict.figure: verdict for verdict in self.verdicts}
        lacking = (Verdict(figure.key, None, None, None, None, []) for figure in figures if own)
        return [own.get(verdict.figure, verdict) for verdict in lacking]


def shown_figures(rows: Sequence[Row]) -> list[Figure]:
    """Lists the figures that get a column in a table of these rows."""
    return worth_showing(
        {"metrics": row.metrics, **{verdict.figure: verdict.value for verdict in row.verdicts}}
        for row in rows
    )


def make_row(
    task: str, figures: Any, is_stale: bool, before: Entry | None, check: Check | None, results: Results
) -> Row:
    """Makes a task's row. `figures` are those of its last success, and `before` its entry in the baseline."""
    stage, case, target = layout.split_task_name(task)
    row = Row(case, target or "hosts", _KINDS[stage], "passed")
    if isinstance(figures, dict):
        if "reference" in figures:
            row.reference = figures["reference"] or NOT_VERIFIED
        if now := figures.get("gate"):
            rules = check.settings if check else {}
            row.timing = now["timing"]
            row.metrics = now.get("metrics", {})
            row.validation = now.get("validation") or ""
            row.verdicts = judge(target, now, rules.get("require", {}), before, rules.get("regression", {}))
    problems = [problem for verdict in row.verdicts for problem in verdict.problems]
    if row.verdicts and check and check.problem and not before:  # unless `doit baseline` has just mended it
        problems.append(check.problem)
    row.message = "\n".join(problems)

    has_outputs = os.path.isdir(layout.task_folder(stage, case, target))  # not after a failure, or set aside
    if is_stale and (has_outputs or figures):
        row.status = "stale"
    elif problems:
        row.status = "failed"
    elif not has_outputs:
        row.status = "not built"
    elif is_unverified(figures):
        row.status = NOT_VERIFIED
        row.message = NEVER_RAN
    if failure := _failure(results, task, check.name if check else None):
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
