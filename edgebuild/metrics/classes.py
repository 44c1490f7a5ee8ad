"""The metrics of a classifier, with scikit-learn's definitions. An answer of -1 is no class, and is wrong."""

import numpy as np
from scipy import special, stats

from edgebuild.compiler.ir.types import Array

_SUM_TOLERANCE = 0.05  # of probabilities that were each rounded


def accuracy(labels: Array, answers: Array) -> float:
    return float(np.mean(labels == answers))


def top_k(labels: Array, scores: Array, count: int) -> float:
    """Returns how often the label is among the `count` best. Of equal scores, the later class is better."""
    best = np.argsort(scores, axis=1, kind="stable")[:, -count:]
    return float(np.mean((best == labels[:, None]).any(1) & ~np.isnan(scores).any(1)))


def balanced_accuracy(labels: Array, answers: Array) -> float:
    right, actual, _ = _counts(labels, answers)
    return float(np.mean(right[actual > 0] / actual[actual > 0]))


def precision(labels: Array, answers: Array, classes: int) -> float:
    right, actual, answered = _counts(labels, answers, classes)
    return _averaged(right, answered, actual + answered, classes)


def recall(labels: Array, answers: Array, classes: int) -> float:
    right, actual, answered = _counts(labels, answers, classes)
    return _averaged(right, actual, actual + answered, classes)


def f1(labels: Array, answers: Array, classes: int) -> float:
    right, actual, answered = _counts(labels, answers, classes)
    return _averaged(2 * right, actual + answered, actual + answered, classes)


def mean_iou(labels: Array, answers: Array) -> float:
    right, actual, answered = _counts(labels, answers)
    unions = actual + answered - right
    return float(np.mean(right[unions > 0] / unions[unions > 0]))


def auc(labels: Array, scores: Array) -> float:
    """Returns the area under the ROC curve; with several classes, the mean of each one's against the rest.

    `scores` has a column for each class, or one for class 1. Classes that are missing do not count.
    """
    if scores.shape[1] <= 2:
        return _area(labels == 1, positive_scores(scores))
    shares = probabilities(scores)
    return float(np.mean([_area(labels == label, shares[:, label]) for label in np.unique(labels)]))


def positive_scores(scores: Array) -> Array:
    """Returns what ranks the rows of one or two scores by how much they speak for class 1."""
    if scores.shape[1] == 1 or _are_probabilities(scores):
        return _void_with_nan(scores)[:, -1]
    return scores[:, 1] - scores[:, 0]


def probabilities(scores: Array) -> Array:
    return _void_with_nan(scores) if _are_probabilities(scores) else special.softmax(scores, axis=1)


def roc_curve(is_positive: Array, scores: Array) -> Array:
    """Returns a row with the rates of false and of true positives for each threshold, from the highest."""
    ranked = _with_nan_as_worst(is_positive, scores)
    order = np.argsort(-ranked, kind="stable")
    is_last_of_ties = np.append(ranked[order][1:] != ranked[order][:-1], True)
    counts = np.cumsum(np.stack([~is_positive[order], is_positive[order]], 1), axis=0)[is_last_of_ties]
    return np.concatenate([np.zeros((1, 2)), counts / np.maximum(counts[-1], 1)])


def _void_with_nan(scores: Array) -> Array:
    """Makes a whole row NaN if one of its scores is."""
    return np.where(np.isnan(scores).any(1, keepdims=True), np.nan, scores)


def _are_probabilities(scores: Array) -> bool:
    rows = scores[~np.isnan(scores).any(1)]
    return bool((rows >= 0).all() and (np.abs(rows.sum(1) - 1) <= _SUM_TOLERANCE).all())


def _with_nan_as_worst(is_positive: Array, scores: Array) -> Array:
    return np.where(np.isnan(scores), np.where(is_positive, -np.inf, np.inf), scores)


def _area(is_positive: Array, scores: Array) -> float:
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not positives or not negatives:
        return np.nan
    ranks = stats.rankdata(_with_nan_as_worst(is_positive, scores))
    return float((ranks[is_positive].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def _counts(labels: Array, answers: Array, classes: int = 0) -> tuple[Array, Array, Array]:
    """Counts for each class the right answers, the labels, and all answers."""
    size = max(classes, int(labels.max()) + 1, int(answers.max()) + 1)
    right, actual, answered = (labels[labels == answers], labels, answers[answers >= 0])
    return np.bincount(right, None, size), np.bincount(actual, None, size), np.bincount(answered, None, size)


def _averaged(above: Array, below: Array, occurrences: Array, classes: int) -> float:
    """Returns the ratio of class 1 if there are two, or else its mean over those that occur. 0 / 0 is 0."""
    ratios = above / np.maximum(below, 1)
    return float(ratios[1] if classes == 2 else ratios[occurrences > 0].mean())
