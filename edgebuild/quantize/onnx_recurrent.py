"""Writes an RNN, a GRU or an LSTM as a Scan of quantised operators, since ONNX has no integer form of them.

The products read what the layer reads. Gates and states are int16.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.quantize.network import Layer, Network, Role, Weights
from edgebuild.quantize.onnx_nodes import Nodes, element_type
from edgebuild.quantize.scheme import Plan, Scale, Stored

_ACTIVATIONS = {"RNN": [b"tanh"], "GRU": [b"sigmoid", b"tanh"], "LSTM": [b"sigmoid", b"tanh", b"tanh"]}
KINDS = tuple(_ACTIVATIONS)

_X, _WEIGHTS, _RECURRENT, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(8)
_BACKWARDS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}

_SUM = Scale.of(2**-11, 0, "int16")  # of what goes into an activation, which is flat beyond 16
_GATE = Scale.of(2**-15, 0, "int16")
_MOST_PRODUCT = 128.0
_LEAST_CELL = 16.0
_CELL_ROOM = 2  # over the last values of the cell, which are all that calibration sees


def described(
    layer: Layer,
    given: Mapping[str, Any],
    stored: Mapping[str, onnx.TensorProto],
    shapes: Mapping[str, Shape],
) -> Layer:
    """Returns a recurrent layer with how it is quantised, or with why it is not."""
    inputs, usual = _all_inputs(layer.inputs), _ACTIVATIONS[layer.kind]
    shape = shapes.get(inputs[_X], ())

    def is_always(position: int, value: int) -> bool:
        name = inputs[position]
        return not name or (name in stored and bool((numpy_helper.to_array(stored[name]) == value).all()))

    functions = [name.lower() for name in given.get("activations", usual)]
    obstacles = {
        "its weights are computed": any(name and name not in stored for name in inputs[_WEIGHTS:_LENGTHS]),
        "its sequences have no fixed length": not (shape and all(shape) and is_always(_LENGTHS, shape[0])),
        "it has activations of its own": functions not in (usual, 2 * usual),
        "it has peepholes, coupled gates or a clip": (
            not is_always(_PEEPHOLES, 0) or given.get("input_forget") or "clip" in given
        ),
        "its batch comes first": given.get("layout"),
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), ""):
        return replace(layer, obstacle=obstacle)
    cell = layer.outputs[2] if layer.kind == "LSTM" else ""
    return replace(layer, role=Role.COMPUTES, weights=Weights((_WEIGHTS, _RECURRENT), 1), cell=cell)


def add_loops(nodes: Nodes, network: Network, layer: Layer, node: onnx.NodeProto, plan: Plan) -> None:
    """Adds what gives the outputs of `node`, which is the layer with its inputs and outputs renamed."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    x = nodes.quantize(layer.name, node.input[_X], plan.operands[_X])
    results = []
    for direction, is_backwards in enumerate(_BACKWARDS[given.get("direction", b"forward")]):
        step = _Step(nodes.taken, network, layer, plan, direction, bool(given.get("linear_before_reset")))
        sources = _all_inputs(node.input)[_HIDDEN:]
        firsts = [step.first_state(nodes, *pair) for pair in zip(sources, step.states, strict=False)]
        outputs = [nodes.fresh(f"{layer.name}_Scan_Output") for _ in step.body.output]
        ways = {"scan_input_directions": [int(is_backwards)], "scan_output_directions": [int(is_backwards)]}
        name = nodes.fresh(f"{layer.name}/backwards") if direction else layer.name
        scan = helper.make_node("Scan", [*firsts, x], outputs, name, body=step.body, num_scan_inputs=1)
        scan.attribute.extend(helper.make_attribute(key, value) for key, value in ways.items())
        nodes.graph.node.append(scan)
        scales = [*step.states, plan.results[layer.outputs[0]]]
        *finals, sequence = (
            nodes.dequantize(layer.name, *pair) for pair in zip(outputs, scales, strict=True)
        )
        results.append([sequence, *finals])
    for position, (name, parts) in enumerate(zip(node.output, zip(*results, strict=True), strict=True)):
        axis = 0 if position else 1  # of the directions
        axes = nodes.constant("axes", np.array([axis]))
        stacked = [nodes.add("Unsqueeze", layer.name, part, axes) for part in parts]
        if len(stacked) > 1:
            nodes.add("Concat", layer.name, *stacked, axis=axis)
        nodes.rename_last(name)


