"""Computes a case's metrics from a device's outputs, and what the report draws for them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.datasets.user_code import UserFunction
from edgebuild.errors import InputError
from edgebuild.figures import figure_named
from edgebuild.metrics import boxes, classes, values
from edgebuild.metrics.views import UnfitError, Views

_PLOTTED = 300  # points
_WORST = 10  # samples

_OF_ANSWERS = {"accuracy": classes.accuracy, "balanced_accuracy": classes.balanced_accuracy}
_BY_CLASS = {"precision": classes.precision, "recall": classes.recall, "f1": classes.f1}
_OF_VALUES = {
    "mae": values.mae,
    "rmse": values.rmse,
    "r2": values.r2,
    "snr": values.snr,
    "cosine": values.cosine,
}
_OVERLAPS = {"map": boxes.COCO_OVERLAPS, "map50": (0.5,)}


def score(
    samples: Samples, outputs: Sequence[Array], settings: Mapping[str, Any], warnings: list[str]
) -> dict[str, Any]:
    """Returns the keys of evaluation.json that say how good the outputs are. Without any, all are empty.

    `settings` has the `metrics` by name, each with its declaration if it is the user's, and `scoring`.
    """
    wanted: Mapping[str, Any] = settings.get("metrics", {})
    record: dict[str, Any] = {"accuracy": None, "confusion": None, "metrics": dict.fromkeys(wanted)}
    record["higher_is_better"] = {
        name: own["better"] == "higher" if own else figure_named(name).higher_is_better
        for name, own in wanted.items()
    }
    if not outputs:
        return record
    views = Views(samples, outputs, settings.get("scoring", {}))
    for name, own in wanted.items():
        try:
            value = _of_user(name, own, views) if own else _built_in(name, views)
        except UnfitError as error:
            raise InputError(f"{samples.source or 'the case'}: the metric {name} {error}") from None
        if math.isfinite(value):
            record["metrics"][name] = value
        else:
            warnings.append(f"{samples.source}: {name} has no value; {_why_undefined(name)}")
    warnings += (f"{samples.source}: {text}" for text in views.warnings)
    has_answers = samples.labels is not None and settings.get("scoring", {}).get("score") != "reconstruction"
    if has_answers or wanted.keys() & {*_OF_ANSWERS, *_BY_CLASS}:
        labels, answers = views.classified.labels, views.classified.answers
        pairs, counts = np.unique(np.stack([labels, answers], 1), axis=0, return_counts=True)
        record["accuracy"] = classes.accuracy(labels, answers)
        record["confusion"] = np.column_stack([pairs, counts]).tolist()
        record["worst"] = _worst_classified(views)
    return record | _charts(views, [name for name, own in wanted.items() if not own])


def _built_in(name: str, views: Views) -> float:
    if name in _OF_VALUES:
        return _OF_VALUES[name](*views.values)
    if name in _OVERLAPS:
        return boxes.mean_average_precision(*views.boxes, _OVERLAPS[name])
    if name == "mean_iou":
        return classes.mean_iou(*views.pixels)
    seen = views.classified
    if name in _OF_ANSWERS:
        return _OF_ANSWERS[name](seen.labels, seen.answers)
    if name in _BY_CLASS:
        return _BY_CLASS[name](seen.labels, seen.answers, seen.classes)
    if views.has_no_scores:
        raise UnfitError(
            "needs scores, but the output holds classes; give the scores' name as `output` under `data`"
        )
    if name == "auc":
        return classes.auc(seen.labels, seen.scores)
    count = int(name.removeprefix("top"))
    if count >= seen.classes:
        raise UnfitError(f"cannot fail with {seen.classes} classes; choose a smaller number")
    return classes.top_k(seen.labels, seen.scores, count)


def _of_user(name: str, declared: Mapping[str, Any], views: Views) -> float:
    function = UserFunction(f"the metric {name}", declared["function"])
    result = function(*views.labelled, all_outputs=views.outputs)
    try:
        return float(result)
    except (TypeError, ValueError):
        raise InputError(
            f"{function.place}: the metric {name} returned {result!r:.60}; return one number"
        ) from None


def _why_undefined(name: str) -> str:
    if name == "auc":
        return "the labels must have more than one class"
    return (
        "there must be true boxes"
        if name in _OVERLAPS
        else "the outputs hold NaN or infinity, or it gave such"
    )


def _charts(views: Views, names: Sequence[str]) -> dict[str, Any]:
    charts: dict[str, Any] = {}
    if "auc" in names:
        seen = views.classified
        if seen.classes == 2:
            curve = classes.roc_curve(seen.labels == 1, classes.positive_scores(seen.scores))
        else:  # all classes' decisions together
            is_positive = seen.labels[:, None] == np.arange(seen.classes)
            curve = classes.roc_curve(is_positive.reshape(-1), classes.probabilities(seen.scores).reshape(-1))
        charts |= {"roc": _some(curve), "worst": _worst_classified(views)}
    if _OF_VALUES.keys() & set(names):
        targets, outputs = views.values
        pairs = np.stack([targets.reshape(-1), outputs.reshape(-1)], 1)
        errors = np.sqrt(((outputs - targets) ** 2).mean(1))
        charts["predictions"] = _some(pairs[np.isfinite(pairs).all(1)])
        charts["worst"] = _worst(views, errors, lambda row: f"off by {errors[row]:.4g}")
    return charts


def _worst_classified(views: Views) -> list[dict[str, str]]:
    """Lists the rows whose scores speak least for their labels."""
    labels, scores = views.classified.labels, views.classified.scores
    if scores.shape[1] == 1:
        ranks = np.argsort(np.argsort(scores[:, 0]))
        misses = np.where(labels == 1, len(ranks) - 1 - ranks, ranks)
        return _worst(views, misses, lambda row: f"class {labels[row]}, with a score of {scores[row, 0]:.4g}")
    answers = views.classified.answers
    margins = np.nan_to_num(scores.max(1) - scores[np.arange(len(labels)), labels], nan=np.inf)
    misses = np.where(answers == labels, 0, 1 + margins)
    return _worst(
        views,
        misses,
        lambda row: f"class {labels[row]}, taken for {answers[row] if answers[row] >= 0 else 'none'}",
    )


def _worst(views: Views, misses: Array, describe: Callable[[int], str]) -> list[dict[str, str]]:
    sizes = np.nan_to_num(misses, nan=np.inf)
    rows = [int(row) for row in np.argsort(-sizes, kind="stable")[:_WORST] if sizes[row] > 0]
    return [{"sample": views.name(row, len(misses)), "found": describe(row)} for row in rows]


def _some(points: Array) -> list[list[float]]:
    rows = np.unique(np.linspace(0, len(points) - 1, min(len(points), _PLOTTED)).astype(int))
    return [[float(f"{value:.5g}") for value in point] for point in points[rows]]
