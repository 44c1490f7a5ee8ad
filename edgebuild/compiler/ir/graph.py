"""The one graph that every model is read into: static shapes, and the model's own layer names."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from edgebuild.compiler.ir.types import DTYPES, Array, DType, Quantization, Shape, TensorType

if TYPE_CHECKING:
    from edgebuild.compiler.ir.formula import Formula
    from edgebuild.compiler.ir.operator import Operator, Trait

_Kind = TypeVar("_Kind")


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str = "float32"
    quantization: Quantization | None = None
    data: Array | None = None
    index: int | None = None  # its number in a TFLite file; in an ONNX file, that of the node which gives it
    origin: "tuple[Tensor, Shape] | None" = None  # if a rewrite made it: the tensor and the order of its axes
    is_rounded: bool = False  # a constant folded by float arithmetic: a runtime's last bits may differ
    alias: str | None = None  # of an input or output that a TFLite signature names: the tensor's own name
    counts: tuple[str, int] | None = None  # of an output that is a length: the padded output, and its axis
    initial: Array | None = None  # of a state: what a reset leaves in it, where that is not zero

    @classmethod
    def constant(cls, name: str, data: Array, quantization: Quantization | None = None) -> "Tensor":
        return cls(name, data.shape, data.dtype.name, quantization, data)

    @classmethod
    def of_type(cls, name: str, given: TensorType) -> "Tensor":
        return cls(name, given.shape, given.dtype, given.quantization)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype, self.quantization)

    @property
    def names(self) -> tuple[str, ...]:
        """Returns what a user may call it."""
        return (self.name,) if self.alias is None else (self.name, self.alias)

    @property
    def element_type(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_given(self) -> bool:
        """Says whether an optional input is there."""
        return self is not ABSENT

    @property
    def first_value(self) -> Array:
        """Returns what a state holds before the first run."""
        if self.initial is not None:
            return self.initial
        zero = self.q.zero_point if self.dtype == "int8" and self.quantization else 0
        return np.full(self.shape, zero).astype(self.dtype)

    @property
    def value(self) -> Array:
        """Returns the data of a tensor that is known to be constant."""
        if self.data is None:
            raise ValueError(f"{self.name!r} is not a constant")
        return self.data

    def in_float(self) -> "Tensor":
        """Returns the float32 constant that a constant of any type stands for."""
        is_real = self.value.dtype.kind == "f"
        return Tensor.constant(
            self.name, self.value.astype(np.float32) if is_real else self.q.real_values(self.value)
        )

    @property
    def q(self) -> Quantization:
        """Returns the parameters of a tensor that is known to be quantised."""
        if self.quantization is None:
            raise ValueError(f"{self.name!r} has no scale")
        return self.quantization


ABSENT = Tensor.constant("", np.zeros(0, np.float32))  # stands for an optional input that is left out


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to tensors. A pass that changes one makes a new node."""

    operator: "Operator"
    name: str  # the layer's
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    label: str  # what reports call the operator
    layer: int | None = None  # in a profile

    @classmethod
    def of(cls, operator: "Operator", name: str, inputs: Sequence[Tensor], output: Tensor) -> "Node":
        """Makes a node with one output, for an operator that has a name of its own."""
        return cls(operator, name, inputs, [output], operator.name)

    @property
    def output(self) -> Tensor:
        """Returns the first output."""
        return self.outputs[0]

    @property
    def op(self) -> str:
        """Returns the operator's name, for people. Code asks for traits."""
        return self.operator.name or self.label

    def operator_as(self, kind: type[_Kind]) -> _Kind:
        """Returns the operator, to a kernel that was registered for its kind."""
        assert isinstance(self.operator, kind)
        return self.operator

    def has(self, traits: "Trait") -> bool:
        """Says whether the operator has any of these traits."""
        return bool(self.operator.traits & traits)

    @functools.cached_property
    def formula(self) -> "Formula | None":
        return self.operator.formula(self)

    @functools.cached_property
    def parts(self) -> "list[Node] | None":
        return self.operator.decompose(self)

    @property
    def macs(self) -> int:
        """Returns the multiply-accumulates, padding included."""
        return self.operator.macs(self)

    @property
    def is_quantized(self) -> bool:
        return self.operator.is_quantized(self)

    def renamed(self, tensors: Mapping[Tensor, Tensor]) -> "Node":
        """Returns the node with some of its inputs and outputs exchanged."""
        if not any(tensor in tensors for tensor in (*self.inputs, *self.outputs)):
            return self
        inputs = [tensors.get(tensor, tensor) for tensor in self.inputs]
        return replace(self, inputs=inputs, outputs=[tensors.get(tensor, tensor) for tensor in self.outputs])

    def with_regions(self, change: "Callable[[Graph], Graph]") -> "Node":
        """Returns the node with each of its regions changed."""
        if not self.operator.regions:
            return self
        return replace(self, operator=self.operator.with_regions(*map(change, self.operator.regions)))


