"""A hybrid TFLite model with its weights dequantised, which is what its reference runs."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite.reader import HYBRID


def with_float_weights(content: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph, hybrid = model.subgraphs[0], {getattr(schema.BuiltinOperator, name) for name in HYBRID}
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data, buffer.offset, buffer.size = (
                np.frombuffer(content, np.uint8, buffer.size, buffer.offset),
                0,
                0,
            )
    for operator in graph.operators:
        code, is_float = (
            model.operatorCodes[operator.opcodeIndex],
            not graph.tensors[operator.outputs[0]].type,
        )
        if max(code.builtinCode, code.deprecatedBuiltinCode) not in hybrid or not is_float:
            continue
        operator.inputs = list(operator.inputs)
        for position, index in enumerate(operator.inputs):
            stored = graph.tensors[index]
            if index < 0 or stored.type != schema.TensorType.INT8:
                continue
            along, parameters = [1] * len(stored.shape), stored.quantization
            along[parameters.quantizedDimension if len(parameters.scale) > 1 else 0] = -1
            steps = model.buffers[stored.buffer].data.view(np.int8).reshape(stored.shape)
            zero_points = np.reshape(0 if parameters.zeroPoint is None else parameters.zeroPoint, along)
            real = ((steps - zero_points) * np.reshape(parameters.scale, along)).astype(np.float32)
            model.buffers.append(schema.BufferT(data=real.reshape(-1).view(np.uint8)))
            graph.tensors.append(
                schema.TensorT(shape=stored.shape, buffer=len(model.buffers) - 1, name=stored.name)
            )
            operator.inputs[position] = len(graph.tensors) - 1
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
