"""Writes TFLite files without TensorFlow, for samples, tests and benchmarks."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.ir.types import Array

# Those whose options are not named after them.
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), "ReducerOptions"),
    "L2_NORMALIZATION": "L2NormOptions",
}
_BY_NAME = {name.upper(): name for name in vars(schema.BuiltinOptions)}


class TFLiteBuilder:
    """Tensors are referred to by the numbers that `tensor` and `constant` return."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT()
        self._graph.tensors, self._graph.operators = [], []
        self._buffers = [schema.BufferT()]
        self._kinds: list[str] = []

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str = "float32",
        scale: float | Array | None = None,
        zero_point: int = 0,
        axis: int = 0,
    ) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.shape = name, [int(size) for size in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.quantizedDimension = scales, axis
            tensor.quantization.zeroPoint = np.full(scales.size, zero_point, np.int64)
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(
        self, name: str, data: Array, scale: float | Array | None = None, zero_point: int = 0, axis: int = 0
    ) -> int:
        index = self.tensor(name, data.shape, data.dtype.name, scale, zero_point, axis)
        self._graph.tensors[index].buffer = len(self._buffers)
        self._buffers.append(schema.BufferT())
        self._buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        return index

    def variable(self, index: int) -> int:
        """Marks a tensor as kept between runs."""
        self._graph.tensors[index].isVariable = True
        return index

    def operator(self, kind: str, inputs: Sequence[int], output: int, *more: int, **options: Any) -> int:
        """Adds an operator, and returns its first output. `options` are the schema's, such as strideH."""
        if kind not in self._kinds:
            self._kinds.append(kind)
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            self._kinds.index(kind),
            list(inputs),
            [output, *more],
        )
        if table := _OPTIONS.get(kind) or _BY_NAME.get(f"{kind.replace('_', '')}OPTIONS"):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**options)
        self._graph.operators.append(operator)
        return output

    def serialize(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        self._graph.inputs, self._graph.outputs = list(inputs), list(outputs)
        model = schema.ModelT()
        model.version, model.subgraphs, model.buffers, model.operatorCodes = (
            3,
            [self._graph],
            self._buffers,
            [],
        )
        for kind in self._kinds:
            code = schema.OperatorCodeT()
            code.builtinCode = getattr(schema.BuiltinOperator, kind)
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            model.operatorCodes.append(code)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
