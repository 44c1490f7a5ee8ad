"""The figures of one case on one board or platform.

An entry in `FIGURES` is all that a figure needs for a budget, a baseline and a place in every report.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgebuild import units

Evaluation = Mapping[str, Any]  # the content of evaluation.json
Entry = Mapping[str, Any]  # the figures' values and how they were taken, as in baseline.json
Summary = Mapping[str, Any]  # what the task `evaluate` keeps for the terminal; see `summarize`

LAYER_FIGURES = ("operations", "flash", "ram")
LAYERS_FORMAT = 2  # since a layer's `ram` counts each byte once


@dataclass(frozen=True)
class Unit:
    """How values are written in a budget and shown in a report."""

    expected: str  # completes the sentence "... must be"
    spellings: units.Spellings
    show: Callable[[float], str]
    is_share: bool = False  # it is at most 1, and changes by points rather than by a share of itself
    csv_suffix: str = ""
    is_signed: bool = False


def _show_microseconds(value: float) -> str:
    digits = 4 if value < 1e6 else 7
    return f"{value / 1000:,.{digits}g} ms"


COUNT = Unit("a count such as 6000000 or 6 M", units.COUNT, "{:,.0f}".format)
BYTES = Unit("a size such as 48 KiB", units.BYTES, "{:,.0f} B".format)
MICROSECONDS = Unit(
    "a time with its unit, such as 120 ms", units.MICROSECONDS, _show_microseconds, csv_suffix="_us"
)
SHARE = Unit("a share such as 90% or 0.9", units.SHARE, lambda share: f"{share * 100:.4g}%", is_share=True)
RATIO = Unit("a number up to 1, such as 0.9", units.SHARE, "{:.4f}".format, is_share=True, is_signed=True)
NUMBER = Unit("a number", units.SHARE, "{:,.5g}".format, is_signed=True)
DECIBELS = Unit(
    "a ratio such as 12 dB", {"": 1, "db": 1}, "{:.2f} dB".format, csv_suffix="_db", is_signed=True
)


@dataclass(frozen=True)
class Column:
    """A column of the terminal's table of evaluations."""

    heading: str
    text: Callable[[Summary], str]
    alignment: str = ">"


@dataclass(frozen=True)
class Figure:
    key: str  # in `require`, `regression`, baseline.json and the reports
    label: str
    doc: str
    unit: Unit
    compute: Callable[[Evaluation], float | None]
    allowance: float = 0.01  # how much worse than the baseline it may get, unless `regression` says
    higher_is_better: bool = False
    why_missing: str = "it is not measured there"  # for when `compute` gives None
    layer_figure: str | None = None  # the one of LAYER_FIGURES that shows which layers are to blame
    is_timed: bool = False  # it comes from the trials' times, so it depends on the machine
    interval_key: str | None = None  # where an entry holds its confidence interval
    is_rare: bool = False  # tables for people leave it out unless some row has it
    columns: Sequence[Column] = ()  # at the terminal, in place of one with the value


def _mean_time(evaluation: Evaluation) -> float | None:
    """Returns the trials' microseconds. A binary that runs only in an emulator has none."""
    statistics = evaluation["trials_stats_in_usec"]
    return statistics["mean"] if statistics else None


def _mean_latency(evaluation: Evaluation) -> float | None:
    if evaluation["clock_hz"] and (count := evaluation.get("cycles") or evaluation["instructions"]):
        return round(count * 1e6 / evaluation["clock_hz"], 3)
    mean = _mean_time(evaluation)
    return None if mean is None else round(mean, 3)


def _ram_with_stack(evaluation: Evaluation) -> int | None:
    if evaluation["stack_in_memory"]:
        return evaluation["memory"]
    if evaluation["stack"] is None:
        return None
    return evaluation["memory"] + evaluation["stack"]


def describe_timing(record: Mapping[str, Any]) -> str:
    """Says how the times in a record came about and, of an estimate, how well that is known."""
    if not record["clock_hz"]:
        return record.get("timing", "measured")
    text = f"{record.get('timing', 'emulated')} at {record['clock_hz'] / 1e6:g} MHz"
    return f"{text} ({record['validation']})" if record.get("validation") else text


