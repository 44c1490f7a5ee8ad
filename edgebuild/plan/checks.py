"""A check for each case and board or binary that has a budget or a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from edgebuild.errors import InputError
from edgebuild.gate import baseline
from edgebuild.plan.stages import CHECK, CODEGEN, COMPILE, EVALUATE, make_step
from edgebuild.project import layout
from edgebuild.project.discovery import Case, Discovery
from edgebuild.project.keys.budgets import limits_for
from edgebuild.step import Step
from edgebuild.units import format_names


class CheckSteps:
    def __init__(self, found: Discovery) -> None:
        self.baseline: dict[str, Any] = {}
        self._problem: str | None = None  # with the baseline; it fails every check
        try:
            self.baseline = baseline.read()
        except InputError as error:
            self._problem = str(error)
        self.unused = _unused_entries(self.baseline, found)
        self._unused_by_board: dict[str, list[str]] = {}
        for key in self.unused:
            self._unused_by_board.setdefault(key.partition("@")[2], []).append(key)

    def of_case(self, case: Case) -> Iterator[Step]:
        given = case.settings
        if not given.model or not (given.require or self.baseline or self._problem):
            return
        for board in case.judged_on:
            is_binary = board in case.binaries
            limits = limits_for(given.require or {}, board, takes_shared=not (is_binary and given.boards))
            generating = COMPILE if is_binary else CODEGEN
            before = self.baseline.get(f"{case.name}@{board}")
            problem = self._problem or self._lost_entry(case, board)
            if not (limits or before or problem):
                continue
            settings = {
                "board": board,
                "require": limits,
                "baseline": before,
                "regression": given.regression or {},
            }
            inputs = {
                "evaluation": f"{layout.task_folder(EVALUATE.name, case.name, board)}/evaluation.json",
                "layers": f"{layout.task_folder(generating.name, case.name, board)}/layers.json",
            }
            after = (layout.task_name(stage.name, case.name, board) for stage in (EVALUATE, generating))
            step = make_step(CHECK, case, board, settings, inputs, (), ("check.json",), *after)
            yield step._replace(problem=problem)

    def _lost_entry(self, case: Case, board: str) -> str | None:
        """Says what is wrong if the case has no entry, and an unused one may be from its old name."""
        key = f"{case.name}@{board}"
        candidates = self._unused_by_board.get(board)
        if key in self.baseline or not candidates:
            return None
        return (
            f"{baseline.FILE} has no entry {key!r}, and no case builds for its {format_names(candidates)}; "
            "if the case was renamed, rename its entry too, or else accept its figures with `doit baseline`"
        )


def _unused_entries(entries: Mapping[str, Any], found: Discovery) -> list[str]:
    """Lists the entries whose case or board is gone. Those in a broken case's folder may yet be needed."""
    if not entries:
        return []
    built = {f"{case.name}@{board}" for case in found.cases for board in case.judged_on}
    broken = tuple(case.name + ending for case in found.broken for ending in "@/+")
    return sorted(key for key in entries if key not in built and not key.startswith(broken))


def describe_unused(keys: Sequence[str]) -> str:
    """Returns the warning about entries of the baseline that judge nothing."""
    return (
        f"{baseline.FILE} judges nothing by {format_names(keys)}, which no case builds; "
        "rename or delete that there, or run `doit baseline`"
    )
