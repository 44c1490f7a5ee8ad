"""Writes parts of a TFLite model."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite import editing
from edgebuild.compiler.frontends.tflite.editing import listed
from edgebuild.compiler.frontends.tflite.tables import text
from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.cutting import tflite_state
from edgebuild.cutting.parts import Key, ModelFile, Operation, Part
from edgebuild.cutting.tflite_models import drop_unused_codes

_Builtin = schema.BuiltinOperator
_SETUP = "setup"  # stands for what CALL_ONCE leaves in variables and tables
_NAMES_A_SUBGRAPH = re.compile(r"subgraph(index)?$", re.IGNORECASE)


class TfliteFile(ModelFile):
    def __init__(self, path: str, graph: Graph) -> None:
        super().__init__(path, graph)
        self._content = graph.content
        model = editing.unpack(graph.content)
        main = model.subgraphs[0]
        self.inputs, self.outputs = list(listed(main.inputs)), list(listed(main.outputs))
        self._names = [text(tensor.name) for tensor in main.tensors]
        shapes = _results_of(model, _Builtin.SHAPE)
        self._sizes = {tensor.index: tensor.value for tensor in graph.folded if tensor.index in shapes}
        self._variables = _handles(model, main)
        operations = [self._operation(model, operator) for operator in main.operators]
        self._index(operations, _results_of(model, _Builtin.DEQUANTIZE))

    def _key(self, tensor: Tensor) -> Key:
        return tensor.index

    def describe(self, key: Key) -> dict[str, Any]:
        return {**super().describe(key), "name": self._names[cast(int, key)]}

    def _operation(self, model: Any, operator: Any) -> Operation:
        """Returns what an operator reads and writes. A variable counts as a tensor."""
        builtin = editing.builtin_of(model, operator)
        reads: list[Key] = [number for number in listed(operator.inputs) if number >= 0]
        writes: list[Key] = [number for number in listed(operator.outputs) if number not in self._sizes]
        variables = [
            self._variables[number] for number in listed(operator.inputs) if number in self._variables
        ]
        if builtin == _Builtin.CALL_ONCE:
            return Operation([], [_SETUP])
        inner = [model.subgraphs[number] for number in _subgraphs_called(model, [operator])]
        variables += [variable for subgraph in inner for variable in _handles(model, subgraph).values()]
        if inner or builtin in (_Builtin.VAR_HANDLE, _Builtin.HASHTABLE):
            reads.append(_SETUP)
        if builtin != _Builtin.READ_VARIABLE:
            writes += variables
        return Operation([*reads, *variables], writes)

    def written(self, part: Part) -> bytes:
        model = editing.unpack(self._content)
        main = model.subgraphs[0]
        main.operators = [main.operators[position] for position in part.operations]
        main.inputs, main.outputs = part.inputs, part.outputs
        for number, value in self._sizes.items():
            stored = tflite_state.described(model, number, {})
            tflite_state.give_value(model, main.tensors[number], value.astype(stored.dtype))
        for number in cast(list[int], part.inputs):
            main.tensors[number].shape = np.array(self.tensors[number].shape, np.int32)
            main.tensors[number].shapeSignature = None
        model.signatureDefs = model.metadata = model.metadataBuffer = None
        _drop_unused_tensors(main)
        _drop_unused_subgraphs(model)
        _drop_unused_buffers(model)
        drop_unused_codes(model)
        return editing.pack(model)


def _results_of(model: Any, builtin: int) -> set[int]:
    operators = model.subgraphs[0].operators
    return {int(one.outputs[0]) for one in operators if editing.builtin_of(model, one) == builtin}


def _handles(model: Any, subgraph: Any) -> dict[int, Key]:
    """Returns the variable that each of a subgraph's handles stands for."""
    return {
        int(operator.outputs[0]): (operator.builtinOptions.container, operator.builtinOptions.sharedName)
        for operator in subgraph.operators or ()
        if editing.builtin_of(model, operator) == _Builtin.VAR_HANDLE
    }


def _new_numbers(used: Iterable[int]) -> dict[int, int]:
    return {old: new for new, old in enumerate(sorted(set(used)))}


def _drop_unused_tensors(main: Any) -> None:
    lists = [(main, "inputs"), (main, "outputs")]
    lists += [(one, field) for one in main.operators for field in ("inputs", "outputs", "intermediates")]
    numbers = _new_numbers(
        number for owner, field in lists for number in listed(getattr(owner, field)) if number >= 0
    )
    for owner, field in lists:
        if (old := getattr(owner, field)) is not None:
            setattr(owner, field, np.array([numbers.get(number, -1) for number in listed(old)], np.int32))
    main.tensors = [main.tensors[number] for number in numbers]


def _calls(operators: Any) -> Iterator[tuple[Any, str]]:
    """Yields the options of operators, each with a field that holds the number of a subgraph."""
    for operator in operators or ():
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            yield from ((options, field) for field in vars(options) if _NAMES_A_SUBGRAPH.search(field))


def _subgraphs_called(model: Any, operators: Any) -> set[int]:
    called = {getattr(options, field) for options, field in _calls(operators)}
    return called.union(*(_subgraphs_called(model, model.subgraphs[number].operators) for number in called))


def _drop_unused_subgraphs(model: Any) -> None:
    numbers = _new_numbers([0, *_subgraphs_called(model, model.subgraphs[0].operators)])
    model.subgraphs = [model.subgraphs[number] for number in numbers]
    for subgraph in model.subgraphs:
        for options, field in _calls(subgraph.operators):
            setattr(options, field, numbers[getattr(options, field)])


def _drop_unused_buffers(model: Any) -> None:
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors or ()]
    numbers = _new_numbers([0, *(tensor.buffer for tensor in tensors)])
    model.buffers = [model.buffers[number] for number in numbers]
    for tensor in tensors:
        tensor.buffer = numbers[tensor.buffer]
