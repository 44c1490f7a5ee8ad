"""Makes a scheme from a model's ranges, the options, and the choices of what has more bits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize import weights
from edgebuild.quantize.network import Layer, Network, Role, Trait
from edgebuild.quantize.ranges import Range
from edgebuild.quantize.scheme import Choices, Plan, Scale, Scheme, Stored

_DEAD_ROW = 1 / 256  # of the coarsest scale of a recurrent layer's weights; none is finer


@dataclass(frozen=True)
class Calibration:
    ranges: dict[str, Range]  # of each float tensor that is computed, for int8
    whole_ranges: dict[str, Range]  # those that clip nothing, for int16
    floors: Mapping[str, float] = field(default_factory=dict)  # to which constant masks may be raised
    activities: Mapping[str, weights.Activity] = field(default_factory=dict)  # by layer


class Planner:
    def __init__(self, network: Network, calibration: Calibration, options: Options) -> None:
        self.network = network
        self.calibration = calibration
        self.options = options
        self._scales: dict[tuple[str, str], Scale] = {}
        self._weight_scales: dict[tuple[str, int, str, bool], Scale] = {}
        # With integer inputs and outputs: each tensor of the interface, and that whose scale it has.
        self.interface: dict[str, str] = {}
        self.fixed_types: dict[str, str] = {}  # of the latter
        if options.io != "float":
            self._fix_interface()

    def scheme(self, choices: Choices) -> Scheme:
        return _Planning(self, choices).scheme

    def scale(self, tensor: str, dtype: str) -> Scale:
        """Returns the scale for a tensor's own range."""
        if (tensor, dtype) not in self._scales:
            self._scales[tensor, dtype] = self._new_scale(tensor, dtype)
        return self._scales[tensor, dtype]

    def reach(self, tensor: str) -> float:
        """Returns the greatest magnitude in a tensor, stored or computed."""
        if self.network.is_stored(tensor):
            return float(np.abs(self.network.values(tensor)).max(initial=0))
        return max(map(abs, self.calibration.whole_ranges.get(tensor, (0.0,))))

    def weight_scale(self, layer: Layer, position: int, dtype: str, per_channel: bool) -> Scale:
        key = (layer.name, position, dtype, per_channel)
        if key not in self._weight_scales:
            self._weight_scales[key] = self._new_weight_scale(layer, position, dtype, per_channel)
        return self._weight_scales[key]

    def _fix_interface(self) -> None:
        network, dtype = self.network, "int16" if self.options.io == "int16" else "int8"
        for name in filter(network.shapes.__contains__, (*network.inputs, *network.outputs)):
            self.interface[name] = self._origin(name)
            self.fixed_types[self.interface[name]] = dtype
        for old, new in network.states:
            if new in network.shapes:
                self.interface[old] = self.interface[new] = self._origin(new)

    def _origin(self, tensor: str) -> str:
        """Returns the tensor whose scale this one has if all layers are integer."""
        while layer := self.network.makers.get(tensor):
            if layer.cell is not None and tensor != layer.cell:
                return layer.outputs[0]
            if layer.role is not Role.MOVES or layer.operand_names[0] not in self.network.shapes:
                break
            tensor = layer.operand_names[0]
        return tensor

    def _new_scale(self, tensor: str, dtype: str) -> Scale:
        maker = self.network.makers.get(tensor)
        if maker and maker.limits:
            low, high = maker.limits
            if dtype == "int16":
                return Scale.of(high / 2**15, 0, dtype)
            if not self.options.asymmetry and not self.network.has_uniform_layers:
                return Scale.symmetric(max(-low, high))
            return Scale.of((high - low) / 256, round(-128 - 256 * low / (high - low)), dtype)
        low, high = (self.calibration.ranges if dtype == "int8" else self.calibration.whole_ranges)[tensor]
        low, high = min(low, 0), max(high, 0)
        if dtype == "int8" and self.options.asymmetry:
            return Scale.between(low, high)
        return Scale.symmetric(max(-low, high), dtype)

    def _new_weight_scale(self, layer: Layer, position: int, dtype: str, per_channel: bool) -> Scale:
        assert layer.weights
        values = self.network.values(layer.inputs[position])
        axis = layer.weights.output_axis if per_channel else None
        if layer.cell is not None:
            largest = np.abs(values).max(weights.other_axes(values, axis), initial=0)
            return Scale.symmetric(np.maximum(largest, _DEAD_ROW * largest.max()), dtype, axis)
        activity = self.calibration.activities.get(layer.name)
        importance = activity.squares[layer.weights.input_channels(values.shape)] if activity else 1.0
        return weights.scale_for(values, dtype, axis, importance)


