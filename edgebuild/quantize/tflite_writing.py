"""Writes a scheme into a float TFLite model: for good, or as a simulation in floats."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite.editing import listed
from edgebuild.quantize import weights
from edgebuild.quantize.network import SWITCHES, Layer, Role
from edgebuild.quantize.scheme import Plan, Scale, Scheme, Source, Stored
from edgebuild.quantize.tflite_layers import LSTM_BIASES, LSTM_CELL, LSTM_HIDDEN, LSTM_WEIGHTS
from edgebuild.quantize.tflite_tensors import Tensors

_CELL_BITS = range(3, 7)  # of the whole part of an LSTM's cell; LiteRT takes no more
_CELL_ROOM = 2  # over the last values of the cell, which are all that calibration sees


class Writer:
    """Makes the `content` of the quantised model from the objects of a `file`, which it changes."""

    def __init__(self, file: Any, layers: Sequence[Layer], scheme: Scheme, io: str) -> None:
        self._scheme, self._tensors = scheme, Tensors(file)
        self._names = {number: name for name, number in self._tensors.numbers.items()}
        # For each tensor of the float model, those that have its values, by their scales. The first is made.
        self._forms: dict[int, dict[Scale | None, int]] = {}
        self._io = io
        main = file.subgraphs[0]
        operators, main.operators = main.operators, []
        for number in listed(main.inputs):
            self._make(number, self._in_interface(number))
        for operator, layer in zip(operators, layers, strict=True):
            self._prepare(operator, layer, scheme.plans.get(layer.name))
            main.operators.append(operator)
        results = {number: self._result(number) for number in listed(main.outputs)}
        main.outputs = [results[number] for number in listed(main.outputs)]
        for entry in self._tensors.signature_entries("outputs"):
            entry.tensorIndex = results[entry.tensorIndex]
        self.content = self._tensors.packed()

    def _in_interface(self, number: int) -> Scale | None:
        scale = None if self._io == "float" else self._scheme.activations.get(self._names[number])
        return scale.unsigned() if scale and self._io == "uint8" else scale

    def _make(self, number: int, scale: Scale | None) -> None:
        self._forms[number] = {scale: number}
        if scale:
            self._tensors.set_scale(number, scale)

    def _form(self, number: int, scale: Scale | None) -> int:
        """Returns a tensor with the values of one of the float model, at a scale or in float."""
        forms = self._forms.get(number, {scale: number})
        if scale not in forms:
            made, source = next(iter(forms.items()))
            types = {form.dtype if form else "float32" for form in (made, scale)}
            if "uint8" in types and "int8" not in types:  # which runtimes convert only by way of int8
                source = self._form(number, self._scheme.activations[self._names[number]])
            name = f"{self._names[number]}/{scale.dtype if scale else 'float'}"
            result = self._tensors.add(name, self._tensors.shape(number), scale=scale)
            forms[scale] = self._tensors.add_operator("QUANTIZE" if scale else "DEQUANTIZE", [source], result)
        return forms[scale]

    def _result(self, number: int) -> int:
        """Returns the tensor that stands for an output, and gives it the output's name."""
        result, name = self._form(number, self._in_interface(number)), self._names[number]
        if result != number:
            del self._tensors.numbers[name]
            self._tensors.rename(number, f"{name}/inner")
            self._tensors.rename(result, name)
        return result

    def _prepare(self, operator: Any, layer: Layer, plan: Plan | None) -> None:
        """Gives an operator its new inputs and outputs, and adds the conversions that it needs."""
        plan = plan or Plan()
        inputs = listed(operator.inputs)
        for position, number in enumerate(inputs):
            if position in plan.constants:
                stored = plan.constants[position]
                is_long = stored.scale.dtype == "int32" and plan.operands[layer.operands[0]].dtype == "int16"
                inputs[position] = self._tensors.add_stored(
                    layer.inputs[position], _long(stored) if is_long else stored
                )
            elif number >= 0:
                inputs[position] = self._form(number, plan.operands.get(position))
        operator.inputs = inputs
        for number in listed(operator.outputs):
            self._make(number, plan.results.get(self._names[number]))
        if layer.cell and plan.constants:
            self._prepare_lstm(operator, layer, plan)
        if plan.results and hasattr(operator.builtinOptions, "potScaleInt16"):
            operator.builtinOptions.potScaleInt16 = False

    def _prepare_lstm(self, operator: Any, layer: Layer, plan: Plan) -> None:
        tensors, hidden = self._tensors, plan.results[layer.outputs[0]]
        for position, of_weights in zip(LSTM_BIASES, LSTM_WEIGHTS, strict=False):
            bias = tensors.values(operator.inputs[position])
            stored = weights.stored_bias(bias, plan.operands[0], plan.constants[of_weights].scale)
            operator.inputs[position] = tensors.add_stored(layer.inputs[position], stored)
        needed = math.log2(max(_CELL_ROOM * plan.reaches[layer.inputs[LSTM_CELL]], 1))
        bits = next((bits for bits in _CELL_BITS if bits >= needed), _CELL_BITS[-1])
        tensors.set_scale(operator.inputs[LSTM_CELL], Scale.of(2.0 ** (bits - 15), 0, "int16"))
        tensors.set_scale(operator.inputs[LSTM_HIDDEN], hidden)
        gates = [
            tensors.add(f"{layer.name}/gate", (0,), scale=Scale.of(2**-12, 0, "int16")) for _ in range(4)
        ]
        operator.intermediates = [*gates, tensors.add(f"{layer.name}/hidden", (0,), scale=hidden)]