def _column(heading: str, key: str, show: Callable[[Any], str]) -> Column:
    """Makes a column that shows one key of the summary."""
    return Column(heading, lambda summary: "-" if summary[key] is None else show(summary[key]))


_FIGURES = (
    Figure(
        key="instructions",
        label="Instructions",
        doc="The instructions of one inference",
        unit=COUNT,
        compute=lambda evaluation: evaluation["instructions"],
        why_missing="only the qemu-* boards, the chips and emulated binaries count instructions",
        layer_figure="operations",
    ),
    Figure(
        key="latency",
        label="Latency",
        doc="The trials' mean time; a chip's cycles, or a `qemu-*` board's instructions, over the clock",
        unit=MICROSECONDS,
        compute=_mean_latency,
        allowance=0.25,
        why_missing="a binary is timed only on a machine that runs it without an emulator",
        layer_figure="operations",
        is_timed=True,
        interval_key="interval",
        columns=(
            _column("Time", "usec", lambda usec: f"{usec / 1000:.3f} ms"),
            Column("Timing", describe_timing, "<"),
        ),
    ),
    Figure(
        key="flash",
        label="Flash",
        doc="The whole firmware's code and constants; the size of a binary's object file",
        unit=BYTES,
        compute=lambda evaluation: evaluation["storage"],
        layer_figure="flash",
        columns=(_column("Flash", "storage", units.format_bytes),),
    ),
    Figure(
        key="ram",
        label="RAM",
        doc="The whole firmware's data, with the arena and the deepest stack; a binary's arena",
        unit=BYTES,
        compute=_ram_with_stack,
        why_missing="its stack is not measured",
        layer_figure="ram",
        columns=(_column("RAM", "memory", units.format_bytes), _column("Stack", "stack", units.format_bytes)),
    ),
    Figure(
        key="accuracy",
        label="Accuracy",
        doc="Top-1 accuracy on `data`",
        unit=SHARE,
        compute=lambda evaluation: evaluation["accuracy"],
        allowance=0.005,
        higher_is_better=True,
        why_missing="that takes `data` with class labels",
        columns=(_column("Accuracy", "accuracy", "{:.1%}".format),),
    ),
    Figure(
        key="cycles",
        label="Cycles",
        doc="The estimated cycles of one inference on a chip",
        unit=COUNT,
        compute=lambda evaluation: evaluation.get("cycles"),
        why_missing="only chips, such as stm32l4r5, estimate cycles",
        layer_figure="operations",
        is_rare=True,
    ),
)
FIGURES = {figure.key: figure for figure in _FIGURES}
LABELS = {figure.key: figure.label for figure in _FIGURES}


def _metric(key: str, label: str, doc: str, unit: Unit, higher_is_better: bool = True) -> Figure:
    return Figure(
        key,
        label,
        doc,
        unit,
        compute=lambda evaluation: evaluation["metrics"][key],
        allowance=0.005 if unit.is_share else 0.01,
        higher_is_better=higher_is_better,
        why_missing=f"that takes `data`, {key} among the case's `metrics`, and outputs that give it a value",
        is_rare=True,
    )


_METRICS = (
    *(
        _metric(f"top{k}", f"Top-{k}", f"How often the label is among the {k} best", SHARE)
        for k in range(2, 11)
    ),
    _metric("balanced_accuracy", "Balanced accuracy", "The mean recall of the classes that occur", SHARE),
    _metric("precision", "Precision", "Of class 1 if there are two, or else the classes' mean", SHARE),
    _metric("recall", "Recall", "Likewise", SHARE),
    _metric("f1", "F1", "Likewise", RATIO),
    _metric("auc", "AUC", "The area under the ROC curve; the mean of each class against the rest", RATIO),
    _metric("mae", "MAE", "The mean absolute error", NUMBER, higher_is_better=False),
    _metric(
        "rmse", "RMSE", "The mean of each output's root mean squared error", NUMBER, higher_is_better=False
    ),
    _metric("r2", "R\N{SUPERSCRIPT TWO}", "The mean of each output's coefficient of determination", RATIO),
    _metric("snr", "SNR", "The targets' power over that of the errors", DECIBELS),
    _metric("cosine", "Cosine", "The mean cosine between a sample's output and its target", RATIO),
    _metric("mean_iou", "Mean IoU", "The classes' mean intersection over union, over all pixels", RATIO),
    _metric("map", "mAP", "COCO's mean average precision, at overlaps from 0.5 to 0.95", RATIO),
    _metric("map50", "mAP50", "The same at an overlap of 0.5", RATIO),
)
# Those that a case has only if its `metrics` names them.
METRICS = {figure.key: figure for figure in _METRICS}
# What an entry holds beside its figures. `metrics` says of each that it has whether higher is better.
OTHER_KEYS = (
    "interval",
    "timing",
    "machine",
    "toolchain",
    "validation",
    "metrics",
    "layers",
    "fused",
    "layers_format",
)


