"""Compares a quantised model's outputs with the float model's."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgebuild import progress
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.runs import stacked
from edgebuild.compiler.reference.samples import answers_of
from edgebuild.datasets.dataset import Dataset, significant
from edgebuild.datasets.scoring import find_scoring, output_position
from edgebuild.quantize.comparison import Comparison, Parts
from edgebuild.quantize.network import Feeds
from edgebuild.quantize.quantizer import Quantized
from edgebuild.quantize.ranges import Range
from edgebuild.quantize.scheme import Scale

_PLOTTED = 400  # pairs of a float and a quantised value


@dataclass(frozen=True)
class Judgement:
    record: dict[str, Any]  # for quantize.json
    on: str  # "data", "set aside" or "calibration"
    inputs: dict[str, tuple[float, Range]]  # for each quantised one, its own ratio and its extremes
    first_samples: list[Feeds]


def outputs(result: Quantized, graph: Graph, dataset: Dataset | None) -> Judgement:
    """Compares both models on their format's runtime: on the data, or else on calibration samples."""
    assert result.search
    network, scheme = result.search.planner.network, result.search.scheme
    names = network.inputs
    runs: Iterable[Feeds] = result.set_aside or result.first_samples
    on = "data" if dataset else "set aside" if result.set_aside else "calibration"
    if dataset:
        inputs = progress.track(dataset.inputs(graph.inputs), dataset.count, "comparing")
        runs = (dict(zip(names, arrays, strict=True)) for arrays in inputs)
    run_float, run_int8 = map(network.open, (network.model, network.written(scheme)))
    parts = Parts(graph)
    seen_inputs = _Inputs({name: scheme.activations[name] for name in names if name in scheme.activations})
    comparisons = parts.comparisons()
    position = output_position(dataset, graph.outputs) if dataset else 0
    scores = []
    first: list[Feeds] = []
    pairs: list[list[Array]] = []  # for each of those samples and each part
    for number, feeds in enumerate(runs):
        if dataset and dataset.starts_anew(number):
            run_float.reset()
            run_int8.reset()
        if on == "set aside":  # they do not follow each other, so each brings its state
            run_float.state = run_int8.state = {name: feeds[name] for name in run_float.state}
        if len(first) < len(result.first_samples):
            first.append({name: array.copy() for name, array in {**feeds, **run_float.state}.items()})
        both = run_float(feeds), run_int8(feeds)
        if len(pairs) < len(first):
            pairs.append([_some_pairs(*values) for values in parts.values(*both)])
        parts.see(comparisons, *both)
        seen_inputs.see(feeds)
        scores.append([_condensed(results[position]) for results in both])
    labels = find_scoring(dataset, graph, len(scores)).labels if dataset else None
    accuracy = None
    if labels is not None:
        before, after = (float(np.mean(answers_of(rows, len(labels)) == labels)) for rows in stacked(scores))
        accuracy = {"before": before, "after": after}
    error: dict[str, Any] = {
        "samples": len(scores),
        "on": "data" if dataset else "calibration",
        "set_aside": on == "set aside",
        "max_abs": max((comparison.largest for comparison in comparisons), default=None),
        "snr_db": min((comparison.decibels for comparison in comparisons), default=None),
        "parts": [
            {"name": name, "snr_db": own.decibels} for name, own in zip(parts.names, comparisons, strict=True)
        ],
    }
    if comparisons:
        worst = min(range(len(comparisons)), key=lambda at: comparisons[at].decibels)
        plotted = _some_pairs(*np.concatenate([sample[worst] for sample in pairs]).T)
        error["pairs"] = [[float(f"{value:.5g}") for value in pair] for pair in plotted]
    return Judgement({"accuracy": accuracy, "output_error": error}, on, seen_inputs.found(), first)


class _Inputs:
    """Measures what rounding does to the inputs themselves."""

    def __init__(self, scales: Mapping[str, Scale]) -> None:
        self._scales = scales
        self._comparisons = {name: Comparison() for name in self._scales}
        self._extremes = dict.fromkeys(self._scales, (math.inf, -math.inf))

    def see(self, feeds: Mapping[str, Array]) -> None:
        for name, scale in self._scales.items():
            values, (low, high) = feeds[name], self._extremes[name]
            self._comparisons[name].see(values, scale.real(scale.stored(values)))
            self._extremes[name] = min(low, float(values.min())), max(high, float(values.max()))

    def found(self) -> dict[str, tuple[float, Range]]:
        return {name: (self._comparisons[name].decibels, self._extremes[name]) for name in self._scales}


def _some_pairs(real: Array, quantized: Array) -> Array:
    """Returns rows of a finite float value and its quantised one, evenly from the least to the greatest."""
    pairs = np.stack([real.reshape(-1), quantized.reshape(-1)], 1)
    pairs = pairs[np.isfinite(pairs).all(1)]
    ranks = np.unique(np.linspace(0, len(pairs) - 1, min(len(pairs), _PLOTTED)).astype(int))
    return pairs[np.argsort(pairs[:, 0])[ranks]]


def _condensed(output: Array) -> Array:
    """Returns the classes that float scores choose, which take far less memory than the scores."""
    sizes = significant(output.shape)
    if output.dtype.kind != "f" or not sizes:
        return output
    return answers_of(output, output.size // sizes[-1])