def _long(bias: Stored) -> Stored:
    scale = replace(bias.scale, zero_points=bias.scale.zero_points.astype(np.int64))
    return Stored(scale, bias.integers.astype(np.int64))


class Simulator:
    """Makes the `content` of a float model in which each of `sources` is rounded or not."""

    def __init__(self, file: Any, layers: Sequence[Layer], scheme: Scheme) -> None:
        self._scheme, self._tensors = scheme, Tensors(file)
        self.sources: dict[Source, int] = {}
        self.rounded: dict[str, str] = {}
        self._switches = self._tensors.add(SWITCHES, (), "bool")
        main = file.subgraphs[0]
        operators, main.operators, file.signatureDefs = main.operators, [], None
        self._round(listed(main.inputs))
        for operator, layer in zip(operators, layers, strict=True):
            operator.inputs = list(map(self._seen, listed(operator.inputs)))
            # Constants that have their result's scale are rounded with that.
            if (plan := scheme.plans.get(layer.name)) and layer.role is not Role.JOINS:
                for position, (scale, integers) in plan.constants.items():
                    real = operator.inputs[position]
                    values = scale.real(integers).reshape(self._tensors.shape(real))
                    rounded = self._tensors.add_constant("rounded", values)
                    operator.inputs[position] = self._switched(plan.source(layer.name), rounded, real)
            main.operators.append(operator)
            self._round(listed(operator.outputs))
        main.tensors[self._switches].shape = [len(self.sources)]
        main.inputs = [*listed(main.inputs), self._switches]
        main.outputs = list(map(self._seen, listed(main.outputs)))
        self.content = self._tensors.packed()

    def _seen(self, number: int) -> int:
        name = self._tensors.name(number)
        return self._tensors.numbers[self.rounded[name]] if name in self.rounded else number

    def _round(self, numbers: Sequence[int]) -> None:
        tensors = self._tensors
        for number in numbers:
            name, shape = tensors.name(number), tensors.shape(number)
            if scale := self._scheme.activations.get(name):
                integers = tensors.add_operator(
                    "QUANTIZE", [number], tensors.add("integers", shape, scale=scale)
                )
                rounded = tensors.add_operator("DEQUANTIZE", [integers], tensors.add("rounded", shape))
                self.rounded[name] = tensors.name(self._switched(self._scheme.source(name), rounded, number))

    def _switched(self, source: Source, rounded: int, real: int) -> int:
        tensors = self._tensors
        place = tensors.add_constant(
            "place", np.array(self.sources.setdefault(source, len(self.sources)), np.int32)
        )
        switch = tensors.add("switch", (), "bool")
        tensors.add_operator("GATHER", [self._switches, place], switch, schema.GatherOptionsT())
        return tensors.add_operator(
            "SELECT_V2", [switch, rounded, real], tensors.add("seen", tensors.shape(real))
        )
