"""The reports for people and for CI: Markdown, CSV and JUnit. Users' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from edgebuild.figures import FIGURES, Figure, figure_named, show
from edgebuild.files import write_atomically
from edgebuild.gate.judge import Verdict, as_json
from edgebuild.project import layout
from edgebuild.report import html
from edgebuild.report.results import NEVER_RAN, NOT_VERIFIED, Outcome, Results
from edgebuild.report.rows import Row, shown_figures

# GitHub shows at most 1 MiB of a step's summary, and 65,536 characters of a comment.
MAX_ROWS = 150
MAX_FAILURES = 15
MAX_MESSAGE = 2000

_JUNIT_TAGS = {"failed": "failure", "skipped": "skipped"}


def write_all(results: Results, rows: list[Row]) -> str:
    """Writes every document, and returns the rows as JSON, for report.json."""
    rows.sort(key=lambda row: (row.status != "failed", row.name, row.kind, row.target))
    write_atomically(layout.MARKDOWN, "\n".join(markdown(results, rows)) + "\n")
    write_atomically(layout.CSV, table(rows))
    write_atomically(layout.JUNIT, junit(results))
    write_atomically(layout.PAGE, html.page(results, rows))
    return json.dumps(list(map(_record, rows)))


def _record(row: Row) -> dict[str, Any]:
    return {
        "case": row.name,
        "target": row.target,
        "kind": row.kind,
        "status": row.status,
        "timing": row.timing or None,
        "validation": row.validation or None,
        "figures": as_json(row.verdicts),
    }


def _inline(text: str) -> str:
    """Escapes Markdown's syntax as references to characters. Inside a word, `_` and `@` are no syntax."""
    special = r"[^\w ,./+%:@-]|(?<![^\W_])[_@]|_(?![^\W_])"
    return re.sub(special, lambda match: f"&#{ord(match[0]) if match[0].isprintable() else 0xFFFD};", text)


def _fenced(text: str) -> str:
    """Makes a block of code whose fence is longer than any run of backticks in it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    if len(text) > MAX_MESSAGE:
        text = text[:MAX_MESSAGE] + " ..."
    return f"{fence}text\n{text}\n{fence}"


def _cell(row: Row, verdict: Verdict) -> str:
    text = "-" if verdict.value is None else show(verdict.figure, verdict.value)
    if figure_named(verdict.figure).is_timed and verdict.value is not None and row.timing != "measured":
        text += f" {row.timing_in_full}"
    if verdict.change:
        text += f" ({verdict.change})"
    if verdict.limit is not None:
        text += f", budget {show(verdict.figure, verdict.limit)}"
    return f"**{text}**" if verdict.problems and text != "-" else text


def markdown(results: Results, rows: Sequence[Row]) -> Iterator[str]:
    """Yields the lines of report.md."""
    failed = results.failures()
    yield from (f"## edgebuild: {results.headline}", "")
    if results.error:
        yield from (_fenced(results.error), "")
    for outcome in failed[:MAX_FAILURES]:
        yield from (f"### {_inline(layout.decode(outcome.name))}", "", _fenced(outcome.reason), "")
    if len(failed) > MAX_FAILURES:
        yield from (f"{len(failed) - MAX_FAILURES} more failures are in report.html.", "")
    figures = shown_figures(rows)
    if rows:
        yield f"| Case | Target | Status | {' | '.join(figure.label for figure in figures)} |"
        yield "|---|---|---|" + "--:|" * len(figures)
    for row in rows[:MAX_ROWS]:
        cells = [_cell(row, verdict) for verdict in row.verdicts_on(figures)] or [""] * len(figures)
        target = _inline(row.target)
        if row.kind == "platform":
            target += " (binary)"
        yield f"| {_inline(row.name)} | {target} | {row.status} | {' | '.join(cells)} |"
    if len(rows) > MAX_ROWS:
        yield from ("", f"{len(rows) - MAX_ROWS} more rows are in report.html and report.csv.")


def _literal(text: str) -> str:
    """Puts a quote before text that a spreadsheet would take for a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def table(rows: Sequence[Row]) -> str:
    """Returns the text of report.csv."""
    usual = list(FIGURES.values())
    metrics = [figure for figure in shown_figures(rows) if figure.key not in FIGURES]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            "case",
            "target",
            "kind",
            "status",
            "timing",
            *_headings(usual),
            "reference",
            "message",
            *_headings(metrics),
        ]
    )
    for row in rows:
        words = map(_literal, (row.name, row.target, row.kind, row.status, row.timing))
        writer.writerow(
            [*words, *_numbers(row, usual), row.reference, _literal(row.message), *_numbers(row, metrics)]
        )
    return text.getvalue()


def _headings(figures: Sequence[Figure]) -> list[str]:
    names = (figure.key + figure.unit.csv_suffix for figure in figures)
    return [name + ending for name in names for ending in ("", "_limit", "_baseline")]


def _numbers(row: Row, figures: Sequence[Figure]) -> list[float | None]:
    verdicts = row.verdicts_on(figures)
    numbers = [number for one in verdicts for number in (one.value, one.limit, one.baseline)]
    return numbers or [None] * (3 * len(figures))


def _legal(text: str) -> str:
    """Replaces the characters that XML forbids."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def junit(results: Results) -> str:
    """Returns junit.xml: one test for each task, and an error if the run as a whole went wrong."""
    totals = results.totals()
    trouble = results.error or ("" if results.complete else "the run was stopped early")
    errors = 1 if trouble else 0
    counts = {
        "tests": str(len(results.outcomes) + errors),
        "failures": str(totals["failed"]),
        "errors": str(errors),
        "skipped": str(totals["skipped"] + results.unverified),
        "time": f"{sum(outcome.seconds for outcome in results.outcomes.values()):.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="edgebuild")
    for outcome in results.outcomes.values():
        if outcome.is_unverified:
            suite.append(_test_case(outcome._replace(reason=f"{NOT_VERIFIED}: {NEVER_RAN}"), "skipped"))
        else:
            suite.append(_test_case(outcome, _JUNIT_TAGS.get(outcome.status)))
    if trouble:
        suite.append(_test_case(Outcome("doit", "failed", 0, trouble), "error"))
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _test_case(outcome: Outcome, tag: str | None) -> ElementTree.Element:
    """Makes a task's test, with its reason under `tag` if it did not pass."""
    stage, _, _ = layout.split_task_name(outcome.name)
    name = layout.decode(outcome.name)
    test = ElementTree.Element(
        "testcase", classname=_legal(stage), name=_legal(name), time=f"{outcome.seconds:.3f}"
    )
    if tag:
        reason = _legal(outcome.reason)
        ElementTree.SubElement(test, tag, message=reason[:MAX_MESSAGE]).text = reason
    return test
