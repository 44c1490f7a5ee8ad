"""Adds nodes and constants to an ONNX graph, under names that nothing else has."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebuild.compiler.ir.types import Array
from edgebuild.quantize.scheme import Scale, Stored


class Nodes:
    """`taken` has the names in use, and is shared with the graphs around and inside this one."""

    def __init__(self, graph: onnx.GraphProto, taken: set[str]) -> None:
        self.graph = graph
        self.taken = taken
        self._parameters: dict[Scale, list[str]] = {}

    def add(self, kind: str, stem: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        output = self.fresh(f"{stem}_{kind}_Output")
        name = output.replace("_Output", "")
        self.graph.node.append(helper.make_node(kind, inputs, [output], name, **attributes))
        return output

    def rename_last(self, name: str) -> str:
        """Gives the result of the last node a name that is reserved for it."""
        self.graph.node[-1].output[0] = name
        return name

    def constant(self, stem: str, values: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), self.fresh(stem)))
        return self.graph.initializer[-1].name

    def quantize(self, stem: str, real: str, scale: Scale) -> str:
        return self.add("QuantizeLinear", stem, real, *self._parameters_of(stem, scale))

    def dequantize(self, stem: str, integers: str, scale: Scale) -> str:
        return self.add(
            "DequantizeLinear", stem, integers, *self._parameters_of(stem, scale), axis=scale.axis
        )

    def round(self, stem: str, real: str, scale: Scale) -> str:
        return self.dequantize(stem, self.quantize(stem, real, scale), scale)

    def store(self, stem: str, stored: Stored) -> str:
        """Adds a constant as integers, and names what they stand for."""
        integers = self.constant(f"{stem}_quantized", _typed(stored.integers, stored.scale))
        return self.dequantize(stem, integers, stored.scale)

    def fresh(self, wanted: str) -> str:
        name, number = wanted, len(self.taken)
        while name in self.taken:
            number += 1
            name = f"{wanted}_{number}"
        self.taken.add(name)
        return name

    def _parameters_of(self, stem: str, scale: Scale) -> list[str]:
        if scale not in self._parameters:
            self._parameters[scale] = [
                self.constant(f"{stem}_scale", scale.scales),
                self.constant(f"{stem}_zero_point", _typed(scale.zero_points, scale)),
            ]
        return self._parameters[scale]


def element_type(scale: Scale) -> int:
    return helper.np_dtype_to_tensor_dtype(scale.zero_points.dtype)


def _typed(integers: Array, scale: Scale) -> Array:
    return integers.astype(ml_dtypes.int4) if scale.is_int4 else integers
