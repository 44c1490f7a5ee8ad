"""All that can be asked of an operator. `ops/` has the answers, in one class for each operator."""

import enum
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from edgebuild.compiler.ir import footprint
from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.interpreter import run_nodes
from edgebuild.compiler.ir.rules import UnsupportedError
from edgebuild.compiler.ir.types import Array, Shape, TensorType

Limits = tuple[float, float]

UNLIMITED = (-math.inf, math.inf)


class Trait(enum.Flag):
    """What passes may take for granted about an operator."""

    NONE = 0
    ELEMENTWISE = enum.auto()  # an element of the result reads its inputs at its own place, broadcast
    SHORT = enum.auto()  # its code is short enough to be repeated in an unrolled block
    VIEW = enum.auto()  # its result is its input's bytes
    PERMUTES = enum.auto()  # its result is its input with the axes in the order `perm`
    KEEPS_VALUES = enum.auto()  # each element of its result is one of its inputs', at most in another type
    ONLY_CLAMPS = enum.auto()
    DIVIDES = enum.auto()
    COMPARES = enum.auto()
    TIPS = enum.auto()  # it rounds its first input to multiples of `quantization_step`
    ADDS = enum.auto()  # it is the sum of its two inputs
    RESCALES = enum.auto()  # it has an integer form that can give its result any scale
    REAL_PARAMETERS = enum.auto()  # in that form, its inputs after the first stay float constants
    WEIGHTED = enum.auto()  # its inputs are x, weights with the output channels first, and a bias
    READS_ROWS = enum.auto()  # it sees x as rows of features, one for each column of its weights
    CLAMPS_INTEGERS = enum.auto()  # its integer form takes a narrower `clamp` at no cost
    RANKS = enum.auto()  # its result follows the order of its inputs' values, which rounding can upset
    FINDS_PLACES = enum.auto()  # it only says where its input's extremes are, which no scale changes
    QUANTIZES = enum.auto()
    DEQUANTIZES = enum.auto()
    STAYS_FLOAT = enum.auto()  # its parts have no integer forms, so a quantised graph keeps it whole


class Rounding(enum.Enum):
    """How an operator on quantised integers arrives at its result."""

    MICRO = "micro"  # with the bits of TFLite Micro
    NEAREST = "nearest"  # halves away from zero
    EVEN = "even"  # halves to the even neighbour


@dataclass(frozen=True, eq=False)
class Operator:
    """Its fields are its attributes. With a `rounding`, it computes on what its integers stand for."""

    name: ClassVar[str] = ""  # for reports; without one, they use the name that the model's format has for it
    traits: ClassVar[Trait] = Trait.NONE

    clamp: Limits = field(default=UNLIMITED, kw_only=True)  # of the result's real values
    rounding: Rounding | None = field(default=None, kw_only=True)

    # Types and rules

    def infer(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        """Returns the types of the outputs. One with a `rounding` is given its scale by whoever adds it."""
        raise NotImplementedError

    def check(self, node: Node) -> None:
        """Raises UnsupportedError if the node breaks a rule that `infer` cannot see."""

    # Meaning

    def formula(self, node: Node) -> Formula | None:
        """Returns an expression for one element of the result, if there is one."""
        return None

    def decompose(self, node: Node) -> list[Node] | None:
        """Returns simpler nodes that give the node's outputs, if it is defined by such."""
        return None

    def evaluate(self, node: Node, values: Sequence[Array]) -> list[Array]:
        """Computes the outputs in numpy."""
        known = dict(zip(node.inputs, values, strict=True))
        if node.parts is not None:
            return run_nodes(node.parts, known, node.outputs)
        assert node.formula is not None
        return [evaluate(node.formula, known).reshape(node.output.shape)]

    def needs(self, node: Node, part: footprint.Box) -> list[footprint.Box]:
        """Returns, for each input, a box around all that a part of the first output depends on."""
        if node.formula is None or node.formula.shape != node.output.shape:
            return [footprint.whole(tensor) for tensor in node.inputs]
        return [footprint.read_by(node.formula, part, tensor) for tensor in node.inputs]

    def macs(self, node: Node) -> int:
        return sum(part.macs for part in node.parts or ())

    def is_exact(self, node: Node) -> bool:
        """Says whether every machine gives the same bits. It is asked of nodes without parts or regions."""
        return bool(self.rounding) or (node.formula is not None and node.formula.is_exact)

    def index_bound(self, node: Node) -> int | None:
        """Returns how many positions its indices choose from, if it has any."""
        return None

    def indices_of(self, node: Node) -> Tensor:
        """Returns the input to which `index_bound` applies."""
        return node.inputs[1]

    def is_partial(self, node: Node) -> bool:
        """Says whether runtimes disagree on its result for some values, such as those that overflow."""
        return False

    # Integers

    def is_quantized(self, node: Node) -> bool:
        return any(output.quantization and output.dtype != "float32" for output in node.outputs)

    def quantization_step(self, node: Node, values: Sequence[Array]) -> float:
        """Returns, for one that TIPS, the least real distance between two of its results."""
        raise NotImplementedError

    def leeway(self, node: Node, values: Mapping[Tensor, Array]) -> Array | float:
        """Returns the steps by which its format lets each element miss the real result, beyond rounding."""
        return 0.0

    def integer_form(self, node: Node) -> "Operator":
        """Returns the operator for a node whose inputs and output have become integers with scales."""
        raise UnsupportedError("it has no integer form")

    def on_stored_values(self) -> "Operator | None":
        """Returns the operator that does the same to integers without changing their scale, if any."""
        return self if self.traits & (Trait.VIEW | Trait.PERMUTES) else None

    def as_affine(self, constant: Array, constant_is_second: bool) -> tuple[Array, Array] | None:
        """Returns the factor and the addend that it applies to one input if the other is `constant`."""
        return None

    def channel_shape(self, node: Node) -> Shape:
        """Returns the shape of a tensor that has one value for each channel of a WEIGHTED result."""
        return node.output.shape[-1:]

    # Layout

    def reordered(self, node: Node, order: Shape) -> "Operator | None":
        """Returns the operator for inputs and an output that are all transposed by `order`, if any."""
        return self if self.traits & Trait.ELEMENTWISE else None

    def with_channels_last(self) -> "Operator | None":
        """Returns the operator for channels-last tensors, if it slides over channels-first ones."""
        return None

    # Regions

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()

    @property
    def most_rounds(self) -> int:
        """Returns how often it may run a region."""
        return 1

    def with_regions(self, *regions: Graph) -> "Operator":
        return self

    @property
    def members(self) -> Sequence[Node]:
        """Returns the nodes that it runs as one kernel, if it is made of such."""
        return ()

    def bindings(self, node: Node) -> list[tuple[Tensor, Tensor]]:
        """Pairs each input with the inputs of regions that start with its value."""
        return []

    def captures(self, node: Node) -> list[tuple[Tensor, Tensor]]:
        """Returns the bindings of the last inputs, which the regions only read."""
        return self.bindings(node)

    def narrowed(self, node: Node, needed: Collection[Tensor]) -> Node:
        """Returns the node without the work that only outputs outside `needed` take."""
        return node
