"""The kinds of operator that are defined by an expression for one element of their result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import Expr, Index, limited, load, with_tensors
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Node, Tensor
from edgebuild.compiler.ir.operator import Operator, Rounding, Trait
from edgebuild.compiler.ir.rules import UnsupportedError, require
from edgebuild.compiler.ir.types import Shape, TensorType
from edgebuild.compiler.ops import integers
from edgebuild.units import format_shape


class FormulaOperator(Operator):
    """A subclass gives `shape` and `element`, with a parameter for each input, and for integers `steps`."""

    integer_types: ClassVar[tuple[str, ...]] = ("int8",)  # of the activations of its integer form

    def shape(self, *inputs: Any, **_: Any) -> Shape:
        """Returns the result's shape. Raises UnsupportedError if the inputs do not fit."""
        return inputs[0].shape

    def element(self, *index_and_inputs: Any, **_: Any) -> Expr:
        """Returns the result's element at an index."""
        raise NotImplementedError

    def steps(self, node: Node, index: Index) -> Expr:
        """Returns how far an element of a quantised result is from its zero point, before it is clamped."""
        raise UnsupportedError(f"it is supported for float32 only, not {node.output.dtype}")

    def activations(self, node: Node) -> Sequence[Tensor]:
        """Lists the tensors that have one scale each in the integer form."""
        return [*node.inputs, node.output]

    def infer(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        shape = tuple(map(int, self.shape(*inputs)))
        require(min(shape, default=0) >= 0, f"its result would be {format_shape(shape)}")
        if all(shape):
            rules.check_tensor(Tensor("result", shape))
        if self.rounding:
            return [TensorType(shape, inputs[0].dtype)]
        return [TensorType(shape, self.plain_formula(shape, inputs).body.dtype)]

    def check(self, node: Node) -> None:
        if self.rounding:
            integers.check_activations(self.activations(node), self.integer_types)

    def formula(self, node: Node) -> Formula | None:
        if self.rounding:
            return integers.stored(node, lambda index: self.steps(node, index))
        return self.plain_formula(node.output.shape, node.inputs)

    def integer_form(self, node: Node) -> Operator:
        require(self.traits & Trait.RESCALES, "it has no integer form")
        return replace(self, rounding=Rounding.MICRO)

    def plain_formula(self, shape: Shape, inputs: Sequence[Tensor]) -> Formula:
        """Returns the formula for inputs that are numbers as they stand."""
        return Formula.over(shape, lambda index: limited(self.element(index, *inputs), *self.clamp))


class Elementwise(FormulaOperator):
    """A subclass gives `apply`, with a parameter for the element of each input."""

    traits = Trait.ELEMENTWISE

    def apply(self, *values: Any, **_: Any) -> Expr:
        raise NotImplementedError

    def meaning(self) -> "Elementwise":
        """Returns the operator on floats that an integer form stands for."""
        return replace(self, rounding=None)

    def shape(self, *inputs: Tensor) -> Shape:
        return rules.broadcast(*(tensor.shape for tensor in inputs))

    def element(self, index: Index, *inputs: Tensor) -> Expr:
        return self.apply(*(load(tensor, index) for tensor in inputs))


@dataclass(frozen=True, eq=False)
class Compute(Operator):
    """A formula and nothing more: a part of a larger operator, or what a pass made of one."""

    definition: Formula
    parameters: Sequence[Tensor] = field(repr=False)  # what the definition reads in place of the inputs
    result: Shape = field(repr=False)
    products: int = field(default=0, repr=False)
    indexing: tuple[int, int] | None = field(
        default=None, repr=False
    )  # which input has indices, and their bound

    @classmethod
    def replacing(cls, node: Node, formula: Formula, output: Tensor) -> Node:
        """Returns a node with the name and label of `node` that computes `output` by a formula."""
        bound = node.operator.index_bound(node)
        indices = node.operator.indices_of(node) if bound else None
        indexing = (formula.inputs.index(indices), bound) if bound and indices in formula.inputs else None
        operator = cls(formula, formula.inputs, output.shape, node.macs, indexing)
        return replace(node, operator=operator, inputs=formula.inputs, outputs=[output])

    def infer(self, inputs: Sequence[Tensor]) -> list[TensorType]:
        given = [(tensor.shape, tensor.dtype) for tensor in inputs]
        require(
            given == [(tensor.shape, tensor.dtype) for tensor in self.parameters], "its inputs do not fit"
        )
        return [TensorType(self.result, self.definition.body.dtype)]

    def formula(self, node: Node) -> Formula:
        pairs = zip(self.parameters, node.inputs, strict=True)
        changed = {parameter: tensor for parameter, tensor in pairs if parameter is not tensor}
        if not changed:
            return self.definition
        return replace(self.definition, body=with_tensors(self.definition.body, changed))

    def macs(self, node: Node) -> int:
        return self.products

    def index_bound(self, node: Node) -> int | None:
        return self.indexing[1] if self.indexing else None

    def indices_of(self, node: Node) -> Tensor:
        assert self.indexing
        return node.inputs[self.indexing[0]]
