"""A float ONNX model, as the quantiser sees it."""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebuild.compiler.frontends.onnx import rewrites
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.load import read_graph
from edgebuild.compiler.reference.feedback import FedBack
from edgebuild.errors import InputError
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize import prepare
from edgebuild.quantize.network import Network, Session, Simulation
from edgebuild.quantize.onnx_layers import layers_of
from edgebuild.quantize.onnx_writing import Writer
from edgebuild.quantize.scheme import Scheme


def read_onnx(path: str, graph: Graph, options: Options) -> tuple[Network, list[str]]:
    """Returns the model, and its layers that `keep_float` names."""
    given = prepare.load(path, graph)
    network = OnnxNetwork(path, graph, prepare.simplified(path, given))
    if not network.has_more_types and {"int16", "int4"} & {options.io, options.activations, options.weights}:
        raise InputError(
            f"{path}: int16 and int4 need opset {prepare.OPSET}, to which this model cannot be converted; "
            "export it with that opset, or use int8"
        )
    return network, prepare.survivors(path, options.keep_float, given, network.model)


class OnnxNetwork(Network):
    def __init__(self, path: str, graph: Graph, model: onnx.ModelProto) -> None:
        super().__init__(path, graph)
        self.model = model
        self.inputs = [tensor.name for tensor in graph.inputs]
        self.outputs = [info.name for info in model.graph.output][len(graph.states) :]
        self.states = [(old.name, new.name) for old, new in graph.states]
        self.has_more_types = prepare.opset_of(model) >= prepare.OPSET
        self.macs = _macs_by_layer(model)
        self._read()

    def is_stored(self, name: str) -> bool:
        return name in self._stored

    def values(self, name: str) -> Array:
        return numpy_helper.to_array(self._stored[name])

    def replace_constants(self, changes: Mapping[tuple[str, int], Array]) -> None:
        for (layer, position), values in changes.items():
            node = self._nodes[layer]
            node.input[position] = self._add_constant(node.input[position], values)
        rewrites.drop_unread_constants(self.model.graph)
        self._read()

    def multiply_before(self, readers: Sequence[str], tensor: str, factors: Array) -> None:
        graph, result = self.model.graph, self._fresh(f"{tensor}/smoothed")
        for node in map(self._nodes.__getitem__, readers):
            node.input[0] = result
        first = next(at for at, node in enumerate(graph.node) if node.name in readers)
        constant = self._add_constant(f"{tensor}/factors", factors)
        name = self._fresh(f"{self.makers[tensor].name}/smoothing")
        graph.node.insert(first, helper.make_node("Mul", [tensor, constant], [result], name))
        graph.value_info.append(
            helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, self.shapes[tensor])
        )
        self._read()

    def _open(self, model: onnx.ModelProto, tensors: Sequence[str]) -> Session:
        return FedBack(self.graph, model, tensors)

    def simulation(self, scheme: Scheme) -> Simulation:
        writer = Writer(self, scheme, has_switches=True)
        return Simulation(writer.model, list(writer.sources), writer.rounded)

    def written(self, scheme: Scheme, io: str = "float") -> onnx.ModelProto:
        return Writer(self, scheme, io).model

    def _read(self) -> None:
        graph = self.model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._nodes = {node.name: node for node in graph.node}
        types = {
            info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output, *graph.input)
        }
        made = [*(info.name for info in graph.input), *(name for node in graph.node for name in node.output)]
        self.shapes = {
            name: tuple(dim.dim_value for dim in types[name].shape.dim)
            for name in made
            if name in types and types[name].elem_type == onnx.TensorProto.FLOAT and name not in self._stored
        }
        self._index(layers_of(graph, self._stored, self.shapes))

    def _add_constant(self, wanted: str, values: Array) -> str:
        name = self._fresh(wanted)
        self.model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        self._stored[name] = self.model.graph.initializer[-1]
        return name

    def _fresh(self, name: str) -> str:
        while name in self._stored or name in self.makers or name in self._nodes or name in self.readers:
            name += "_"
        return name


def _macs_by_layer(model: onnx.ModelProto) -> Counter[str]:
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        nodes = read_graph(path).nodes
    macs: Counter[str] = Counter()
    for node in nodes:
        macs[node.name] += node.macs
    return macs
