"""doit's reporter: live progress at a terminal, plain lines elsewhere, and the summary."""

import os
from typing import TYPE_CHECKING, Any, TextIO

from doit.reporter import ZeroReporter
from doit.task import Task

from edgebuild.engine import events
from edgebuild.engine.build import PlannedTask, StageGroup
from edgebuild.engine.selection import with_dependencies
from edgebuild.report.results import Results
from edgebuild.report.summary import paint, summary

if TYPE_CHECKING:
    from edgebuild.report.progress import LiveProgress


class Reporter(ZeroReporter):
    desc = "progress and a summary table"

    def __init__(self, outstream: TextIO, results: Results) -> None:
        super().__init__(outstream, {})
        self._results = results
        self._is_live = outstream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        self._colour = self._is_live and not os.environ.get("NO_COLOR")
        self._progress: LiveProgress | None = None

    def initialize(self, tasks: dict[str, Task], selected_tasks: list[str]) -> None:
        self._tasks, self._selected = tasks, selected_tasks

    def execute_task(self, task: Task) -> None:
        if self._is_live and self._progress is None:
            from edgebuild.report.progress import LiveProgress

            needed = with_dependencies(self._tasks, self._selected)
            total = sum(not isinstance(self._tasks[name], StageGroup) for name in needed)
            self._progress = LiveProgress(self.outstream, total)
        if self._progress:
            self._progress.start(task.name, len(self._results.outcomes))

    def add_success(self, task: Task) -> None:
        outcome = self._results.outcomes[task.name]
        line = f"{paint(f'{outcome.status:<7}', outcome.status, self._colour)} {task.name}"
        if outcome.seconds:
            line += f" ({outcome.seconds:.1f} s)"
        if outcome.status != "skipped":
            code = task.problem_code if isinstance(task, PlannedTask) else None
            events.send("task", name=task.name, line=line, code=code)
        if self._progress:
            self._progress.end(task.name, line, len(self._results.outcomes))
        else:
            print(line, file=self.outstream, flush=True)

    def add_failure(self, task: Task, fail: Any) -> None:
        self.add_success(task)

    def runtime_error(self, msg: str) -> None:
        self._results.error = msg

    def complete_run(self) -> None:
        if self._progress:
            self._progress.close()
        print(summary(self._results, self._colour), end="", file=self.outstream, flush=True)
