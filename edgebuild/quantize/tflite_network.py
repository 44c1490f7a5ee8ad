"""A float TFLite model, as the quantiser sees it. Only its first subgraph is quantised."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite import editing
from edgebuild.compiler.frontends.tflite.editing import listed
from edgebuild.compiler.frontends.tflite.tables import text
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference import tflite_customs as customs
from edgebuild.compiler.reference.plain_tflite import plain_model
from edgebuild.compiler.reference.tflite_sessions import litert
from edgebuild.errors import InputError, first_line
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.network import Feeds, Layer, Network, Session, Simulation
from edgebuild.quantize.patterns import named_layers
from edgebuild.quantize.scheme import Scheme
from edgebuild.quantize.tflite_layers import described
from edgebuild.quantize.tflite_tensors import Tensors
from edgebuild.quantize.tflite_writing import Simulator, Writer

# What converters leave between a constant and the layer that it belongs to.
_FOLDED = ("DEQUANTIZE", "RESHAPE", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE", "CAST")


def read_tflite(path: str, graph: Graph, options: Options) -> tuple[Network, list[str]]:
    """Returns the model, and its layers that `keep_float` names."""
    try:
        network = TfliteNetwork(path, graph)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{path}: LiteRT cannot run this model ({first_line(error, 150)}), so it cannot be calibrated; "
            "quantise it with its own converter, and remove `quantize`"
        ) from None
    return network, named_layers(path, options.keep_float, [layer.name for layer in network.layers])


class TfliteNetwork(Network):
    has_uniform_layers = True

    def __init__(self, path: str, graph: Graph) -> None:
        super().__init__(path, graph)
        self._file = plain_model(graph.content)
        self._main = self._file.subgraphs[0]
        self._tensors = Tensors(self._file)
        self._content: bytes | None = None
        self._fold_constants()
        self._read()
        self.inputs = [self._tensors.name(number) for number in listed(self._main.inputs)]
        self.outputs = [self._tensors.name(number) for number in listed(self._main.outputs)]
        self.macs = Counter()
        for node in graph.nodes:
            self.macs[node.name] += node.macs
        litert(self.model)

    @property
    def model(self) -> bytes:
        self._content = self._content or editing.pack(self._file)
        return self._content

    @model.setter
    def model(self, content: bytes) -> None:
        self._content = content

    def is_stored(self, name: str) -> bool:
        return name in self._stored

    def values(self, name: str) -> Array:
        return self._tensors.values(self._tensors.numbers[name])

    def replace_constants(self, changes: Mapping[tuple[str, int], Array]) -> None:
        operators = dict(zip((layer.name for layer in self.layers), self._main.operators, strict=True))
        for (layer, position), values in changes.items():
            inputs = operators[layer].inputs = listed(operators[layer].inputs)
            inputs[position] = self._tensors.add_constant(self._tensors.name(inputs[position]), values)
        self._read()

    def _open(self, model: bytes, tensors: Sequence[str]) -> Session:
        return _Session(model, self.inputs, tensors, bool(self.graph.states))

    def simulation(self, scheme: Scheme) -> Simulation:
        simulator = Simulator(self._copy(), self.layers, scheme)
        return Simulation(simulator.content, list(simulator.sources), simulator.rounded)

    def written(self, scheme: Scheme, io: str = "float") -> bytes:
        return Writer(self._copy(), self.layers, scheme, io).content

    def _copy(self) -> Any:
        """Copies the file's objects. They share their constants' bytes, which nothing changes."""
        shared = {id(buffer.data): buffer.data for buffer in self._file.buffers}
        return copy.deepcopy(self._file, shared)

    def _fold_constants(self) -> None:
        known = set(filter(self._tensors.is_constant, range(len(self._main.tensors))))
        kept, folded = [], []
        for operator in self._main.operators:
            results = listed(operator.outputs)
            is_known = known.issuperset(listed(operator.inputs)) and not set(results) & set(
                self._main.outputs
            )
            if is_known and editing.kind_of(self._file, operator) in _FOLDED:
                known.update(results)
                folded.append(operator)
            else:
                kept.append(operator)
        if folded:
            self._compute(folded)
        self._main.operators = kept

    def _compute(self, operators: Sequence[Any]) -> None:
        """Stores the results of operators that read only constants."""
        results = [number for operator in operators for number in listed(operator.outputs)]
        file = self._copy()
        main = file.subgraphs[0]
        main.operators, main.inputs, main.outputs, file.signatureDefs = operators, [], results, None
        interpreter = litert(editing.pack(file))
        interpreter.invoke()
        for number in results:
            self._tensors.store(number, interpreter.get_tensor(number))

    def _read(self) -> None:
        tensors, operators = self._tensors, self._main.operators
        self._content = None
        self._stored = {
            name: tensors.shape(at) for name, at in tensors.numbers.items() if tensors.is_constant(at)
        }
        made = [
            *listed(self._main.inputs),
            *(at for operator in operators for at in listed(operator.outputs)),
        ]
        # LiteRT leaves out the results of a loop that nothing reads.
        read = {
            *listed(self._main.outputs),
            *(at for operator in operators for at in listed(operator.inputs)),
        }
        loops = (
            operator for operator in operators if editing.kind_of(self._file, operator) in ("WHILE", "IF")
        )
        unread = {at for operator in loops for at in listed(operator.outputs)} - read
        made = [at for at in made if at not in unread]
        made += [at for at, tensor in enumerate(self._main.tensors) if tensor.isVariable]
        self.shapes = {
            tensors.name(at): tensors.shape(at)
            for at in made
            if self._main.tensors[at].type == schema.TensorType.FLOAT32 and 0 not in tensors.shape(at)
        }
        self._index(self._layer(position, operator) for position, operator in enumerate(operators))

    def _layer(self, position: int, operator: Any) -> Layer:
        kind = editing.kind_of(self._file, operator)
        inputs, outputs = (
            tuple(map(self._tensors.name, listed(part))) for part in (operator.inputs, operator.outputs)
        )
        layer = Layer(outputs[0] if outputs else f"{kind} {position}", kind, inputs, outputs)
        return described(layer, operator.builtinOptions, self.shapes, self._stored)


class _Session:
    def __init__(
        self, content: bytes, inputs: Sequence[str], tensors: Sequence[str], has_state: bool
    ) -> None:
        self.state: dict[str, Array] = {}
        self._content, self._has_state = content, has_state
        main = schema.Model.GetRootAs(content, 0).Subgraphs(0)
        names = [text(main.Tensors(number).Name()) for number in range(main.TensorsLength())]
        sources = [main.Inputs(at) for at in range(main.InputsLength())]
        further = [names[number] for number in sources[len(inputs) :]]
        self._sources = dict(zip([*inputs, *further], sources, strict=True))
        self._results = list(map(names.index, tensors)) or [
            main.Outputs(at) for at in range(main.OutputsLength())
        ]
        self._cleared = customs.partly_written(content)
        self._keeps_all = bool(tensors or self._cleared)
        self._interpreter = litert(content, optimized=True, keep_all=self._keeps_all)

    def reset(self) -> None:
        if self._has_state:
            self._interpreter = litert(self._content, optimized=True, keep_all=self._keeps_all)

    def __call__(self, feeds: Feeds) -> list[Array]:
        for name, number in self._sources.items():
            customs.set_values(self._interpreter, number, np.asarray(feeds[name]))
        customs.clear_in_litert(self._interpreter, self._cleared)
        self._interpreter.invoke()
        return [customs.get_values(self._interpreter, number) for number in self._results]
