"""Runs a float model on samples, which are read once, and finds the range of each of its tensors."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize import balance
from edgebuild.quantize.network import Feeds, Layer, Network, Role, Trait
from edgebuild.quantize.planning import Calibration
from edgebuild.quantize.ranges import MASKED, Observer, Range, ScoreObserver

# Of the samples that choose what has more bits and show each layer's noise; and likewise of those set aside.
KEPT_SAMPLES = 32
KEPT_BYTES = 2**25
SET_ASIDE_EVERY = 8

_LOWEST = -1e30  # stands for the infinity of a mask


class Calibrator:
    """Balances the network's channels by the first samples, and then observes it on all.

    If it `sets_aside`, some samples are kept from both, for the result to be judged on.
    """

    def __init__(
        self, network: Network, options: Options, sets_aside: bool, starts_anew: Callable[[int], bool]
    ) -> None:
        self._network, self._options = network, options
        self._sets_aside, self._starts_anew = sets_aside, starts_anew
        sample_bytes = sum(tensor.nbytes for tensor in network.graph.inputs)
        self._most = min(KEPT_SAMPLES, max(KEPT_BYTES // sample_bytes, 1))
        self.count = 0
        self.first: list[dict[str, Array]] = []  # each with the state that it found
        self.set_aside: list[dict[str, Array]] = []
        self.unfit: dict[str, str] = {}  # the layers that cannot be integer, each with the reason

    def run(self, runs: Iterable[Sequence[Array]]) -> Calibration:
        network = self._network
        samples = (dict(zip(network.inputs, arrays, strict=True)) for arrays in runs)
        first = [_copied(feeds) for feeds in itertools.islice(samples, self._most)]
        chosen = [feeds for number, feeds in enumerate(first, 1) if not self._is_set_aside(number)]
        activities = balance.balanced(network, chosen, self._options)
        observers = self._observers()
        maskable = {name for add in _masking_sums(network) for name in add.operand_names}
        maskable.update(name for name, observer in observers.items() if isinstance(observer, ScoreObserver))
        for results in self._results(itertools.chain(first, samples), list(observers)):
            for (name, observer), values in zip(observers.items(), results, strict=False):
                observer.see(np.maximum(values, _LOWEST) if name in maskable else values)

        whole = {name: observer.whole_range() for name, observer in observers.items()} | _of_tables(network)
        whole |= {name: observers[name].likely_range() for name in _decisive(network) & _sums(network)}
        floors = _floors_of_masks(network, whole)
        whole |= {name: (floor, whole[name][1]) for name, floor in floors.items() if name in whole}
        unclipped = _decisive(network) | floors.keys() | _of_tables(network).keys()
        ranges = {name: whole[name] if name in unclipped else observers[name].range() for name in observers}
        for layer in network.layers:
            if layer.role is not Role.FLOAT and not _is_finite(network, layer, observers, floors):
                self.unfit[layer.name] = "it has values that are not finite"
        return Calibration(ranges, whole, floors, activities)

    def _is_set_aside(self, number: int) -> bool:
        return self._sets_aside and number % SET_ASIDE_EVERY == 0 and number <= SET_ASIDE_EVERY * self._most

    def _observers(self) -> dict[str, Observer]:
        observers = {name: Observer(self._options) for name in self._network.shapes}
        for name in observers:
            if softmax := _softmax_of(self._network, name):
                observers[name] = ScoreObserver(self._options, softmax.axis)
        return observers

    def _results(self, samples: Iterable[Feeds], tensors: Sequence[str]) -> Iterator[list[Array]]:
        """Yields the tensors' values for each sample that is not set aside, and keeps some samples."""
        session = self._network.open(self._network.model, tensors)
        for self.count, feeds in enumerate(samples, 1):
            if self._starts_anew(self.count - 1):
                session.reset()
            kept = self.set_aside if self._is_set_aside(self.count) else self.first
            if len(kept) < self._most:
                kept.append(_copied({**feeds, **session.state}))
            results = session(feeds)
            if kept is self.first:
                yield results


def _copied(feeds: Feeds) -> dict[str, Array]:
    """Copies a sample, since a generator may fill one array again and again."""
    return {name: array.copy() for name, array in feeds.items()}


def _softmax_of(network: Network, tensor: str) -> Layer | None:
    """Returns the softmax that alone reads a tensor, at most after changes of shape that keep its rows."""
    reader = network.only_reader(tensor)
    if not reader or reader.has(Trait.SOFTMAX):
        return reader
    if not reader.has(Trait.RESHAPES) or reader.outputs[0] not in network.shapes:
        return None
    softmax = _softmax_of(network, reader.outputs[0])
    keeps_rows = network.shapes[tensor][-1:] == network.shapes[reader.outputs[0]][-1:]
    return softmax if softmax and softmax.axis == -1 and keeps_rows else None


def _masking_sums(network: Network) -> list[Layer]:
    """Lists the additions whose result only a softmax reads."""
    return [
        layer for layer in network.layers if layer.has(Trait.ADDS) and _softmax_of(network, layer.outputs[0])
    ]


def _floors_of_masks(network: Network, ranges: Mapping[str, Range]) -> dict[str, float]:
    """Finds the masks that are added to scores, each with the least value that it needs to hide them."""

    def range_of(name: str) -> Range:
        if not network.is_stored(name):
            return ranges.get(name, (0, 0))
        return float(network.values(name).min(initial=0)), float(network.values(name).max(initial=0))

    floors: dict[str, float] = {}
    adds = _masking_sums(network)
    for add in adds:
        mask, scores = sorted(add.operand_names, key=range_of)
        floor = range_of(add.outputs[0])[0] - range_of(scores)[1]
        is_only_a_mask = all(reader in adds for reader in network.readers[mask]) and not network.is_result(
            mask
        )
        if is_only_a_mask and range_of(mask)[0] <= -MASKED:
            floors[mask] = max(min(floor, floors.get(mask, 0)), range_of(mask)[0])
    return floors


def _of_tables(network: Network) -> dict[str, Range]:
    """Returns the ranges of what is looked up in a table, since the samples may not reach all of that."""
    found = {}
    for layer in network.layers:
        if layer.role is Role.JOINS and all(map(network.is_stored, layer.operand_names)):
            table = network.values(layer.operand_names[0])
            found[layer.outputs[0]] = float(table.min(initial=0)), float(table.max(initial=0))
    return found


def _sums(network: Network) -> set[str]:
    """Names the results of weighted layers, which have no bounds of their own."""
    return {layer.outputs[0] for layer in network.layers if layer.weights and layer.cell is None}


def _decisive(network: Network) -> set[str]:
    """Names the outputs and scores, which are never clipped: their largest values are the answer."""
    names = {*network.outputs, *(new for _, new in network.states)}
    for layer in reversed(network.layers):
        is_score = layer.has(Trait.SOFTMAX | Trait.READS_SCORES)
        if is_score or (layer.role is Role.MOVES and layer.outputs[0] in names):
            names.add(layer.operand_names[0])
    return names


def _is_finite(
    network: Network, layer: Layer, observers: Mapping[str, Observer], floors: Mapping[str, float]
) -> bool:
    stored = (name for name in layer.inputs if network.is_stored(name) and name not in floors)
    has_finite_constants = layer.role is Role.FUNCTION or all(
        np.isfinite(network.values(name)).all() for name in stored
    )
    observed = (observers[name] for name in (*layer.inputs, *layer.outputs) if name in observers)
    return has_finite_constants and all(observer.is_finite for observer in observed)
