"""Verifies a running pipeline against the whole model, and measures it."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.metrics.values import snr
from edgebuild.pipelines.pipeline import Feed, Pipeline

MOST_SAMPLES = 64
LEAST_TIMED = 10
_WARMING_SHARE = 0.25  # of the duration, before it


@dataclass(frozen=True)
class Timing:
    """What happened between two looks at the stages, while the pipeline was full."""

    count: int  # of microbatches
    seconds: float
    before: list[dict[str, Any]]
    after: list[dict[str, Any]]


def _feeds(samples: Samples, rows: Iterable[int]) -> Iterator[Feed]:
    return (Feed([array[row] for array in samples.inputs], samples.starts_anew(row)) for row in rows)


def _rows(samples: Samples) -> range:
    return range(min(len(samples), MOST_SAMPLES))


def _stacked(results: Iterable[Sequence[Array]]) -> list[Array]:
    return [np.stack(column) for column in zip(*results, strict=True)]


def outputs_for(pipeline: Pipeline, samples: Samples, in_8_bits: bool = False) -> list[Array]:
    """Runs the first samples once. Each array has a row for each."""
    return _stacked(pipeline.stream(_feeds(samples, _rows(samples)), in_8_bits))


def verify(samples: Samples, outputs: list[Array], tolerance: float, noun: str = "sample") -> dict[str, Any]:
    return samples.verify(_rows(samples), outputs, tolerance, noun)


def transfer_error(samples: Samples, exact: list[Array], narrowed: list[Array]) -> list[dict[str, Any]]:
    """Says for each output what 8-bit transfer has changed. The ratio is None if that is nothing."""
    errors = []
    for position, pair in enumerate(zip(exact, narrowed, strict=True)):
        wanted, found = (samples.real("output", position, array) for array in pair)
        is_finite = np.isfinite(wanted) & np.isfinite(found)
        wanted, found = wanted[is_finite], found[is_finite]
        largest = float(np.abs(wanted - found).max(initial=0))
        ratio = round(snr(wanted, found), 2) if largest and wanted.any() else None
        errors.append({"max_abs_error": largest, "snr_db": ratio})
    return errors


def measure(
    pipeline: Pipeline, samples: Samples, expected: list[Array], duration: float
) -> tuple[Timing, int]:
    """Feeds the samples round and round. Also returns how many outputs were not as `expected`."""
    rows, enough = _rows(samples), threading.Event()
    endless = itertools.takewhile(lambda _: not enough.is_set(), itertools.cycle(rows))
    stream = pipeline.stream(_feeds(samples, endless), pipeline.split["transfer"] == "int8")
    differing = 0

    def checked() -> Iterator[None]:
        nonlocal differing
        for row, outputs in zip(itertools.cycle(rows), stream):
            pairs = zip(outputs, expected, strict=True)
            differing += any(found.tobytes() != wanted[row].tobytes() for found, wanted in pairs)
            yield

    arrivals = checked()
    _take_for(arrivals, _WARMING_SHARE * duration, len(pipeline.split["stages"]) + 1)
    start, before = time.monotonic(), pipeline.accounts()
    count = _take_for(arrivals, duration, LEAST_TIMED)
    timing = Timing(count, time.monotonic() - start, before, pipeline.accounts())
    enough.set()
    for _ in arrivals:
        pass
    return timing, differing


def _take_for(arrivals: Iterator[None], seconds: float, least: int) -> int:
    deadline, count = time.monotonic() + seconds, 0
    while count < least or time.monotonic() < deadline:
        next(arrivals)
        count += 1
    return count
