"""Splits a model file into parts that run one after another, whatever its format.

A part takes over the tensors that earlier layers have made. What the file computes on the way to its results
and no layer accounts for, such as the rescaling of weights, goes into each part that needs it.
"""

import abc
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.errors import InputError

Key = Hashable  # what a file's operators call a tensor

_PLAIN_TYPES = ("float32", "float64", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")


class Operation(NamedTuple):
    reads: Collection[Key]
    writes: Collection[Key]


@dataclass(frozen=True)
class Part:
    inputs: list[Key]
    outputs: list[Key]
    operations: list[int]  # positions in the file


class ModelFile(abc.ABC):
    """`graph` is the file as it stands, before any pass. Subclasses call `_index` when they have read it."""

    def __init__(self, path: str, graph: Graph) -> None:
        self.path = path
        self.inputs = list(map(self._key, graph.inputs))
        self.outputs: list[Key] = []
        computed = (tensor for node in graph.nodes for tensor in node.outputs if tensor.index is not None)
        self.tensors = {self._key(tensor): tensor for tensor in (*graph.inputs, *computed)}
        self._operations: Sequence[Operation] = ()
        self._makers: dict[Key, list[int]] = defaultdict(list)
        self._recomputed: Collection[Key] = ()

    @abc.abstractmethod
    def _key(self, tensor: Tensor) -> Key: ...

    @abc.abstractmethod
    def written(self, part: Part) -> bytes:
        """Returns a model with the part's operators, and the weights that they read."""

    def _index(self, operations: Sequence[Operation], recomputed: Collection[Key]) -> None:
        """Notes the operators. The `recomputed` tensors never cross a cut; what they are made of does."""
        self._operations, self._recomputed = operations, recomputed
        for position, operation in enumerate(operations):
            for key in operation.writes:
                self._makers[key].append(position)

    def describe(self, key: Key) -> dict[str, Any]:
        tensor = self.tensors[key]
        return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.shape)}

    def split(self, layers: Sequence[Sequence[Node]], cuts: Sequence[int]) -> list[Part]:
        """Returns the parts between cuts, of which each is the number of layers before it."""
        made_by = self._layer_numbers(layers)
        parts, outputs = [], self.outputs
        for cut in reversed(cuts):
            part = self._part(outputs, _is_there(made_by, cut))
            if not part.inputs:
                raise InputError(
                    f"{self.path}: nothing after layer {cut} depends on an input; schedule it on fewer hosts"
                )
            parts.append(part)
            outputs = part.inputs
        return [self.up_to(outputs), *reversed(parts)]

    def up_to(self, outputs: list[Key]) -> Part:
        """Returns the part that makes these tensors from the model's inputs."""
        return Part(self.inputs, outputs, self._part(outputs, self.inputs.__contains__).operations)

    def crossings(self, layers: Sequence[Sequence[Node]]) -> list[list[Key]]:
        """Lists the tensors that cross the cut after each layer but the last."""
        made_by = self._layer_numbers(layers)
        return [self._part(self.outputs, _is_there(made_by, cut)).inputs for cut in range(1, len(layers))]

    def _layer_numbers(self, layers: Sequence[Sequence[Node]]) -> dict[Key, int]:
        """Returns the layer that makes each tensor that may cross a cut, from 1; for an input it is 0."""
        numbers = dict.fromkeys(self.inputs, 0)
        for number, nodes in enumerate(layers, 1):
            made = (tensor for node in nodes for tensor in node.outputs if tensor.index is not None)
            for key in filter(self._may_cross, map(self._key, made)):
                numbers.setdefault(key, number)
        return numbers

    def _may_cross(self, key: Key) -> bool:
        tensor = self.tensors.get(key)
        is_plain = tensor is not None and tensor.size > 0 and tensor.dtype in _PLAIN_TYPES
        return is_plain and key in self._makers and key not in self._recomputed

    def _part(self, outputs: list[Key], is_there: Callable[[Key], bool]) -> Part:
        taken: set[Key] = set()
        positions: set[int] = set()
        wanted = list(outputs)
        while wanted:
            key = wanted.pop()
            if is_there(key):
                taken.add(key)
                continue
            for position in self._makers.get(key, ()):
                if position not in positions:
                    positions.add(position)
                    wanted += self._operations[position].reads
        taken.difference_update(*(self._operations[position].writes for position in positions))
        return Part(self._in_order(taken), outputs, sorted(positions))

    def _in_order(self, keys: Iterable[Key]) -> list[Key]:
        def place(key: Key) -> tuple[int, int]:
            if key in self.inputs:
                return -1, self.inputs.index(key)
            position = self._makers[key][0]
            return position, list(self._operations[position].writes).index(key)

        return sorted(keys, key=place)


def _is_there(made_by: Mapping[Key, int], cut: int) -> Callable[[Key], bool]:
    return lambda key: key in made_by and made_by[key] <= cut
