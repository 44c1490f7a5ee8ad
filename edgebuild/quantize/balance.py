"""Evens out the channels of tensors, so that a few large ones do not take all the steps.

A channel is divided by a factor where it is made, and the weights that read it are multiplied by that. The
model computes the same. Between two weighted layers this is known as equalisation, and after a normalisation
as smoothing.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.network import Feeds, Layer, Network, Trait
from edgebuild.quantize.weights import Activity, other_axes

_POWERS = (0.25, 0.5, 0.75, 1.0)  # of the channels' peaks, which are tried as factors
_LEAST_FACTOR = 1 / 127  # of the greatest
_LEAST_GAIN = 2.0  # by which the estimated noise must fall
_ACTIVATION_STEPS = 180  # up to a peak: 127 if values have either sign, and 255 if one
_GAIN, _SHIFT = 1, 2  # positions among a normalisation's inputs


def balanced(network: Network, samples: Sequence[Feeds], options: Options) -> dict[str, Activity]:
    """Changes the network where that promises much less noise. Returns what weighted layers then read."""
    activities = _activities(network, samples)
    for name in [layer.name for layer in network.layers if _can_divide(layer)]:
        maker = next(layer for layer in network.layers if layer.name == name)
        tensor = maker.outputs[0]
        branches = {reader: list(_ends(network, reader, maker.axis)) for reader in network.readers[tensor]}
        fitting = {
            reader: [end for end in ends if end]
            for reader, ends in branches.items()
            if all(end and end.name in activities for end in ends)
        }
        consumers = [end for ends in fitting.values() for end in ends]
        is_shared = len(fitting) < len(branches) or network.is_result(tensor)
        if not consumers or (is_shared and not (maker.has(Trait.NORMALIZES) and options.mixed_precision)):
            continue
        factors = _best_factors(network, consumers, activities, options)
        if factors is None:
            continue
        changes = dict(_multiplied(network, consumer, 1 / factors) for consumer in consumers)
        network.replace_constants(changes if is_shared else changes | _scaled(network, maker, factors))
        if is_shared:
            network.multiply_before([reader.name for reader in fitting], tensor, factors)
        activities |= {consumer.name: activities[consumer.name].times(factors) for consumer in consumers}
    return activities


def _activities(network: Network, samples: Sequence[Feeds]) -> dict[str, Activity]:
    layers = [layer for layer in network.layers if layer.weights and layer.weights.input_axis is not None]
    tensors = list(dict.fromkeys(layer.inputs[0] for layer in layers))
    if not layers or not samples:
        return {}
    session = network.open(network.model, tensors)
    seen: dict[str, list[Array]] = {layer.name: [] for layer in layers}
    for feeds in samples:
        values = dict(zip(tensors, session(feeds), strict=True))
        for layer in layers:
            x = np.moveaxis(values[layer.inputs[0]], layer.axis, -1).astype(np.float64)
            rows = x.reshape(-1, x.shape[-1])
            if rows.size and np.isfinite(rows).all():
                seen[layer.name].append(np.stack([np.abs(rows).max(0), rows.mean(0), (rows**2).mean(0)]))
    stacks = {name: np.stack(found, 1) for name, found in seen.items() if found}
    return {
        name: Activity(peaks.max(0), means.mean(0), squares.mean(0))
        for name, (peaks, means, squares) in stacks.items()
    }


def _can_divide(layer: Layer) -> bool:
    """Says whether each channel of a layer's result can be given a factor through its constants."""
    if layer.weights:
        return layer.weights.input_axis is not None and layer.has(Trait.KEEPS_FACTORS)
    return layer.has(Trait.NORMALIZES)


def _ends(network: Network, layer: Layer, axis: int) -> Iterator[Layer | None]:
    """Yields the weighted layers that the channels reach through a layer, and None for anything else."""
    if layer.weights:
        yield layer if layer.axis == axis else None
        return
    x, y = (network.shapes.get(names[0], ()) for names in (layer.inputs, layer.outputs))
    keeps_channels = x and y and x[axis] == y[axis] > 0 and (layer.has(Trait.CLAMPS) or layer.axis == axis)
    if not layer.has(Trait.KEEPS_FACTORS) or not keeps_channels or network.is_result(layer.outputs[0]):
        yield None
        return
    for reader in network.readers[layer.outputs[0]]:
        yield from _ends(network, reader, axis)


def _best_factors(
    network: Network, consumers: Sequence[Layer], activities: dict[str, Activity], options: Options
) -> Array | None:
    """Returns what to multiply each channel by, in steps that int8 holds; or None if it gains little."""
    peaks = np.max([activities[layer.name].peaks for layer in consumers], axis=0)
    if not peaks.any():
        return None

    def noise(factors: Array) -> float:
        return sum(_noise(network, layer, activities[layer.name], factors, options) for layer in consumers)

    # A channel that was nearly silent in these samples may not be so in others.
    sizes = np.maximum(peaks, np.median(peaks[peaks > 0]) / 4)
    wishes = ((sizes.min() / sizes) ** power for power in _POWERS)
    best = min((np.ceil(wish / _LEAST_FACTOR - 1e-6) * _LEAST_FACTOR for wish in wishes), key=noise)
    return best if _LEAST_GAIN * noise(best) < noise(np.ones_like(best)) else None


def _noise(network: Network, layer: Layer, given: Activity, factors: Array, options: Options) -> float:
    """Estimates, up to a constant, the squared error in a layer's result from rounding what it reads."""
    assert layer.weights
    activity, (_, values) = given.times(factors), _multiplied(network, layer, 1 / factors)
    others = other_axes(values, layer.weights.output_axis)
    largest = np.abs(values).max(others if options.per_channel else None, keepdims=True)
    step = largest / (7 if options.weights == "int4" and layer.weights.int4_inputs else 127)
    squares = np.broadcast_to(activity.squares[layer.weights.input_channels(values.shape)], values.shape)
    steps = _ACTIVATION_STEPS * (256 if options.activations == "int16" else 1)
    return float((activity.peaks.max() / steps) ** 2 * (values**2).sum() + (step**2 * squares).sum())


def _multiplied(network: Network, layer: Layer, factors: Array) -> tuple[tuple[str, int], Array]:
    """Returns the place of a layer's weights, and their values with a factor for each input channel."""
    assert layer.weights
    (position,) = layer.weights.positions
    values = network.values(layer.inputs[position])
    return (layer.name, position), values * factors[layer.weights.input_channels(values.shape)].astype(
        np.float32
    )


def _scaled(network: Network, layer: Layer, factors: Array) -> dict[tuple[str, int], Array]:
    """Returns the constants with which a layer gives its channels times the factors."""
    axes: dict[int | None, int | None] = {_GAIN: -1, _SHIFT: -1}
    if layer.weights:
        axes = {layer.weights.positions[0]: layer.weights.output_axis, layer.weights.bias: -1}
    changes = {}
    for position, name in enumerate(layer.inputs):
        if name and (axis := axes.get(position)) is not None:
            values = np.moveaxis(network.values(name), axis, -1) * factors.astype(np.float32)
            changes[layer.name, position] = np.moveaxis(values, -1, axis)
    return changes
