"""Gathers the figures of all cases after a run, and has the reports written if they could differ."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace

from edgebuild.engine.build import Build
from edgebuild.files import signature, write_atomically
from edgebuild.gate import baseline
from edgebuild.plan.stages import BINARY_EVALUATE, CHECK, COMPILE, EVALUATE, SCHEDULE
from edgebuild.project import layout
from edgebuild.report.results import Results
from edgebuild.report.rows import Row, make_row

_STAMP = f"{layout.PRIVATE}/reports"
_CODE = os.path.dirname(os.path.dirname(__file__)) + "/report"


def write_reports(results: Results, build: Build | None) -> None:
    is_whole = build is not None and build.covers_all(results.outcomes)
    if build:
        results.sort([*build.plan.broken, *build.plan.steps])
    stamp, _, rows = _last_stamp().partition("\n")
    if not (is_whole and results.is_idle and stamp == _stamp(results, rows)):
        from edgebuild.report import documents  # an idle run does without its imports

        if build:
            results.current = _current_tasks(results, build)
        rows = documents.write_all(results, list(_rows(results, build)) if build else [])
        write_atomically(_STAMP, f"{_stamp(results, rows)}\n{rows}" if is_whole else "")
    results.write(layout.REPORT, rows)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(layout.MARKDOWN, "rb") as source, open(summary, "ab") as target:
            target.write(source.read() + b"\n")


def _last_stamp() -> str:
    with contextlib.suppress(OSError, ValueError), open(_STAMP, encoding="ascii") as file:
        return file.read()
    return ""


def _stamp(results: Results, rows: str) -> str:
    """Hashes all that the reports of a whole run depend on, if no task's outputs change."""
    code = (
        entry.path for folder in (_CODE, f"{_CODE}/page") for entry in os.scandir(folder) if entry.is_file()
    )
    files = (*map(_size_and_time, layout.DOCUMENTS), *map(signature, (baseline.FILE, *sorted(code))))
    facts = ("\n".join(sorted(results.outcomes)), results.all_warnings(), results.succeeded, *files)
    return hashlib.sha256((ascii(facts) + rows).encode()).hexdigest()


def _size_and_time(path: str) -> tuple[int, int] | None:
    """Returns what stays the same when a document is set aside during a run, unlike its signature."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _rows(results: Results, build: Build) -> Iterator[Row]:
    plan = build.plan
    for broken in plan.broken.values():
        yield Row(broken.name, target="", kind="broken", status="failed", message=broken.problem)
    for name, step in plan.steps.items():
        if (
            step.stage.name not in (COMPILE.name, EVALUATE.name, SCHEDULE.name)
            or step.stage is BINARY_EVALUATE
        ):
            continue
        _, case, target = layout.split_task_name(name)
        task = _evaluation_of(build, results, case, target) if step.stage is COMPILE else None
        task = task or name
        is_judged = task != name or step.stage is EVALUATE
        check = plan.steps.get(layout.task_name(CHECK.name, case, target)) if is_judged else None
        figures = (build.record(task) or {}).get("figures")
        before = plan.baseline.get(f"{case}@{target}")
        row = make_row(task, figures, task not in results.current, before, check, results)
        row.family = step.family[-1].rpartition("+")[0] if step.family else ""
        yield replace(row, kind="platform") if step.stage is COMPILE else row


def _evaluation_of(build: Build, results: Results, case: str, platform: str) -> str | None:
    """Returns the task that evaluates a binary, if it has ever been asked for."""
    step = build.plan.steps.get(layout.task_name(EVALUATE.name, case, platform))
    if step and step.stage is BINARY_EVALUATE and (step.name in results.outcomes or build.record(step.name)):
        return step.name
    return None


def _current_tasks(results: Results, build: Build) -> set[str]:
    """Returns the planned tasks whose outputs are those of the project as it is now."""
    current: set[str] = set()
    for name, step in build.plan.steps.items():
        outcome = results.outcomes.get(name)
        if outcome is None or outcome.status == "skipped":
            is_current = not build.forecast(name)
        elif outcome.status == "failed":
            is_current = False
        else:  # `doit -s` runs a task without those before it
            is_current = step.stage.tolerant or current.issuperset(step.after)
        if is_current:
            current.add(name)
    return current
