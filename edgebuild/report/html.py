"""report.html: the page's three files and its data in one. The script builds all that is shown, as text."""

import base64
import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

from edgebuild.figures import FIGURES, LABELS, show
from edgebuild.files import read_json
from edgebuild.gate.judge import Verdict
from edgebuild.project import layout
from edgebuild.report.results import Outcome, Results
from edgebuild.report.rows import Row

MAX_LOG_BYTES = 6000
MAX_LAYERS = 400  # of one model; the page stays small with long unrolled ones

_PAGE = Path(__file__).with_name("page")


def page(results: Results, rows: Sequence[Row]) -> str:
    """Returns the text of report.html."""
    cases = {layout.decode(case): _case(case) for case in {row.case for row in rows}}
    data = {
        "headline": results.headline,
        "succeeded": results.succeeded,
        "error": results.error,
        "warnings": results.all_warnings(),
        "figures": list(LABELS.values()),
        "rows": [_row(row) for row in rows],
        "failures": [_failure(outcome) for outcome in results.failures()],
        "cases": {name: charts for name, charts in cases.items() if charts},
    }
    script = _page_file("page.js")
    return Template(_page_file("page.html")).substitute(
        style=_page_file("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":"), sort_keys=True).replace("<", "\\u003c"),
    )


def _page_file(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _failure(outcome: Outcome) -> dict[str, str]:
    _, case, _ = layout.split_task_name(outcome.name)
    return {
        "task": layout.decode(outcome.name),
        "case": layout.decode(case),
        "message": outcome.reason,
        "log": _log(outcome.name) if outcome.seconds else "",
    }


def _stored(stage: str, case: str, target: str | None, file: str, *keys: str) -> dict[str, Any]:
    """Reads those keys of a task's output, or nothing if it is absent or damaged."""
    try:
        content = read_json(f"{layout.task_folder(stage, case, target)}/{file}")
        return {key: content[key] for key in keys}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _row(row: Row) -> dict[str, Any]:
    keys = ("name", "target", "kind", "status", "message", "timing", "reference")
    facts = {key: getattr(row, key) for key in keys}
    facts["cells"] = [_cell(verdict, row.timing) for verdict in row.verdicts]
    if row.verdicts:
        facts |= _board_charts(row.case, row.target)
    return facts


def _cell(verdict: Verdict, timing: str) -> dict[str, Any]:
    return {
        "value": verdict.value,
        "text": "" if verdict.value is None else show(verdict.figure, verdict.value),
        "timing": timing if FIGURES[verdict.figure].is_timed else "",
        "limit": verdict.limit,
        "budget": "" if verdict.limit is None else show(verdict.figure, verdict.limit),
        "change": verdict.change,
        "failed": bool(verdict.problems),
    }


def _board_charts(case: str, board: str) -> dict[str, Any]:
    """Gathers the data for the charts of a case on a board."""
    charts = _stored("codegen", case, board, "layers.json", "arena", "layers", "buffers")
    if len(charts.get("layers", ())) > MAX_LAYERS:
        charts["layers"] = sorted(charts["layers"], key=lambda layer: -layer["operations"])[:MAX_LAYERS]
        charts["buffers"] = []
    charts |= _stored("evaluate", case, board, "evaluation.json", "confusion")
    regions = _stored("firmware", case, board, "memory.json", "flash", "ram")
    charts["memory"] = {
        name: {key: region[key] for key in ("used", "size", "parts")} for name, region in regions.items()
    }
    return charts


def _case(case: str) -> dict[str, Any]:
    """Gathers the data for the charts that belong to no board."""
    found = {
        "quantize": _stored("quantize", case, None, "quantize.json", "layers"),
        "schedule": _stored(
            "schedule", case, None, "schedule.json", "stages", "bottleneck_s", "optimal", "emulated_types"
        ),
    }
    return {stage: chart for stage, chart in found.items() if chart}


def _log(task: str) -> str:
    with contextlib.suppress(OSError), open(layout.log_path(task), "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
        return file.read().decode(errors="replace")
    return ""