class _Planning:
    """Goes through the layers once, in order."""

    def __init__(self, planner: Planner, choices: Choices) -> None:
        self._planner, self._network, self._choices = planner, planner.network, choices
        self.scheme = Scheme()
        self._follows_integers: set[str] = set()
        self._unrounded: set[str] = set()  # between two layers that are computed as one
        for tensor, owner in planner.interface.items():
            self._quantize(tensor, owner)
        for layer in self._network.layers:
            if self._is_integer(layer):
                self._plan(layer)
                self._follows_integers.update(layer.outputs)
            elif layer.role is Role.FLOAT and self._follows_integers.intersection(layer.inputs):
                self._follows_integers.update(layer.outputs)  # the compiler may still find an integer form

    def _may_be_integer(self, layer: Layer) -> bool:
        return layer.role is not Role.FLOAT and layer.name not in self._choices.float_layers

    def _is_integer(self, layer: Layer) -> bool:
        if not self._may_be_integer(layer):
            return False
        if layer.role in (Role.MOVES, Role.RANKS):
            return layer.operand_names[0] in self.scheme.activations
        return not layer.has(Trait.FOLLOWS) or any(
            name in self._follows_integers or name in self.scheme.activations for name in layer.operand_names
        )

    def _quantize(self, tensor: str, owner: str) -> None:
        """Gives a tensor the scale of `owner`, unless it has one."""
        if tensor not in self.scheme.activations:
            self.scheme.owners[tensor] = owner
            self.scheme.activations[tensor] = self._planner.scale(owner, self._type_of(owner))
            self._follows_integers.add(tensor)

    def _type_of(self, owner: str) -> str:
        maker = self._network.makers.get(owner)
        is_wide = owner in self._choices.int16_tensors or (maker and owner == maker.cell)
        return self._planner.fixed_types.get(owner, "int16" if is_wide else self._planner.options.activations)

    def _plan(self, layer: Layer) -> None:
        scheme = self.scheme
        computed = {
            position: layer.inputs[position]
            for position in layer.operands
            if layer.inputs[position] in self._network.shapes
            and layer.inputs[position] not in self._unrounded
        }
        for name in computed.values():
            self._quantize(name, name)
        results = [name for name in layer.outputs if name in self._network.shapes]
        for name in results:
            self._quantize_result(layer, name)
        results = [name for name in results if name not in self._unrounded]
        types = {scheme.activations[name].dtype for name in (*computed.values(), *results)}
        dtype = "int16" if "int16" in types and not layer.has(Trait.ONLY_INT8) else "int8"

        def scale_in_layer(name: str) -> Scale:
            if self._network.has_uniform_layers:
                return self._planner.scale(scheme.owners[name], dtype)
            return scheme.activations[name]

        plan = scheme.plans[layer.name] = Plan(results={name: scale_in_layer(name) for name in results})
        plan.operands = {position: scale_in_layer(name) for position, name in computed.items()}
        if layer.role is Role.JOINS:
            plan.operands = dict.fromkeys(computed, plan.results[results[0]])
        elif layer.role is Role.MOVES:
            plan.results = dict.fromkeys(results, plan.operands[layer.operands[0]])
        self._store_operands(layer, plan, dtype)
        if layer.weights:
            self._store_weights(layer, plan)

    def _quantize_result(self, layer: Layer, name: str) -> None:
        network = self._network
        clamp = network.only_reader(name)
        if name in self.scheme.activations:
            return
        if layer.role is Role.MOVES:
            self._quantize(name, self.scheme.owners[layer.operand_names[0]])
        elif layer.cell is not None:
            self._quantize(name, name if name == layer.cell else layer.outputs[0])
        elif layer.role is Role.FUNCTION and self._is_inside_function(name):
            self._unrounded.add(name)
        elif clamp and clamp.has(Trait.CLAMPS) and self._may_be_integer(clamp) and not layer.limits:
            # What the clamp cuts off needs no steps. Int8 then clamps by saturating, and int16 cannot.
            owner = clamp.outputs[0]
            if self._type_of(owner) == "int16" and not network.has_uniform_layers:
                self._unrounded.add(name)
            else:
                self._quantize(name, owner)
            self._quantize(owner, owner)
        else:
            self._quantize(name, name)

    def _is_inside_function(self, tensor: str) -> bool:
        readers = self._network.readers[tensor]
        are_functions = all(layer.role is Role.FUNCTION and self._may_be_integer(layer) for layer in readers)
        return bool(readers) and are_functions and not self._network.is_result(tensor)

    def _store_operands(self, layer: Layer, plan: Plan, dtype: str) -> None:
        """Rounds the constants among a layer's operands. Those of a function are part of its table."""
        for position in layer.operands if layer.role is not Role.FUNCTION else ():
            name = layer.inputs[position]
            if not self._network.is_stored(name):
                continue
            values = np.maximum(
                self._network.values(name), self._planner.calibration.floors.get(name, -math.inf)
            )
            if layer.role is Role.JOINS:
                scale = plan.results[layer.outputs[0]]
            else:
                scale = weights.scale_for(values, dtype, None)
            plan.constants[position] = Stored(scale, scale.stored(values))

    def _store_weights(self, layer: Layer, plan: Plan) -> None:
        planner, layout = self._planner, layer.weights
        assert layout
        x = plan.operands[layer.operands[0]]
        is_narrow = x.dtype in layout.int4_inputs and layer.name not in self._choices.int8_weights
        dtype = planner.options.weights if is_narrow else "int8"
        per_channel = planner.options.per_channel and layer.name not in self._choices.one_scale
        bias = None if layout.bias is None else self._network.values(layer.inputs[layout.bias])
        for position in layout.positions:
            values = self._network.values(layer.inputs[position])
            scale = planner.weight_scale(layer, position, dtype, per_channel)
            scale = scale if bias is None else weights.with_room_for(bias, x, scale)
            stored = plan.constants[position] = Stored(scale, scale.stored(values))
        if layer.cell is not None:
            plan.reaches = {name: planner.reach(name) for name in (*layer.inputs, *layer.outputs)}
        if layout.bias is not None and bias is not None:
            if activity := planner.calibration.activities.get(layer.name):
                bias = bias.reshape(-1) - weights.mean_error(values, stored, layout, activity)
            plan.constants[layout.bias] = weights.stored_bias(bias, x, stored.scale)