def _all_inputs(names: Sequence[str]) -> list[str]:
    return [*names, *[""] * (_PEEPHOLES + 1 - len(names))]


class _Step:
    """Makes the `body` of one direction. `states` has the scales of what it carries."""

    def __init__(
        self, taken: set[str], network: Network, layer: Layer, plan: Plan, direction: int, resets_late: bool
    ) -> None:
        self._name, self._plan, self._direction, self._resets_late = layer.name, plan, direction, resets_late
        inputs = _all_inputs(layer.inputs)
        _, rows, self._units = plan.constants[_RECURRENT].integers.shape
        _, batch, depth = network.shapes[inputs[_X]]
        self._shape = (batch, self._units)
        bias = network.values(inputs[_BIAS])[direction] if inputs[_BIAS] else np.zeros(2 * rows, np.float32)
        self._biases = {_WEIGHTS: bias[:rows], _RECURRENT: bias[rows:]}
        result = plan.results[layer.outputs[0]]
        reach = max(plan.reaches[layer.outputs[0]], plan.reaches.get(inputs[_HIDDEN], 0))
        self._recalled = Scale.symmetric(reach, result.dtype)  # the hidden state, as the products read it
        self.states = [Scale.symmetric(max(reach, 1), "int16")]
        if layer.cell:
            last = _CELL_ROOM * plan.reaches[layer.cell]
            self.states.append(
                Scale.symmetric(max(last, plan.reaches.get(inputs[_CELL], 0), _LEAST_CELL), "int16")
            )

        self.body = onnx.GraphProto(name=layer.name)
        self._nodes = Nodes(self.body, taken)
        old = [self._input(scale, self._shape) for scale in self.states]
        x = self._input(plan.operands[_X], (batch, depth))
        of_input = self._product(x, plan.operands[_X], _WEIGHTS, slice(None))
        steps: dict[str, Callable[..., list[str]]] = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}
        new = steps[layer.kind](of_input, *old)
        for integers, scale in zip(new, self.states, strict=True):
            self._output(integers, scale)
        hidden = self._nodes.dequantize(self._name, new[0], self.states[0])
        self._output(self._nodes.quantize(self._name, hidden, result), result)

    def first_state(self, outside: Nodes, source: str, scale: Scale) -> str:
        if not source:
            return outside.constant(f"{self._name}_zeros", np.zeros(self._shape, np.int16))
        own = outside.add(
            "Gather", self._name, source, outside.constant("direction", np.array(self._direction))
        )
        return outside.quantize(self._name, own, scale)

    def _rnn(self, of_input: str, hidden: str) -> list[str]:
        total = self._rounded("Add", _SUM, of_input, self._of_state(hidden, slice(None)))
        return [self._integers("Tanh", self.states[0], total)]

    def _gru(self, of_input: str, hidden: str) -> list[str]:
        gates, last = slice(2 * self._units), slice(2 * self._units, None)
        for_gates, for_new = self._split(of_input, 2, 1)
        total = self._rounded("Add", _SUM, for_gates, self._of_state(hidden, gates))
        update, reset = self._split(self._rounded("Sigmoid", _GATE, total), 1, 1)
        if self._resets_late:
            scale = self._scale_of_product(self._recalled, _RECURRENT, last)
            recalled = self._rounded("Mul", scale, reset, self._of_state(hidden, last))
        else:
            gated = self._rounded("Mul", self._recalled, reset, hidden)
            recalled = self._product(gated, self._recalled, _RECURRENT, last)
        new = self._rounded("Tanh", _GATE, self._rounded("Add", _SUM, for_new, recalled))
        twice = Scale.of(2 * float(self.states[0].scales), 0, "int16")
        kept = self._rounded("Mul", twice, update, self._rounded("Sub", twice, hidden, new))
        return [self._integers("Add", self.states[0], new, kept)]

    def _lstm(self, of_input: str, hidden: str, cell: str) -> list[str]:
        total = self._rounded("Add", _SUM, of_input, self._of_state(hidden, slice(None)))
        for_gates, for_new = self._split(total, 3, 1)
        admit, show, forget = self._split(self._rounded("Sigmoid", _GATE, for_gates), 1, 1, 1)
        admitted = self._rounded("Mul", _GATE, admit, self._rounded("Tanh", _GATE, for_new))
        new_cell = self._integers(
            "Add", self.states[1], self._rounded("Mul", self.states[1], forget, cell), admitted
        )
        shown = self._rounded("Tanh", _GATE, self._nodes.dequantize(self._name, new_cell, self.states[1]))
        return [self._integers("Mul", self.states[0], show, shown), new_cell]

    def _of_state(self, hidden: str, rows: slice) -> str:
        return self._product(
            self._nodes.round(self._name, hidden, self._recalled), self._recalled, _RECURRENT, rows
        )

    def _product(self, x: str, scale: Scale, position: int, rows: slice) -> str:
        """Multiplies x, which has this scale, by some rows of the weights at a position."""
        weights = self._nodes.store(f"{self._name}_weights", self._rows(position, rows))
        bias = self._nodes.constant(f"{self._name}_bias", self._biases[position][rows])
        return self._rounded(
            "Gemm", self._scale_of_product(scale, position, rows), x, weights, bias, transB=1
        )

    def _scale_of_product(self, x: Scale, position: int, rows: slice) -> Scale:
        stored = self._rows(position, rows)
        reach = float(x.scales) * (2 ** (x.bits - 1) + abs(int(x.zero_points)))
        bounds: Array = reach * np.abs(stored.scale.real(stored.integers)).sum(1) + np.abs(
            self._biases[position][rows]
        )
        return Scale.symmetric(np.clip(bounds.max(), 1, _MOST_PRODUCT), "int16")

    def _rows(self, position: int, rows: slice) -> Stored:
        scale, integers = self._plan.constants[position]
        if scale.axis is not None:
            scale = Scale(scale.scales[rows], scale.zero_points[rows], 0)
        return Stored(scale, integers[self._direction, rows])

    def _split(self, x: str, *gates: int) -> list[str]:
        """Splits x into parts that have the units of so many gates."""
        sizes = self._nodes.constant("sizes", self._units * np.array(gates))
        first = self._nodes.add("Split", self._name, x, sizes, axis=1)
        self.body.node[-1].output.extend(self._nodes.fresh(first) for _ in gates[1:])
        return list(self.body.node[-1].output)

    def _integers(self, kind: str, scale: Scale, *inputs: str, **attributes: int) -> str:
        return self._nodes.quantize(
            self._name, self._nodes.add(kind, self._name, *inputs, **attributes), scale
        )

    def _rounded(self, kind: str, scale: Scale, *inputs: str, **attributes: int) -> str:
        return self._nodes.dequantize(self._name, self._integers(kind, scale, *inputs, **attributes), scale)

    def _input(self, scale: Scale, shape: Shape) -> str:
        name = self._nodes.fresh(f"{self._name}_input")
        self.body.input.append(helper.make_tensor_value_info(name, element_type(scale), shape))
        return self._nodes.dequantize(self._name, name, scale)

    def _output(self, name: str, scale: Scale) -> None:
        self.body.output.append(helper.make_tensor_value_info(name, element_type(scale), self._shape))
