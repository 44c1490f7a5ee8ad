"""Cuts a TFLite model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.frontends.tflite import editing, interface
from edgebuild.compiler.frontends.tflite.reader import reading
from edgebuild.compiler.frontends.tflite.tables import text
from edgebuild.cutting import tflite_state
from edgebuild.cutting.request import Request, Result, by_input, check_interface, look_up, stored_constant
from edgebuild.errors import InputError, suggest
from edgebuild.units import shortened

_AMBIGUOUS = -1


def cut(path: str, content: bytes, request: Request) -> Result:
    """Returns the cut model, with one signature and its inputs' sizes fixed."""
    warnings = [f"{path}: `dims` has no effect on a TFLite model; use `shapes`"] if request.dims else []
    with reading(path, content):
        content = interface.with_signature(path, content, request.signature, warnings)
        return Result(_cut(path, content, request, warnings), warnings=warnings)


def _cut(path: str, content: bytes, request: Request, warnings: list[str]) -> bytes:
    signature, model = interface.main_signature(content), editing.unpack(content)
    main = model.subgraphs[0]
    inputs = _names(main, list(main.inputs), list(main.inputs), signature.inputs)
    computed = [number for operator in main.operators for number in _numbers(operator.outputs)]
    tensors = _names(main, computed, list(main.outputs), signature.outputs)
    fixed = by_input(path, "constants", request.constants, inputs)
    fed = {
        number: _tensor(path, "state", source, tensors)
        for number, source in by_input(path, "state", request.state, inputs).items()
    }
    outputs = [_tensor(path, "outputs", name, tensors) for name in request.outputs]
    outputs = list(
        dict.fromkeys(outputs or [number for number in main.outputs if number not in fed.values()])
    )
    warnings += [
        f"{path}: `shapes` names {name!r}, which is no input; {suggest(name, inputs)}"
        for name in request.shapes
        if name not in inputs
    ]

    read = _prune(model, outputs, fed)
    fed = {number: source for number, source in fed.items() if number in read}
    kept = [number for number in main.inputs if number in read]
    check_interface(path, kept, outputs, fixed, fed)
    _set_interface(model, signature, kept, [*outputs, *fed.values()])
    sizes = {inputs[name]: shape for name, shape in request.shapes.items() if name in inputs}
    shapes = {str(at): sizes[number] for at, number in enumerate(kept) if number in sizes}
    model = editing.unpack(interface.with_shapes(path, editing.pack(model), shapes, warnings))

    names = {**signature.inputs, **signature.outputs}
    for number in fixed.keys() & read:
        value = stored_constant(path, tflite_state.described(model, number, names), fixed[number])
        tflite_state.give_value(model, model.subgraphs[0].tensors[number], value)
    tflite_state.add_variables(path, model, fed, names)
    _set_interface(model, signature, [number for number in kept if number not in (*fixed, *fed)], outputs)
    return editing.pack(model)


def _numbers(listed: Any) -> list[int]:
    return [] if listed is None else [int(number) for number in listed if number >= 0]


def _names(
    main: Any, numbers: Collection[int], listed: Sequence[int], by_signature: Mapping[int, str]
) -> dict[str, int]:
    """Maps what a user may call a tensor to its number: its place in a list, or one of its names."""
    own = {number: text(main.tensors[number].name) for number in (*listed, *numbers)}
    uses = Counter(own.values())
    names = {str(place): int(number) for place, number in enumerate(listed)}
    names |= {name: int(number) if uses[name] == 1 else _AMBIGUOUS for number, name in own.items() if name}
    return names | {name: number for number, name in by_signature.items()}


def _tensor(path: str, setting: str, name: str, tensors: Mapping[str, int]) -> int:
    number = look_up(path, setting, name, tensors, "tensor")
    if number == _AMBIGUOUS:
        raise InputError(
            f"{path}: `{setting}` names {shortened(name)!r}, as several tensors are called; name another, or "
            "an output by its number"
        )
    return number


def _prune(model: Any, outputs: Sequence[int], fed: Mapping[int, int]) -> set[int]:
    """Drops the operators that neither the outputs nor their states need. Returns the tensors still used."""
    main = model.subgraphs[0]
    variables = {
        int(operator.outputs[0]): (operator.builtinOptions.container, operator.builtinOptions.sharedName)
        for operator in main.operators
        if editing.builtin_of(model, operator) == schema.BuiltinOperator.VAR_HANDLE
    }
    read, kept = set(outputs), set()
    count = 0
    while len(read) > count:
        count = len(read)
        in_use = {variables[number] for number in read & variables.keys()}
        for operator in reversed(main.operators):
            builtin, sources = editing.builtin_of(model, operator), _numbers(operator.inputs)
            is_read = builtin == schema.BuiltinOperator.READ_VARIABLE
            may_assign = not is_read and any(variables.get(number) in in_use for number in sources)
            is_setup = builtin == schema.BuiltinOperator.CALL_ONCE
            if may_assign or is_setup or read.intersection(_numbers(operator.outputs)):
                kept.add(id(operator))
                read.update(sources)
        read.update(source for number, source in fed.items() if number in read)
    main.operators = [operator for operator in main.operators if id(operator) in kept]
    drop_unused_codes(model)
    return read


def drop_unused_codes(model: Any) -> None:
    """Drops the kinds of operator that no longer occur, since a runtime may refuse a file that lists one."""
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators or ()]
    used = sorted({operator.opcodeIndex for operator in operators})
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)
    model.operatorCodes = [model.operatorCodes[place] for place in used]
    # An offline memory plan counts on the old operators and tensors.
    model.metadata = [entry for entry in model.metadata or () if entry.name != b"OfflineMemoryAllocation"]


def _set_interface(
    model: Any, signature: interface.Signature, inputs: Sequence[int], outputs: Sequence[int]
) -> None:
    main = model.subgraphs[0]
    main.inputs, main.outputs = np.array(inputs, np.int32), np.array(outputs, np.int32)
    model.signatureDefs = None
    if not (signature.inputs or signature.outputs):
        return

    def entries(numbers: Sequence[int], names: Mapping[int, str]) -> list[Any]:
        return [
            schema.TensorMapT(names.get(number) or text(main.tensors[number].name), int(number))
            for number in numbers
        ]

    kept = schema.SignatureDefT()
    kept.signatureKey = signature.key
    kept.inputs, kept.outputs = entries(inputs, signature.inputs), entries(outputs, signature.outputs)
    model.signatureDefs = [kept]
