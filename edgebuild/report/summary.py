"""The text that ends every run."""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from edgebuild.figures import Column, Figure, Summary, worth_showing
from edgebuild.gate.judge import judge
from edgebuild.project import layout
from edgebuild.report.results import NOT_VERIFIED, STATUSES, Outcome, Results
from edgebuild.table import align

# Past this many rows a table leaves out what was already up to date.
MAX_QUIET_ROWS = 60
MAX_PAGES = 12

_COLOURS = {"built": "32", "cached": "32", "fresh": "2", "failed": "1;31", "skipped": "33"}


def paint(text: str, status: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[status]}m{text}\x1b[0m" if colour else text


def summary(results: Results, colour: bool) -> str:
    outcomes = list(results.outcomes.values())
    sections = [
        list(_tasks(_worth_showing(outcomes), colour)),
        _quantized(_with_figures(outcomes, "quantize:")),
        _binaries(_with_figures(outcomes, "compile:")),
        _evaluations(_with_figures(outcomes, "evaluate:")),
        _changes(_with_figures(outcomes, "evaluate:"), results.baseline),
        _schedules(_with_figures(outcomes, "schedule:")),
        *_pages(results.pages),
        list(_unflashed(results.unflashed)),
        [f"warning: {text}" for text in results.all_warnings()],
        list(_failures(outcomes, colour)),
        [_totals(results)],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in sections if lines)


def _worth_showing(outcomes: list[Outcome]) -> list[Outcome]:
    if len(outcomes) > MAX_QUIET_ROWS:
        outcomes = [outcome for outcome in outcomes if outcome.status != "fresh"]
    return sorted(outcomes, key=_by_case)


def _with_figures(outcomes: list[Outcome], stage: str) -> list[Outcome]:
    return _worth_showing(
        [outcome for outcome in outcomes if outcome.figures and outcome.name.startswith(stage)]
    )


def _by_case(outcome: Outcome) -> tuple[bool, str, str]:
    _, case, target = layout.split_task_name(outcome.name)
    return not case, case, target


def _tasks(outcomes: list[Outcome], colour: bool) -> Iterator[str]:
    if not outcomes:
        return
    rows = [("Task", "Status", "Time", "Reason")]
    for outcome in outcomes:
        brief = outcome.reason.partition("\n")[0]
        if outcome.status == "failed" and len(brief) > 80:
            brief = brief[:77] + "..."
        rows.append(
            (outcome.name, outcome.status, f"{outcome.seconds:.1f} s" if outcome.seconds else "", brief)
        )
    heading, *lines = align(rows, "<<><")
    yield heading
    yield from (paint(line, outcome.status, colour) for line, outcome in zip(lines, outcomes, strict=True))


def _table(heading: list[str], rows: list[list[str]], alignment: str) -> list[str]:
    """Lays out a table, or nothing if it has no rows."""
    return align([heading, *rows], alignment) if rows else []


def _results(outcomes: list[Outcome]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields the case, the target and the figures of each task."""
    for outcome in outcomes:
        _, case, target = layout.split_task_name(outcome.name)
        yield case, target, outcome.figures or {}


def _quantized(outcomes: list[Outcome]) -> list[str]:
    rows = [[case, *figures["headline"]] for case, _, figures in _results(outcomes)]
    return _table(["Case", "Weights", "Quantised"], rows, "<<<")


def _binaries(outcomes: list[Outcome]) -> list[str]:
    rows = [
        [case, platform, figures["reference"] or NOT_VERIFIED, figures["remark"]]
        for case, platform, figures in _results(outcomes)
    ]
    return _table(["Case", "Platform", "Verified against", ""], rows, "<<<<")


def _value_column(figure: Figure) -> Column:
    def text(evaluated: Summary) -> str:
        value = evaluated["gate"].get(figure.key)
        return "-" if value is None else figure.unit.show(value)

    return Column(figure.label, text)


def _shown_figures(outcomes: list[Outcome]) -> list[Figure]:
    return worth_showing(figures["gate"] for _, _, figures in _results(outcomes))


def _kind_of_targets(outcomes: list[Outcome]) -> str:
    return "Target" if any(figures.get("is_binary") for _, _, figures in _results(outcomes)) else "Board"


def _evaluations(outcomes: list[Outcome]) -> list[str]:
    columns: list[Column] = []
    for figure in sorted(_shown_figures(outcomes), key=lambda figure: not figure.is_timed):  # times first
        columns += figure.columns or [_value_column(figure)]
    columns.append(Column("Verified against", lambda evaluated: evaluated["reference"] or NOT_VERIFIED, "<"))
    rows = [
        [case, board, *(column.text(figures) for column in columns)]
        for case, board, figures in _results(outcomes)
    ]
    heading = ["Case", _kind_of_targets(outcomes), *(column.heading for column in columns)]
    return _table(heading, rows, "<<" + "".join(column.alignment for column in columns))


def _changes(outcomes: list[Outcome], baseline: Mapping[str, Any]) -> list[str]:
    if not baseline:
        return []
    labels = {figure.key: figure.label for figure in _shown_figures(outcomes)}
    rows = []
    for case, board, figures in _results(outcomes):
        before = baseline.get(f"{case}@{board}")
        changes = dict.fromkeys(labels, "-")
        for verdict in judge(board, figures["gate"], limits={}, before=before, allowances={}):
            is_new = not before and verdict.value is not None
            if verdict.figure in labels:
                changes[verdict.figure] = verdict.change or ("new" if is_new else "-")
        rows.append([case, board, *changes.values()])
    return _table(
        ["Since the baseline", _kind_of_targets(outcomes), *labels.values()], rows, "<<" + ">" * len(labels)
    )


def _schedules(outcomes: list[Outcome]) -> list[str]:
    rows = [[case, str(figures["stages"]), figures["headline"]] for case, _, figures in _results(outcomes)]
    return _table(["Case", "Stages", "Schedule"], rows, "<><")


def _pages(pages: dict[str, str]) -> Iterator[list[str]]:
    for name, path in sorted(pages.items())[:MAX_PAGES]:
        with open(path, encoding="utf-8") as file:
            yield [name, *file.read().splitlines()]
    if len(pages) > MAX_PAGES:
        yield [f"{len(pages) - MAX_PAGES} more such tables are in their tasks' folders, as {path} is"]


def _unflashed(tasks: list[str]) -> Iterator[str]:
    if tasks:
        others = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
        yield f"notice: {min(tasks)}{others} did not run; to flash a board, name its task or add hardware=yes"


def _failures(outcomes: list[Outcome], colour: bool) -> Iterator[str]:
    by_message: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.status == "failed":
            by_message.setdefault(outcome.reason, []).append(outcome)
    for message, (first, *rest) in by_message.items():
        others = f" and {len(rest)} more" if rest else ""
        yield paint(f"error in {first.name}{others}:", "failed", colour)
        yield from (f"  {line}" for line in message.splitlines())
        if first.seconds and os.path.exists(log := layout.log_path(first.name)):
            yield f"  log: {log}"


def _totals(results: Results) -> str:
    totals = results.totals()
    counts = ", ".join(
        f"{totals[status]} {status}" for status in STATUSES if totals[status] or status == "built"
    )
    ending = f"; {results.unverified} {NOT_VERIFIED}" if results.unverified else ""
    if not results.complete:
        ending += "; stopped early"
    return f"Tasks: {counts} in {time.monotonic() - results.started:.1f} s{ending}"
