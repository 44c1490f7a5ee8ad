"""Finds where a quantised model's error comes from, and what to give more bits for that."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.quantize.comparison import Parts, decibels
from edgebuild.quantize.network import SWITCHES, Feeds, Layer, Role, Trait, replayed
from edgebuild.quantize.planning import Planner
from edgebuild.quantize.scheme import Choices, Scheme, Source

GOOD_DB = 30.0  # nothing is raised above it
MARGIN_DB = 5.0  # over `min_snr`, for samples other than these

_HARDLY_WORSE = 1.12  # times the noise, or half a decibel
_MOST_SAMPLES = 16
_MOST_PRODUCTS = 2 * 10**11  # in all the runs of one search
_ROUNDS = 3  # a tensor may go to int16, and then to float
# Costs are shares of all MACs that become float. An int16 one counts half, as do shares of weights that grow.
_INTEGER_COST = 0.5
_MOST_COST = 0.5  # with more it would not be a quantised model
_CHEAP_COST = 0.1  # for a model that passes anyway
_LEAST_SHARE = 0.2  # of the error, for a source to be worth any MACs in such a model
_LEAST_FREE_SHARE = 0.03  # likewise, to be worth int16 where that takes no MACs
_MACS_PER_WIDE_VALUE = 32  # what an int16 value costs a Cortex-M4 besides
_SHARE_PER_COST = 8
_SMALL_MODEL_MACS = 10**7  # below this, such costs are judged as if the model had that many


@dataclass(frozen=True)
class Fault:
    """Something rounded, with the `layers` that must be float for it not to be."""

    source: Source
    layers: list[Layer]
    noise: Array  # that it alone causes, as a share of each part of the outputs


@dataclass(frozen=True)
class Remedy:
    fault: Fault
    to: str  # "int8", "int16" or "float"
    layers: list[str]  # whose MACs then take more bits
    tensor: str = ""  # that becomes int16

    @property
    def ratio(self) -> float:
        """Returns the decibels that the fault alone leaves."""
        return decibels(self.fault.noise.max())

    @property
    def grown(self) -> list[str]:
        """Names the layers whose int4 weights, or whose tables, take more bits."""
        return [layer.name for layer in self.fault.layers if self.to == "int8" or layer.role is Role.JOINS]


class Analysis:
    """Runs a model with any of its roundings turned off. `known` has the noise of sources seen before."""

    def __init__(
        self,
        planner: Planner,
        scheme: Scheme,
        samples: Sequence[Feeds],
        known: dict[Source, Array] | None = None,
    ) -> None:
        self._network, self._scheme = planner.network, scheme
        self._known = {} if known is None else known
        self.simulation = self._network.simulation(scheme)
        self._session, self._parts = self._network.open(self.simulation.model), Parts(self._network.graph)
        affordable = _MOST_PRODUCTS // (len(self.simulation.sources) * self._network.graph.macs + 1)
        self._samples = samples[: min(max(affordable, 1), _MOST_SAMPLES)]
        self._real = list(self._outputs(()))

    def noise(self, rounding: Collection[Source] | None = None) -> Array:
        """Returns the share of noise in each part of the outputs, from these sources or from all."""
        comparisons = self._parts.comparisons()
        rounded = self._outputs(self.simulation.sources if rounding is None else rounding)
        for both in zip(self._real, rounded, strict=True):
            self._parts.see(comparisons, *both)
        return np.array([comparison.noise_share for comparison in comparisons])

    def faults(self) -> list[Fault]:
        for source in self.simulation.sources:
            if source not in self._known:
                self._known[source] = self.noise([source])
        return [
            Fault(source, self._layers_of(source), self._known[source]) for source in self.simulation.sources
        ]

    def _layers_of(self, source: Source) -> list[Layer]:
        integer = [layer for layer in self._network.layers if layer.name in self._scheme.plans]
        if source.kind == "weights":
            return [layer for layer in integer if layer.name == source.name]
        tensors = {name for name, owner in self._scheme.owners.items() if owner == source.name}
        return [layer for layer in integer if tensors.intersection((*layer.inputs, *layer.outputs))]

    def _outputs(self, rounding: Collection[Source]) -> Iterator[list[Array]]:
        switches = np.array([source in rounding for source in self.simulation.sources], bool)
        return replayed(self._session, self._samples, **{SWITCHES: switches})


class Search:
    """Chooses what gets more bits. Errors are taken to add up.

    A model that would fail gets whatever helps most for its cost. One that passes gets only cheap remedies,
    and only against errors that stand out.
    """

    def __init__(self, planner: Planner, choices: Choices, samples: Sequence[Feeds]) -> None:
        self.planner, self._network = planner, planner.network
        self._needed_db = planner.options.min_snr + MARGIN_DB
        self._samples = samples
        self._known: dict[Source, Array] = {}
        self.first_choices = self.choices = choices
        self.remedies: list[Remedy] = []
        self._plan()

    def run(self) -> None:
        for _ in range(_ROUNDS):
            before, noise = len(self.remedies), self.analysis.noise()
            if decibels(noise.max(initial=0)) < max(GOOD_DB, self._needed_db):
                self._choose(self.analysis.faults(), noise)
            if len(self.remedies) == before:
                return
            self._plan()

    def drop_dense_scales(self) -> None:
        """Gives one scale each to as many dense layers as leaves the result good, or hardly worse.

        In firmware, a scale for each channel takes 12 bytes, which beside short rows of weights is much.
        """
        channels = {
            name: stored.scale.scales.size
            for name, plan in self.scheme.plans.items()
            for stored in plan.constants.values()
            if stored.integers.ndim == 2 and stored.scale.axis is not None
        }
        noise = self.analysis.noise()
        if not channels or not noise.size:
            return
        coarse = self.planner.scheme(replace(self.choices, one_scale=frozenset(channels)))
        trial = Analysis(self.planner, coarse, self._samples)
        added = {}
        for name in channels:
            source = coarse.plans[name].source(name)
            added[name] = np.maximum(trial.noise([source]) - self.analysis.noise([source]), 0)
        allowed = np.maximum(10 ** (-max(GOOD_DB, self._needed_db) / 10), _HARDLY_WORSE * noise)
        chosen = set()
        for name in sorted(channels, key=lambda name: added[name].max() / channels[name]):
            if (noise + added[name] <= allowed).all():
                noise = noise + added[name]
                chosen.add(name)
        self.choices = replace(self.choices, one_scale=frozenset(chosen))
        self._known.clear()
        self._plan()

    def _plan(self) -> None:
        self.scheme = self.planner.scheme(self.choices)
        self.analysis = Analysis(self.planner, self.scheme, self._samples, self._known)

    def _choose(self, faults: list[Fault], measured: Array) -> None:
        # Where errors strengthen each other, all count for more.
        excess = np.maximum(measured / (sum(fault.noise for fault in faults) + np.finfo(float).tiny), 1)
        while faults:
            noise = excess * sum(fault.noise for fault in faults)
            worst = int(noise.argmax())
            is_needed = decibels(noise[worst]) < self._needed_db
            if not is_needed and decibels(noise[worst]) >= GOOD_DB:
                return
            shares = {fault.source: excess[worst] * fault.noise[worst] / noise[worst] for fault in faults}
            remedies = filter(None, map(self._remedy, faults))
            fitting = [one for one in remedies if self._is_worth_it(one, shares[one.fault.source], is_needed)]
            if not fitting:
                return
            best = max(fitting, key=lambda one: shares[one.fault.source] / (self._added_cost(one) + 0.01))
            self._apply(best)
            faults = [
                fault
                for fault in faults
                if fault is not best.fault
                and not all(layer.name in self.choices.float_layers for layer in fault.layers)
            ]

    def _remedy(self, fault: Fault) -> Remedy | None:
        source, network = fault.source, self._network
        names = [layer.name for layer in fault.layers]
        if source.dtype == "int4":
            return Remedy(fault, "int8", [])
        if source.kind == "tensor" and source.name in self.planner.fixed_types:
            return None
        # Integer inputs and outputs are asked for where floats are dear.
        to_float = Remedy(fault, "float", names) if self.planner.options.io == "float" else None
        if source.dtype == "int16" or not network.has_more_types:
            return to_float
        tensor = source.name
        if source.kind == "weights":
            (layer,) = fault.layers
            tensor = self.scheme.owners.get(layer.outputs[0], "")  # other constants follow their layer's type
            if (
                layer.weights
                or not tensor
                or tensor in self.planner.fixed_types
                or tensor in self.choices.int16_tensors
            ):
                return to_float
        tensors = [name for name, owner in self.scheme.owners.items() if owner == tensor]
        is_float_anyway = any(map(network.is_result, tensors)) and not any(map(network.macs.get, names))
        if (is_float_anyway and to_float) or any(layer.has(Trait.ONLY_INT8) for layer in fault.layers):
            return to_float
        readers = [layer.name for name in tensors for layer in network.readers[name]]
        widened = [*names, *readers] if network.has_uniform_layers or source.kind == "weights" else readers
        return Remedy(fault, "int16", list(dict.fromkeys(widened)), tensor)

    def _is_worth_it(self, remedy: Remedy, share: float, is_needed: bool) -> bool:
        cost = self._cost([*self.remedies, remedy])
        if is_needed:
            return cost <= _MOST_COST and share > 0.001
        if remedy.to == "int8":
            return False
        is_free = not self._added_cost(remedy)
        if is_free and remedy.to == "int16":
            return share >= self._least_share_to_widen(remedy.tensor)
        return share >= _LEAST_SHARE and (is_free or cost <= _CHEAP_COST)

    def _least_share_to_widen(self, tensor: str) -> float:
        """Returns the share of the error that pays for rescaling a tensor's values outside int8 kernels."""
        values = math.prod(self._network.shapes.get(tensor, ()))
        cost = _MACS_PER_WIDE_VALUE * values / max(self._network.macs.total(), _SMALL_MODEL_MACS)
        return min(max(_SHARE_PER_COST * cost, _LEAST_FREE_SHARE), _LEAST_SHARE)

    def _added_cost(self, remedy: Remedy) -> float:
        return self._cost([*self.remedies, remedy]) - self._cost(self.remedies)

    def _cost(self, remedies: Sequence[Remedy]) -> float:
        macs = self._network.macs
        rates: dict[str, float] = {}
        for remedy in sorted(remedies, key=lambda one: one.to == "float"):
            rates |= dict.fromkeys(remedy.layers, 1 if remedy.to == "float" else _INTEGER_COST)
        cost = sum(rate * macs[name] for name, rate in rates.items()) / (macs.total() or 1)
        grown = [name for remedy in remedies for name in remedy.grown]
        return cost + _INTEGER_COST * weights_share(self.scheme, grown)

    def _apply(self, remedy: Remedy) -> None:
        choices, source = self.choices, remedy.fault.source
        self.remedies.append(remedy)
        if remedy.to == "int16":
            self.choices = replace(choices, int16_tensors=choices.int16_tensors | {remedy.tensor})
        elif remedy.to == "int8":
            self.choices = replace(choices, int8_weights=choices.int8_weights | {source.name})
        else:
            reason = f"{source.dtype} there alone would leave {remedy.ratio:.1f} dB"
            layers = (layer.name for layer in remedy.fault.layers if layer.role is not Role.RANKS)
            self.choices = replace(
                choices, float_layers={**dict.fromkeys(layers, reason), **choices.float_layers}
            )


def weights_share(scheme: Scheme, layers: Collection[str]) -> float:
    """Returns the share of all integer constants that these layers have."""
    if not layers:
        return 0.0
    sizes = {
        name: math.fsum(stored.integers.size for stored in plan.constants.values())
        for name, plan in scheme.plans.items()
    }
    return sum(sizes.get(name, 0) for name in layers) / (sum(sizes.values()) or 1)
