"""A check for each case and board that has a budget or a baseline."""

from collections.abc import Iterator
from typing import Any

from edgebuild.errors import InputError
from edgebuild.gate import baseline
from edgebuild.plan.stages import CHECK, CODEGEN, EVALUATE, make_step
from edgebuild.project import layout
from edgebuild.project.discovery import Case
from edgebuild.project.keys.budgets import limits_for
from edgebuild.step import Step


class CheckSteps:
    def __init__(self) -> None:
        self.baseline: dict[str, Any] = {}
        self._problem: str | None = None  # with the baseline; it fails every check
        try:
            self.baseline = baseline.read()
        except InputError as error:
            self._problem = str(error)

    def of_case(self, case: Case) -> Iterator[Step]:
        given = case.settings
        if not given.model or not (given.require or self.baseline or self._problem):
            return
        for board in given.boards:
            limits = limits_for(given.require or {}, board)
            before = self.baseline.get(f"{case.name}@{board}")
            if not (limits or before or self._problem):
                continue
            settings = {
                "board": board,
                "require": limits,
                "baseline": before,
                "regression": given.regression or {},
            }
            inputs = {
                "evaluation": f"{layout.task_folder(EVALUATE.name, case.name, board)}/evaluation.json",
                "layers": f"{layout.task_folder(CODEGEN.name, case.name, board)}/layers.json",
            }
            after = (layout.task_name(stage.name, case.name, board) for stage in (EVALUATE, CODEGEN))
            step = make_step(CHECK, case, board, settings, inputs, (), ("check.json",), *after)
            yield step._replace(problem=self._problem)
