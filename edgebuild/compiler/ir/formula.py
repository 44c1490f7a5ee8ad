"""An expression with the counters of its result, and the graph node that holds one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgebuild.compiler.ir.expr import INDEX, Expr, Index, counter, parts
from edgebuild.compiler.ir.graph import Node, Shape, Tensor

# What gives the same bits on every machine, even on floats.
_EXACT = ("constant", "load", "where", "cast", "less", "at_most", "equal", "min", "max", "fabs")


@dataclass(frozen=True, eq=False)
class Formula:
    index: Index  # in the order in which the result is stored
    body: Expr

    @classmethod
    def over(cls, shape: Sequence[int], body: Callable[[Index], Expr]) -> "Formula":
        index = tuple(map(counter, shape))
        result = body(index)
        return cls(index, result.to("int32") if result.dtype == INDEX else result)

    @property
    def shape(self) -> Shape:
        return tuple(each.value if each.op == "counter" else 1 for each in self.index)

    @functools.cached_property
    def loads(self) -> list[Expr]:
        return [part for part in parts(self.body) if part.op == "load"]

    @property
    def inputs(self) -> list[Tensor]:
        """Those that are computed come first."""
        return sorted(
            dict.fromkeys(each.value for each in self.loads), key=lambda each: each.data is not None
        )

    @property
    def is_exact(self) -> bool:
        return all(
            not part.is_float or part.op.removeprefix("reduce_") in _EXACT for part in parts(self.body)
        )

    def reads_in_step(self, tensor: Tensor) -> bool:
        """Does each element of the result read the element of `tensor` with its own offset, and no other?"""
        own = [each for each in self.index if each.op == "counter"]
        return [size for size in tensor.shape if size > 1] == [each.value for each in own] and all(
            [at for at, size in zip(each.args, tensor.shape, strict=True) if size > 1] == own
            for each in self.loads
            if each.value is tensor
        )

    def node(self, kind: str, name: str, output: Tensor, macs: int = 0) -> Node:
        """`kind` is what reports call the operator."""
        return Node("formula", name, self.inputs, output, {"formula": self, "kind": kind, "macs": macs})
