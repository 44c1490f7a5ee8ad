"""report.html: the page's files and its data in one. The scripts build all that is shown, as text."""

import base64
import contextlib
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from edgebuild.figures import Figure, figure_named, show
from edgebuild.files import read_json
from edgebuild.gate.judge import Verdict
from edgebuild.project import layout
from edgebuild.report.results import Outcome, Results
from edgebuild.report.rows import Row, shown_figures

MAX_LOG_BYTES = 6000
MAX_LAYERS = 1200  # of one model; the page stays small with long unrolled ones

_QUANTIZE_KEYS = ("layers", "error_shares", "output_error", "alternatives", "parameter_bytes")
_PIPELINE_KEYS = (
    "predicted_throughput",
    "measured_throughput",
    "required_throughput",
    "stages",
    "timeline",
    "remarks",
)
_SCRIPTS = ("elements", "overview", "costs", "pipeline", "quality", "variants", "page")
_QUALITY_KEYS = ("confusion", "roc", "predictions", "worst")
_PAGE = Path(__file__).with_name("page")


def page(results: Results, rows: Sequence[Row]) -> str:
    """Returns the text of report.html."""
    cases = {layout.decode(case): _case(results, case) for case in {row.case for row in rows}}
    figures = shown_figures(rows)
    data = {
        "headline": results.headline,
        "succeeded": results.succeeded,
        "error": results.error,
        "warnings": results.all_warnings(),
        "figures": [figure.label for figure in figures],
        "keys": [figure.key for figure in figures],
        "higher_is_better": [figure.key for figure in figures if figure.higher_is_better],
        "skipped": [
            _skipped(outcome) for outcome in results.outcomes.values() if outcome.status == "skipped"
        ],
        "rows": [_row(results, row, figures) for row in rows],
        "failures": [_failure(outcome) for outcome in results.failures()],
        "cases": {name: charts for name, charts in cases.items() if charts},
    }
    script = "\n".join(_page_file(f"{name}.js") for name in _SCRIPTS)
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


def _skipped(outcome: Outcome) -> dict[str, str]:
    _, case, _ = layout.split_task_name(outcome.name)
    return {"task": layout.decode(outcome.name), "case": layout.decode(case), "reason": outcome.reason}


def _stored(
    results: Results, task: str, file: str, *keys: str, optional: Sequence[str] = ()
) -> dict[str, Any]:
    """Reads those keys of a task's output; nothing unless the task is up to date and the file sound."""
    if task not in results.current:
        return {}
    try:
        content = read_json(f"{layout.task_folder(*layout.split_task_name(task))}/{file}")
        return {key: content[key] for key in keys} | {key: content[key] for key in optional if key in content}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _row(results: Results, row: Row, figures: Sequence[Figure]) -> dict[str, Any]:
    keys = ("name", "target", "kind", "status", "message", "timing", "reference")
    facts = {key: getattr(row, key) for key in keys}
    facts["family"] = layout.decode(row.family)
    facts["cells"] = [_cell(verdict, row.timing_in_full) for verdict in row.verdicts_on(figures)]
    # The code and the firmware may be newer than a stale row's figures.
    if row.verdicts and layout.task_name("evaluate", row.case, row.target) in results.current:
        facts |= _board_charts(results, row)
    return facts


def _cell(verdict: Verdict, timing: str) -> dict[str, Any]:
    return {
        "value": verdict.value,
        "text": "" if verdict.value is None else show(verdict.figure, verdict.value),
        "timing": timing if figure_named(verdict.figure).is_timed and verdict.value is not None else "",
        "limit": verdict.limit,
        "budget": "" if verdict.limit is None else show(verdict.figure, verdict.limit),
        "change": verdict.change,
        "failed": bool(verdict.problems),
    }


def _board_charts(results: Results, row: Row) -> dict[str, Any]:
    """Gathers the data for the charts of a case on a board or a platform."""

    def stored(stage: str, file: str, *keys: str) -> dict[str, Any]:
        return _stored(results, layout.task_name(stage, row.case, row.target), file, *keys)

    is_board = row.kind == "board"
    charts = stored(
        "codegen" if is_board else "compile",
        "layers.json",
        "arena",
        "state",
        "layers",
        "buffers",
        "tradeoffs",
    )
    charts["layer_count"] = len(charts.get("layers", ()))
    for number, layer in enumerate(charts.get("layers", ()), 1):
        layer["number"] = number
    if charts["layer_count"] > MAX_LAYERS:
        charts["layers"] = sorted(charts["layers"], key=lambda layer: -layer["operations"])[:MAX_LAYERS]
        charts["buffers"] = []
    evaluation = layout.task_name("evaluate", row.case, row.target)
    charts |= _stored(results, evaluation, "evaluation.json", optional=_QUALITY_KEYS)
    if is_board and (memory := stored("firmware", "memory.json", "flash", "ram", "memory")):
        ram = next(verdict.value for verdict in row.verdicts if verdict.figure == "ram")
        charts["memory"] = _memory_chart(memory, ram)
    return charts


def _memory_chart(memory: Mapping[str, Any], ram_figure: float | None) -> dict[str, Any]:
    """Splits the table's flash and RAM into parts.

    The figure `ram` has the stack that the model used, where memory.json has all that is set aside for it.
    """
    flash, ram, data_bytes = memory["flash"], memory["ram"], memory["memory"]
    reserved_stack = ram["used"] - data_bytes
    ram_used = ram_figure or data_bytes
    ram_parts = dict(ram["parts"] or {"data": data_bytes, "stack": reserved_stack})
    ram_parts["stack"] += ram_used - ram["used"]
    flash_parts = flash["parts"] or {"code and constants": flash["used"]}
    return {
        "flash": {"used": flash["used"], "size": flash["size"], "parts": flash_parts},
        "ram": {"used": ram_used, "size": ram["size"], "parts": ram_parts},
        "reserved_stack": reserved_stack,
        "lacks_stack": ram_figure is None,
    }


def _case(results: Results, case: str) -> dict[str, Any]:
    """Gathers the data for the charts that belong to no board."""
    schedule_keys = ("stages", "bottleneck_s", "optimal", "emulated_types", "estimated_types")
    found = {
        "quantize": _stored(results, layout.task_name("quantize", case), "quantize.json", *_QUANTIZE_KEYS),
        "schedule": _stored(results, layout.task_name("schedule", case), "schedule.json", *schedule_keys),
        "pipeline": _stored(results, layout.task_name("pipeline", case), "pipeline.json", *_PIPELINE_KEYS),
        "chips": _chips(_stored(results, layout.task_name("chips", case), "chips.json", "chips")),
    }
    return {stage: chart for stage, chart in found.items() if chart}


def _chips(stored: Mapping[str, Any]) -> list[dict[str, Any]]:
    keys = ("chip", "fits", "latency", "validation", "flash", "flash_size", "ram", "ram_size", "lacks")
    return [
        {"time": fit["fits"] and show("latency", fit["latency"]), **{key: fit.get(key) for key in keys}}
        for fit in stored.get("chips", ())
    ]


def _log(task: str) -> str:
    with contextlib.suppress(OSError), open(layout.log_path(task), "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
        return file.read().decode(errors="replace")
    return ""
