"""The metrics of a model that gives real values. Both arguments have a row for each sample."""

import numpy as np

from edgebuild.compiler.ir.types import Array

_PERFECT_DB = 200.0


def mae(targets: Array, outputs: Array) -> float:
    return float(np.abs(outputs - targets).mean())


def rmse(targets: Array, outputs: Array) -> float:
    """Returns the mean of each column's root mean squared error, as scikit-learn does."""
    return float(np.sqrt(((outputs - targets) ** 2).mean(0)).mean())


def r2(targets: Array, outputs: Array) -> float:
    """Returns the mean of each column's. One whose targets are all alike has 1 if it is exact, or else 0."""
    errors, spreads = ((outputs - targets) ** 2).sum(0), ((targets - targets.mean(0)) ** 2).sum(0)
    if np.isnan(errors).any():
        return np.nan
    return float(np.where(spreads > 0, 1 - errors / np.where(spreads > 0, spreads, 1), errors == 0).mean())


def snr(targets: Array, outputs: Array) -> float:
    with np.errstate(all="ignore"):
        ratio = 10 * np.log10((targets**2).sum() / ((outputs - targets) ** 2).sum())
    return float(np.clip(ratio, -_PERFECT_DB, _PERFECT_DB))


def cosine(targets: Array, outputs: Array) -> float:
    """Returns the mean of each sample's. A row of zeros has 0."""
    lengths = np.linalg.norm(targets, axis=1) * np.linalg.norm(outputs, axis=1)
    return float(np.mean((targets * outputs).sum(1) / np.where(lengths == 0, 1, lengths)))
