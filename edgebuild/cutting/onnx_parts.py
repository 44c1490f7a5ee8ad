"""Writes parts of an ONNX model."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebuild.compiler.frontends.onnx import classical_outputs, reader, rewrites, state
from edgebuild.compiler.frontends.onnx.nodes import sources, type_proto
from edgebuild.compiler.ir.graph import Graph, Tensor, shapes_by_name
from edgebuild.compiler.load import read_model_file
from edgebuild.cutting.parts import Key, ModelFile, Operation, Part

_OLDEST_WITH_PLAIN_WEIGHTS = 4  # before this version of the format, weights had to be listed as inputs


class OnnxFile(ModelFile):
    def __init__(
        self, path: str, graph: Graph, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        super().__init__(path, graph)
        self._model = model = reader.parse(path, read_model_file(path))
        reader.load_external_weights(path, model)
        rewrites.widen_halves(model)
        classical_outputs.make_plain(model)
        self._declared = _inputs_with_sizes(path, model.graph, dims, shapes)
        self._feeding = {old.name: new.name for old, new in graph.states}
        self.outputs = [info.name for info in model.graph.output[len(graph.states) :]]
        for node in model.graph.node:
            if graph.varying.isdisjoint(node.input):
                self._settle_size(node)
        operations = [Operation(sources(node), list(filter(None, node.output))) for node in model.graph.node]
        operations += [Operation([new], [old]) for old, new in self._feeding.items()]
        dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
        self._index(operations, dequantized | graph.varying)

    def _key(self, tensor: Tensor) -> Key:
        return tensor.name

    def _settle_size(self, node: onnx.NodeProto) -> None:
        """Makes a constant of a node that only measures a tensor, which then need not cross a cut."""
        if node.op_type not in ("Shape", "Size") or node.input[0] not in self.tensors:
            return
        tensor = self.tensors[node.input[0]]
        limits = {attribute.name: attribute.i for attribute in node.attribute}
        axes = tensor.shape[limits.get("start") : limits.get("end")]
        value = np.array(axes if node.op_type == "Shape" else tensor.size, np.int64)
        node.CopyFrom(
            helper.make_node("Constant", [], node.output, node.name, value=numpy_helper.from_array(value))
        )

    def written(self, part: Part) -> bytes:
        whole = self._model.graph
        nodes = [whole.node[position] for position in part.operations if position < len(whole.node)]
        read = set(part.outputs).union(*(self._operations[position].reads for position in part.operations))
        feeding = {old: new for old, new in self._feeding.items() if old in read}
        # States, and inputs with no elements.
        further = [name for name in self._declared if name in read and name not in part.inputs]
        graph = helper.make_graph(
            nodes,
            whole.name,
            [self._described(name) for name in (*part.inputs, *further)],
            [self._described(name) for name in (*feeding.values(), *part.outputs)],
            [tensor for tensor in whole.initializer if tensor.name in read],
            sparse_initializer=[tensor for tensor in whole.sparse_initializer if tensor.values.name in read],
        )
        model = helper.make_model(
            graph,
            ir_version=max(self._model.ir_version, _OLDEST_WITH_PLAIN_WEIGHTS),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
            producer_name="edgebuild",
        )
        state.record(model, feeding)
        return model.SerializeToString()

    def _described(self, name: Key) -> onnx.ValueInfoProto:
        if name in self.tensors:
            return helper.make_value_info(str(name), type_proto(self.tensors[name]))
        listed = (*self._declared.values(), *self._model.graph.output)
        return next(info for info in listed if info.name == name)


def _inputs_with_sizes(
    path: str, graph: onnx.GraphProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    declared = [info for info in graph.input if info.name not in weights]
    named = shapes_by_name(shapes, [info.name for info in declared])
    return {
        info.name: helper.make_tensor_value_info(
            info.name, info.type.tensor_type.elem_type, reader.bound_shape(path, info, dims, named)
        )
        for info in declared
    }
