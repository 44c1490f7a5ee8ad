"""Finds, adds and changes the tensors and operators of a TFLite model's first subgraph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite import editing
from edgebuild.compiler.frontends.tflite.editing import listed
from edgebuild.compiler.frontends.tflite.tables import text
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.quantize.scheme import Scale, Stored

_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


class Tensors:
    """Gives each tensor a name of its own. The inputs and outputs are the first to keep theirs."""

    def __init__(self, file: Any) -> None:
        self._file, self._main = file, file.subgraphs[0]
        self.numbers: dict[str, int] = {}
        interface = [*listed(self._main.inputs), *listed(self._main.outputs)]
        for number in dict.fromkeys([*interface, *range(len(self._main.tensors))]):
            self.rename(number, text(self._main.tensors[number].name) or "tensor")

    def name(self, number: int) -> str:
        return text(self._main.tensors[number].name) if number >= 0 else ""

    def rename(self, number: int, wanted: str) -> None:
        name = wanted
        while self.numbers.setdefault(name, number) != number:
            name = f"{name}_{number}"
        self._main.tensors[number].name = name.encode()

    def shape(self, number: int) -> Shape:
        return tuple(listed(self._main.tensors[number].shape))

    def is_constant(self, number: int) -> bool:
        tensor = self._main.tensors[number]
        data = self._file.buffers[tensor.buffer].data
        return data is not None and len(data) > 0 and not tensor.isVariable

    def values(self, number: int) -> Array:
        tensor = self._main.tensors[number]
        return (
            self._file.buffers[tensor.buffer].data.view(_TYPE_NAMES[tensor.type]).reshape(self.shape(number))
        )

    def add(self, name: str, shape: Shape, dtype: str = "float32", scale: Scale | None = None) -> int:
        self._main.tensors.append(schema.TensorT(shape=list(shape), type=_code(dtype)))
        number = len(self._main.tensors) - 1
        self.rename(number, name)
        if scale:
            self.set_scale(number, scale)
        return number

    def add_constant(self, name: str, values: Array) -> int:
        number = self.add(name, values.shape, values.dtype.name)
        self.store(number, values)
        return number

    def add_stored(self, name: str, stored: Stored) -> int:
        scale, integers = stored
        number = self.add(name, integers.shape, scale=scale)
        if scale.is_int4:
            pairs = np.pad(integers.reshape(-1).view(np.uint8) & 15, (0, integers.size % 2)).reshape(-1, 2)
            integers = pairs[:, 0] | pairs[:, 1] << 4
        self.store(number, integers)
        return number

    def store(self, number: int, values: Array) -> None:
        self._file.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        self._main.tensors[number].buffer = len(self._file.buffers) - 1

    def set_scale(self, number: int, scale: Scale) -> None:
        tensor = self._main.tensors[number]
        tensor.type = _code(scale.dtype)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scale.scales.reshape(-1).tolist(),
            zeroPoint=scale.zero_points.reshape(-1).tolist(),
            quantizedDimension=scale.axis or 0,
        )

    def add_operator(self, kind: str, inputs: Sequence[int], output: int, options: Any = None) -> int:
        """Adds an operator after the others, and returns its output."""
        builtin = getattr(schema.BuiltinOperator, kind)
        codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in self._file.operatorCodes]
        code = codes.index(builtin) if builtin in codes else editing.add_code(self._file, builtin)
        operator = schema.OperatorT(opcodeIndex=code, inputs=list(inputs), outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
            operator.builtinOptions = options
        self._main.operators.append(operator)
        return output

    def packed(self) -> bytes:
        """Returns the file, without the tensors and constants that nothing uses any more."""
        main = self._main
        lists = [(main, "inputs"), (main, "outputs")]
        lists += [
            (operator, key) for operator in main.operators for key in ("inputs", "outputs", "intermediates")
        ]
        used = sorted({number for owner, key in lists for number in listed(getattr(owner, key))} - {-1})
        places = {-1: -1} | {number: place for place, number in enumerate(used)}
        for owner, key in lists:
            if getattr(owner, key) is not None:
                setattr(owner, key, [places[number] for number in listed(getattr(owner, key))])
        main.tensors = [main.tensors[number] for number in used]
        for entry in self.signature_entries("inputs") + self.signature_entries("outputs"):
            entry.tensorIndex = places[entry.tensorIndex]
        # Metadata describes the float model's tensors and the runtime that it needs.
        self._file.metadata = self._file.metadataBuffer = None
        read = {tensor.buffer for subgraph in self._file.subgraphs for tensor in subgraph.tensors or ()}
        self._file.buffers = [
            buffer if at in read else schema.BufferT() for at, buffer in enumerate(self._file.buffers)
        ]
        return editing.pack(self._file)

    def signature_entries(self, side: str) -> list[Any]:
        """Returns what names the "inputs" or the "outputs" of the first subgraph."""
        signatures = (
            signature for signature in self._file.signatureDefs or () if signature.subgraphIndex == 0
        )
        return [entry for signature in signatures for entry in getattr(signature, side) or ()]


def _code(dtype: str) -> int:
    return getattr(schema.TensorType, dtype.upper())