class State(NamedTuple):
    """What a run finds from the run before, and what it leaves in its place."""

    old: Tensor
    new: Tensor


@dataclass
class Graph:
    """A model, or a region: the body of a loop or a branch, which reads only its inputs and constants."""

    format: str  # "onnx", "tflite" or "region"
    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]  # each after those whose results it reads
    files: list[str] = field(default_factory=list)  # read beside the model file
    warnings: list[str] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    folded: list[Tensor] = field(default_factory=list)  # what a TFLite file computes from constants alone
    varying: frozenset[str] = frozenset()  # an ONNX file's tensors whose sizes depend on the data
    is_unlike_micro: bool = False  # has a layer that TFLite Micro computes wrongly, and we do not
    content: bytes = field(default=b"", repr=False)  # a TFLite file, with its signature and shapes settled

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def is_quantized(self) -> bool:
        return any(node.is_quantized for node in (*self.nodes, *innermost(self.nodes)))

    @property
    def sources(self) -> list[Tensor]:
        """Lists what is there before the first node runs, constants aside."""
        return [*self.inputs, *(state.old for state in self.states)]

    @property
    def results(self) -> list[Tensor]:
        """Lists what must be there after the last node has run."""
        return [*self.outputs, *(state.new for state in self.states)]


def innermost(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields the nodes that do the work: those inside regions and decompositions in place of their owners."""
    for node in nodes:
        if node.operator.regions:
            for region in node.operator.regions:
                yield from innermost(region.nodes)
        elif node.parts is not None:
            yield from innermost(node.parts)
        else:
            yield node


def decomposed(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields the nodes with each decomposition written out. Loops and branches stay."""
    for node in nodes:
        yield from [node] if node.parts is None else decomposed(node.parts)


def is_exact(node: Node) -> bool:
    """Says whether every machine gives the same bits for a node, if it has the same computed inputs."""
    regions = node.operator.regions
    if any(x.is_rounded for x in (*node.inputs, *(y for region in regions for y in region.outputs))):
        return False
    if regions:
        return all(is_exact(inner) for region in regions for inner in region.nodes)
    return node.operator.is_exact(node) if node.parts is None else all(map(is_exact, node.parts))


def elements_touched(nodes: Sequence[Node]) -> int:
    """Counts the elements that a run reads and writes: a rough measure of its work beside the products."""
    total = 0
    for node in decomposed(nodes):
        total += sum(tensor.size for tensor in (*node.inputs, *node.outputs))
        total += node.operator.most_rounds * sum(
            elements_touched(region.nodes) for region in node.operator.regions
        )
    return total


def tensors_read(nodes: Sequence[Node], results: Sequence[Tensor]) -> Collection[Tensor]:
    """Returns the nodes' inputs and then the results, each once and in that order."""
    return dict.fromkeys([*(tensor for node in nodes for tensor in node.inputs), *results])


def needed_nodes(nodes: Sequence[Node], results: Sequence[Tensor]) -> list[Node]:
    """Drops the nodes that no result depends on, and the like inside loops and branches."""
    needed = set(results)
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            kept.append(node.operator.narrowed(node, needed))
            needed.update(kept[-1].inputs)
    return kept[::-1]


def shapes_by_name(shapes: Mapping[str, Sequence[int]], inputs: Sequence[str]) -> dict[str, Sequence[int]]:
    """Replaces each key that is an input's number, and no input's name, by that input's name."""
    numbered = {str(number): name for number, name in enumerate(inputs) if str(number) not in inputs}
    return {numbered.get(key, key): shape for key, shape in shapes.items()}
