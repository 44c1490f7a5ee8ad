"""Writes a scheme into a float ONNX model, as standard QuantizeLinear and DequantizeLinear nodes."""

import numpy as np
import onnx
from onnx import helper

from edgebuild.compiler.frontends.onnx import rewrites
from edgebuild.quantize import onnx_recurrent
from edgebuild.quantize.network import SWITCHES, Layer, Network, Role
from edgebuild.quantize.onnx_nodes import Nodes, element_type
from edgebuild.quantize.scheme import Plan, Scale, Scheme, Source, Stored


class Writer:
    """Makes `model`. If it `has_switches`, that is a simulation, in which each of `sources` can be off."""

    def __init__(
        self, network: Network, scheme: Scheme, io: str = "float", has_switches: bool = False
    ) -> None:
        self._network, self._scheme, self._has_switches = network, scheme, has_switches
        self.model = onnx.ModelProto()
        self.model.CopyFrom(network.model)
        self.sources: dict[Source, int] = {}
        self.rounded: dict[str, str] = {}  # what readers get in place of a tensor
        graph = self.model.graph
        self._nodes = Nodes(graph, _names_in(graph))
        self._outputs = {output.name for output in graph.output}
        self._stored: dict[tuple[str, bytes, bytes], str] = {}
        self._interface = {} if io == "float" else self._make_interface_integer(io)
        self._unsigned = {} if has_switches or io == "int8" else _unsigned_scales(network, scheme)
        del graph.node[:]
        for name in (info.name for info in graph.input if info.name in scheme.activations):
            if name in self._interface:
                self.rounded[name] = self._nodes.dequantize(name, name, self._interface[name])
            else:
                self.rounded[name] = self._round(name, name)
        for node, layer in zip(network.model.graph.node, network.layers, strict=True):
            self._add_layer(node, layer, scheme.plans.get(layer.name, Plan()))
        self._rename_in_subgraphs()
        rewrites.drop_unread_constants(graph)
        if has_switches:
            graph.input.append(
                helper.make_tensor_value_info(SWITCHES, onnx.TensorProto.BOOL, [len(self.sources)])
            )

    def _make_interface_integer(self, io: str) -> dict[str, Scale]:
        """Changes the types of the inputs and outputs, and returns their scales."""
        scales, states = {}, {name for pair in self._network.states for name in pair}
        for info in (*self.model.graph.input, *self.model.graph.output):
            if scale := self._scheme.activations.get(info.name):
                scales[info.name] = scale.unsigned() if io == "uint8" and info.name not in states else scale
                info.type.tensor_type.elem_type = element_type(scales[info.name])
        kept = [info for info in self.model.graph.value_info if info.name not in scales]
        del self.model.graph.value_info[:]
        self.model.graph.value_info.extend(kept)
        return scales

    def _add_layer(self, given: onnx.NodeProto, layer: Layer, plan: Plan) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(given)
        node.input[:] = [self.rounded.get(name, name) for name in given.input]
        results = {at: name for at, name in enumerate(given.output) if name in self._scheme.activations}
        for position, name in results.items():
            if name in self._outputs:  # which keeps its name
                node.output[position] = self._nodes.fresh(f"{name}_QuantizeLinear_Input")
        if layer.cell is not None and plan.constants and not self._has_switches:
            onnx_recurrent.add_loops(self._nodes, self._network, layer, node, plan)
        else:
            # A table has its result's scale, so the switch of that stands for both.
            constants = {} if self._has_switches and layer.role is Role.JOINS else plan.constants
            for position, stored in constants.items():
                name = given.input[position]
                node.input[position] = self._switched(
                    plan.source(layer.name), self._store(name, stored), name
                )
            self.model.graph.node.append(node)
        for position, name in results.items():
            self.rounded[name] = self._round(name, node.output[position])

    def _round(self, name: str, real: str) -> str:
        """Adds the two conversions of a tensor whose float value is called `real`, and names their result."""
        if name in self._interface:
            self._nodes.quantize(name, real, self._interface[name])
            integers = self._nodes.rename_last(name)
            is_read = bool(self._network.readers[name])
            return self._nodes.dequantize(name, integers, self._interface[name]) if is_read else name
        scale = self._scheme.activations[name]
        rounded = self._nodes.round(name, real, self._unsigned.get(scale, scale))
        rounded = self._switched(self._scheme.source(name), rounded, real)
        return rounded if real == name else self._nodes.rename_last(name)

    def _store(self, name: str, stored: Stored) -> str:
        if self._has_switches:
            return self._nodes.constant(f"{name}_rounded", stored.scale.real(stored.integers))
        key = (name, stored.scale.scales.tobytes(), stored.integers.tobytes())
        if key not in self._stored:
            self._stored[key] = self._nodes.store(name, stored)
        return self._stored[key]

    def _switched(self, source: Source, rounded: str, real: str) -> str:
        if not self._has_switches:
            return rounded
        number = self._nodes.constant("switch", np.array(self.sources.setdefault(source, len(self.sources))))
        return self._nodes.add(
            "Where", rounded, self._nodes.add("Gather", rounded, SWITCHES, number), rounded, real
        )

    def _rename_in_subgraphs(self) -> None:
        """Has branches and loops read the real values of the inputs and outputs that became integers."""
        graph = self.model.graph
        for inner in list(rewrites.graphs(graph))[1:]:
            for node in inner.node:
                node.input[:] = [self.rounded[x] if x in self._interface else x for x in node.input]


def _unsigned_scales(network: Network, scheme: Scheme) -> dict[Scale, Scale]:
    """Returns a uint8 scale for each int8 one, if a tensor has several readers and zero points are in use.

    ONNX Runtime's x86 kernels take uint8. It changes int8 into that only for a tensor with one reader.
    """
    scales = {name: scale for name, scale in scheme.activations.items() if scale.dtype == "int8"}
    has_zero_points = any(scale.zero_points for scale in scales.values())
    if has_zero_points and any(network.readers[name] and not network.only_reader(name) for name in scales):
        return {scale: scale.unsigned() for scale in scales.values()}
    return {}


def _names_in(graph: onnx.GraphProto) -> set[str]:
    names = {name for inner in rewrites.graphs(graph) for node in inner.node for name in node.output}
    return names | {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
