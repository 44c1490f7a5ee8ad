"""Adds the nodes that one operator of a model becomes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.expr import Expr, Index, load
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import UNLIMITED, Node, Tensor
from edgebuild.compiler.ops import definitions
from edgebuild.units import format_shape

_MOST_JOINED = 8  # by one formula, which reads all of them for each element


class Builder:
    """`name` is the layer's, and `kind` is what reports call its formulas."""

    def __init__(self, name: str, kind: str) -> None:
        self.name = name
        self.kind = kind
        self.nodes: list[Node] = []

    def add(self, node: Node) -> Tensor:
        rules.check_node(node)
        self.nodes.append(node)
        return node.output

    def emit(
        self, op: str, *inputs: Tensor, clamp: tuple[float, float] = UNLIMITED, **attributes: Any
    ) -> Tensor:
        """One of the graph's operators. Without a float kernel for the case, its formula stands in."""
        node = Node(op, self.name, list(inputs), Tensor(self.name, ()), attributes, clamp)
        node.output.shape = rules.output_shape(node)
        has_kernel = all(each.dtype == "float32" and each.size for each in (*inputs, node.output)) and (
            "window" not in attributes or len(attributes["window"].kernel) == 2
        )
        is_computed = any(each.data is None for each in inputs)
        # TVM would take x - x for 0, which it is not where x is infinite.
        has_kernel &= op not in ("sub", "div") or inputs[0] is not inputs[1]
        formula = None if has_kernel and is_computed else definitions.formula_of(node)
        return self.apply(formula) if formula else self.add(node)

    def apply(self, formula: Formula, macs: int = 0, **notes: Any) -> Tensor:
        """It is computed here and now if it reads only constants."""
        result = Tensor(self.name, formula.shape, formula.body.dtype)
        if not result.size:
            return replace(result, data=np.zeros(result.shape, result.dtype))
        rules.check_tensor(result)
        if all(tensor.data is not None for tensor in formula.inputs):
            return Tensor.constant(self.name, evaluate(formula, {}))
        node = formula.node(self.kind, self.name, result, macs)
        return self.add(replace(node, attributes={**node.attributes, **notes}))

    def compute(
        self, shape: Sequence[int], body: Callable[[Index], Expr], macs: int = 0, **notes: Any
    ) -> Tensor:
        """`notes` become further attributes of the node."""
        rules.require(min(shape, default=0) >= 0, f"its result would be {format_shape(tuple(shape))}")
        return self.apply(Formula.over(shape, body), macs, **notes)

    def map(self, function: Callable[..., Expr], *tensors: Tensor) -> Tensor:
        """Element by element, with broadcasting."""
        shape = rules.broadcast(*(tensor.shape for tensor in tensors))
        return self.compute(shape, lambda index: function(*(load(tensor, index) for tensor in tensors)))

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        rules.require(
            math.prod(shape) == tensor.size and min(shape, default=0) >= 0,
            f"{format_shape(tensor.shape)} does not fit the shape {format_shape(tuple(shape))}",
        )
        if tensor.data is not None:
            return Tensor.constant(tensor.name, tensor.data.reshape(shape), tensor.quantization)
        result = Tensor(self.name, tuple(map(int, shape)), tensor.dtype, tensor.quantization)
        return self.add(Node("reshape", self.name, [tensor], result))

    def transpose(self, tensor: Tensor, perm: Sequence[int]) -> Tensor:
        if tensor.data is not None:
            return Tensor.constant(tensor.name, tensor.data.transpose(perm), tensor.quantization)
        return (
            tensor
            if list(perm) == list(range(len(tensor.shape)))
            else self.emit("transpose", tensor, perm=tuple(perm))
        )

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        some = [tensor for tensor in tensors if tensor.size] or list(tensors)
        if all(tensor.data is not None for tensor in some):
            return Tensor.constant(self.name, np.concatenate([tensor.value for tensor in some], axis))
        if len(some) > _MOST_JOINED:
            step = -(-len(some) // _MOST_JOINED)
            some = [self.concat(some[at : at + step], axis) for at in range(0, len(some), step)]
        return some[0] if len(some) == 1 else self.emit("concat", *some, axis=axis)

    def made(self, data: Any, dtype: str = "float32") -> Tensor:
        return Tensor.constant(self.name, np.asarray(data, dtype))