def figure_named(key: str, higher_is_better: bool = True) -> Figure:
    """Returns one of our figures, or else a metric of the user's that has this direction."""
    return FIGURES.get(key) or METRICS.get(key) or _metric(key, key, "", NUMBER, higher_is_better)


def figures_of(*entries: Entry) -> list[Figure]:
    """Lists the figures that every entry has, and then the metrics of these. The first to name one counts."""
    directions: dict[str, bool] = {}
    for entry in entries:
        for key, higher_is_better in (entry.get("metrics") or {}).items():
            directions.setdefault(key, higher_is_better)
    return [*FIGURES.values(), *(figure_named(*pair) for pair in directions.items())]


def of_evaluation(record: Evaluation) -> dict[str, Any]:
    """Computes every figure, and notes how the times were taken and with which tools."""
    entry: dict[str, Any] = {key: figure.compute(record) for key, figure in FIGURES.items()}
    interval = record["trials_stats_in_usec"]["95ci"] if record["timing"] == "measured" else None
    entry["interval"] = [round(bound, 3) for bound in interval] if interval else None
    for key in ("timing", "machine", "toolchain"):
        entry[key] = record[key]
    entry["validation"] = record.get("validation")
    if named := [key for key in record.get("metrics", ()) if key not in FIGURES]:
        entry["metrics"] = {key: record["higher_is_better"][key] for key in named}
        entry |= {key: record["metrics"][key] for key in named}
    return entry


def worth_showing(entries: Iterable[Entry]) -> list[Figure]:
    """Lists the figures that get a column in a table of these entries."""
    entries = list(entries)
    present = {key for entry in entries for key, value in entry.items() if value is not None}
    usual = [figure for figure in _FIGURES if not figure.is_rare or figure.key in present]
    return usual + figures_of(*entries)[len(FIGURES) :]


def of_layers(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns an entry's keys for the layers: by name, their LAYER_FIGURES and what was fused into them."""
    return {
        "layers": {layer["name"]: [layer[key] for key in LAYER_FIGURES] for layer in layers},
        "fused": {layer["name"]: layer["fused"] for layer in layers if layer["fused"]},
        "layers_format": LAYERS_FORMAT,
    }


def summarize(record: Evaluation) -> dict[str, Any]:
    """Picks what the reports need of an evaluation, so that they need not open its file."""
    copied = ("timing", "clock_hz", "instructions", "storage", "memory", "stack", "accuracy")
    summary = {key: record[key] for key in copied}
    summary["validation"] = record.get("validation")
    summary["is_binary"] = "platform" in record
    summary["usec"] = _mean_time(record)
    summary["gate"] = of_evaluation(record)
    return summary


def show(figure: str, value: float) -> str:
    """Writes a value of the figure with its unit."""
    return figure_named(figure).unit.show(value)


def show_difference(figure: str, amount: float) -> str:
    """Writes the distance between two values of the figure."""
    if figure_named(figure).unit.is_share:
        return f"{amount * 100:.3g} points"
    return show(figure, amount)


def show_change(figure: str, now: float, before: float) -> str:
    """Writes how the figure changed, as a share of `before` where that has a meaning."""
    if now == before:
        return "same"
    if figure_named(figure).unit.is_share or before <= 0:
        sign = "+" if now > before else "-"
        return sign + show_difference(figure, abs(now - before))
    share = now / before - 1
    return f"{share:+.1%}" if abs(share) >= 0.001 else f"{share * 100:+.1g}%"
