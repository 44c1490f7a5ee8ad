"""The live view at a terminal: a bar for the run and a line for each task at work."""

from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    Task,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from edgebuild import progress
from edgebuild.project import layout


class _InnerProgress(ProgressColumn):
    def render(self, task: Task) -> RenderableType:
        if not (news := progress.latest(layout.progress_path(task.description))):
            return Text()
        done, total, doing = news
        row = Table.grid(padding=(0, 1))
        count = f"{done}/{total}" if total else str(done)
        row.add_row(ProgressBar(total or None, done, width=20), Text(f"{doing}: {count}"))
        return row


class LiveProgress:
    def __init__(self, stream: TextIO, total: int) -> None:
        console = Console(file=stream)
        self._running = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            _InnerProgress(),
            console=console,
        )
        self._overall = Progress(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=console)
        self._bar = self._overall.add_task("", total=total)
        self._rows: dict[str, TaskID] = {}
        self._live = Live(
            Group(self._running, self._overall),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def start(self, task: str, done: int) -> None:
        self._rows[task] = self._running.add_task(task, total=None)
        self._overall.update(self._bar, completed=done)

    def end(self, task: str, line: str, done: int) -> None:
        if task in self._rows:
            self._running.remove_task(self._rows.pop(task))
        self._overall.update(self._bar, completed=done)
        self._live.console.print(Text.from_ansi(line), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
