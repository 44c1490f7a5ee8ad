"""What each layer and each choice costs: the figures of quantize.json that explain a result."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgebuild.quantize.comparison import Comparison, Parts
from edgebuild.quantize.network import SWITCHES, Feeds, Layer, Network, Role, Trait, replayed
from edgebuild.quantize.planning import Planner
from edgebuild.quantize.precision import Search, weights_share
from edgebuild.quantize.scheme import Scheme, Source

_MOST_COMPARED = 8  # samples, for each alternative
_ALTERNATIVES = {
    "int4 weights": {"weights": "int4", "activations": "int8"},
    "int8": {"weights": "int8", "activations": "int8"},
    "int16 activations": {"weights": "int8", "activations": "int16"},
}


def layers(search: Search, samples: Sequence[Feeds]) -> list[dict[str, Any]]:
    """Measures each layer's signal-to-noise ratio, and lists the worst first.

    A layer's noise includes that of the layers before it; its ReLU counts as a part of it.
    """
    network, ranges = search.planner.network, search.planner.calibration.ranges
    simulation = search.analysis.simulation
    shown: dict[str, Layer] = {}
    for layer in network.layers:
        is_activation = layer.has(Trait.CLAMPS) and network.only_reader(layer.inputs[0])
        owner = shown.pop(layer.inputs[0], layer) if is_activation else layer
        is_rearranging = layer.role is Role.MOVES and "POOL" not in layer.kind.upper()
        if layer.outputs and layer.outputs[0] in ranges and not is_rearranging:
            shown[layer.outputs[0]] = owner
    if not shown:
        return []
    real = replayed(network.open(network.model, list(shown)), samples)
    session = network.open(simulation.model, [simulation.rounded.get(name, name) for name in shown])
    rounded = replayed(session, samples, **{SWITCHES: np.ones(len(simulation.sources), bool)})
    comparisons = {name: Comparison() for name in shown}
    for results in zip(real, rounded, strict=True):
        for name, exact, values in zip(shown, *results, strict=True):
            # That a masked score is clipped is no error.
            floor = search.planner.calibration.whole_ranges[name][0]
            comparisons[name].see(np.maximum(exact, floor), np.maximum(values, floor))
    found = [
        {
            "name": layer.name,
            "op": layer.kind,
            "snr_db": comparisons[name].decibels,
            "range": list(ranges[name]),
        }
        for name, layer in shown.items()
    ]
    return sorted(found, key=lambda layer: layer["snr_db"])


def error_shares(search: Search) -> list[dict[str, Any]]:
    """Lists the share of the worst part's noise that each layer's own rounding causes, greatest first."""
    faults = search.analysis.faults()
    totals = sum((fault.noise for fault in faults), np.zeros(1))
    if not totals.any():
        return []
    worst, shares = int(totals.argmax()), Counter[str]()
    for fault in faults:
        shares[_name_of(search.planner.network, fault.source)] += fault.noise[worst] / totals[worst]
    return [{"name": name, "share": round(float(share), 4)} for name, share in shares.most_common()]


def raised(search: Search) -> list[dict[str, Any]]:
    """Lists what mixed precision gave more bits, each with the ratio that it left before, and its cost."""
    network = search.planner.network
    return [
        {
            "name": _name_of(network, remedy.fault.source),
            "what": "weights" if remedy.fault.source.kind == "weights" else "result",
            "to": remedy.to,
            "snr_db": remedy.ratio,
            "macs_share": _macs_share(network, remedy.layers),
            "weights_share": round(weights_share(search.scheme, remedy.grown), 4),
        }
        for remedy in search.remedies
    ]


def float_reasons(search: Search, names: Iterable[str]) -> list[dict[str, Any]]:
    """Says why each of these layers computes in float, and what share of the model's MACs it has."""
    network = search.planner.network
    known = {layer.name: layer for layer in network.layers}

    def reason(name: str) -> str:
        if name in search.choices.float_layers:
            return search.choices.float_layers[name]
        if name not in known or name in search.scheme.plans:
            return "it has no integer form for these inputs"
        if known[name].role is Role.FLOAT:
            return known[name].obstacle or f"{known[name].kind} is not quantised"
        return "its input is float"

    return [
        {"name": name, "reason": reason(name), "macs_share": _macs_share(network, [name])} for name in names
    ]


def alternatives(search: Search, samples: Sequence[Feeds]) -> list[dict[str, Any]]:
    """Gives the weights' size and the worst part's ratio: as chosen, and for each type throughout."""
    planner, network = search.planner, search.planner.network
    samples, parts = samples[:_MOST_COMPARED], Parts(network.graph)
    real = list(replayed(network.open(network.model), samples))

    def measured(name: str, scheme: Scheme) -> dict[str, Any]:
        simulation, comparisons = network.simulation(scheme), parts.comparisons()
        switches = {SWITCHES: np.ones(len(simulation.sources), bool)}
        for both in zip(real, replayed(network.open(simulation.model), samples, **switches), strict=True):
            parts.see(comparisons, *both)
        ratio = min(comparison.decibels for comparison in comparisons)
        return {"name": name, "bytes": _constant_bytes(network, scheme), "snr_db": ratio}

    if not parts.names:
        return []
    found = [measured("chosen", search.scheme)]
    for name, types in _ALTERNATIVES.items() if network.has_more_types else ():
        other = Planner(network, planner.calibration, replace(planner.options, **types))  # type: ignore[arg-type]
        found.append(measured(name, other.scheme(search.first_choices)))
    return found


def _name_of(network: Network, source: Source) -> str:
    """Names the layer that a source belongs to, or the input that it is."""
    maker = network.makers.get(source.name)
    if source.kind == "weights" or not maker:
        return source.name
    is_activation = maker.has(Trait.CLAMPS) and network.only_reader(maker.inputs[0])
    return network.makers.get(maker.inputs[0], maker).name if is_activation else maker.name


def _macs_share(network: Network, layers: Iterable[str]) -> float:
    return round(sum(network.macs[name] for name in layers) / (network.macs.total() or 1), 4)


def _constant_bytes(network: Network, scheme: Scheme) -> int:
    sizes: dict[tuple[str, int], int] = {}  # by each constant and its bits
    for layer in network.layers:
        constants = scheme.plans[layer.name].constants if layer.name in scheme.plans else {}
        for position, name in enumerate(layer.inputs):
            if position in constants:
                sizes[name, constants[position].scale.bits] = constants[position].integers.size
            elif network.is_stored(name):
                sizes[name, 8 * network.values(name).itemsize] = network.values(name).size
    return sum(size * bits for (_, bits), size in sizes.items()) // 8
