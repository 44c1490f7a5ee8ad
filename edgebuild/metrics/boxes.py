"""The mean average precision of a detector, as COCO defines it for boxes of all sizes and without crowds."""

from collections.abc import Sequence

import numpy as np

from edgebuild.compiler.ir.types import Array

# A true box is two corners and a class. A detection is two corners, a score and a class.
COCO_OVERLAPS = tuple(np.linspace(0.5, 0.95, 10))

_SCORE = 4
_MOST_DETECTIONS = 100  # of one class in one image
_RECALLS = np.linspace(0, 1, 101)


def mean_average_precision(truths: Array, detections: Array, overlaps: Sequence[float]) -> float:
    """Takes the boxes of each image.

    One with a negative class, or a score that is not positive, is padding.
    """
    precisions = []
    for label in np.unique(truths[..., -1][truths[..., -1] >= 0]):
        scores, hits = [], []
        for boxes, found in zip(truths, detections, strict=True):
            found = found[(found[:, -1] == label) & (found[:, _SCORE] > 0)]
            found = found[np.argsort(-found[:, _SCORE], kind="stable")[:_MOST_DETECTIONS]]
            scores.append(found[:, _SCORE])
            shared = _overlaps(found, boxes[boxes[:, -1] == label])
            hits.append([_hits(shared, least) for least in overlaps])
        order = np.argsort(-np.concatenate(scores), kind="stable")
        count = int((truths[..., -1] == label).sum())
        precisions += [_average_precision(row[order], count) for row in np.concatenate(hits, axis=1)]
    return float(np.mean(precisions)) if precisions else np.nan


def _overlaps(first: Array, second: Array) -> Array:
    """Returns the intersection over the union of each box of `first` with each of `second`."""

    def area(low: Array, high: Array) -> Array:
        return np.prod(np.maximum(high - low, 0), axis=-1)

    a, b = first[:, None, :4], second[None, :, :4]
    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return np.nan_to_num(shared / np.where(union > 0, union, 1))


def _hits(overlaps: Array, least: float) -> Array:
    """Gives each detection, from the best, the free true box that it overlaps most: the last of equals."""
    hits, is_free = np.zeros(len(overlaps), bool), np.ones(overlaps.shape[1], bool)
    for number in np.flatnonzero((overlaps >= least).any(1)):
        row = np.where(is_free, overlaps[number], 0)
        best = len(row) - 1 - row[::-1].argmax()
        if row[best] >= least:
            hits[number], is_free[best] = True, False
    return hits


def _average_precision(hits: Array, count: int) -> float:
    found = np.cumsum(hits)
    precisions = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(precisions, 0)[np.searchsorted(found / count, _RECALLS)].mean())
