"""A graph as text, for people: `%` marks a computed tensor, and `@` a constant."""

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.types import Quantization

_INDENT = "  "
_MOST_SHOWN = 8  # items of a sequence


def print_graph(graph: Graph) -> str:
    return "\n".join(_Printer().graph("graph", graph)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}
        self._uses: Counter[str] = Counter()

    def graph(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._declared, graph.inputs))}) {{"
        body = [f"state {self._declared(state.old)}" for state in graph.states]
        body += self._nodes(graph.nodes)
        body += [f"keep {self._used(new)} as {self._used(old)}" for old, new in graph.states]
        body.append(f"return {', '.join(map(self._used, graph.outputs))}")
        yield from (_INDENT + line for line in body)
        yield "}"

    def _nodes(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            operator = node.operator
            if operator.members:
                yield "fused {"
                yield from (_INDENT + line for line in self._nodes(operator.members))
                yield "}"
                continue
            arguments = [*map(self._used, node.inputs), *_attributes(operator)]
            outputs = ", ".join(map(self._declared, node.outputs))
            yield f"{outputs} = {type(operator).__name__}({', '.join(arguments)})"
            for region in operator.regions:
                yield from (_INDENT + line for line in self.graph("region", region))

    def _name(self, tensor: Tensor) -> str:
        if tensor not in self._names:
            stem = re.sub(r"[^\w./]", "_", tensor.name, flags=re.ASCII)
            self._uses[stem] += 1
            self._names[tensor] = stem if stem and self._uses[stem] == 1 else f"{stem}#{self._uses[stem]}"
        return self._names[tensor]

    def _declared(self, tensor: Tensor) -> str:
        return f"%{self._name(tensor)}: {_type(tensor)}"

    def _used(self, tensor: Tensor) -> str:
        if not tensor.is_given:
            return "_"
        if not tensor.is_constant:
            return f"%{self._name(tensor)}"
        return f"@{_value(tensor.value.item()) if tensor.size == 1 else _type(tensor)}"


def _type(tensor: Tensor) -> str:
    text = f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"
    return text if tensor.quantization is None or tensor.dtype == "float32" else text + _value(tensor.q)


def _attributes(record: object) -> Iterator[str]:
    """Yields the fields that differ from their defaults."""
    assert dataclasses.is_dataclass(record)
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_default = type(value) is type(field.default) and value == field.default
        if field.repr and not is_default and not isinstance(value, Graph | Formula) and not callable(value):
            yield f"{field.name}={_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, Quantization):
        if value.scales.size > 1:
            return f"<axis {value.axis}>"
        return f"<{value.scale:.3g}, {value.zero_point}>"
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}[{','.join(map(str, value.shape))}]"
    if isinstance(value, enum.Enum):
        return str(value.value)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_value(item)}' for key, item in value.items())}}}"
    if dataclasses.is_dataclass(value):
        return f"{type(value).__name__}({', '.join(_attributes(value))})"
    if isinstance(value, tuple | list):
        shown = [_value(item) for item in value[:_MOST_SHOWN]]
        return f"[{','.join(shown)}{',...' if len(value) > _MOST_SHOWN else ''}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
