"""Operators without inputs. They are always folded."""

from dataclasses import dataclass

from edgebuild.compiler.ir.expr import Expr, Index
from edgebuild.compiler.ir.types import Shape
from edgebuild.compiler.ops.base import FormulaOperator


@dataclass(frozen=True, eq=False)
class Range(FormulaOperator):
    start: float
    step: float
    count: int
    dtype: str

    def shape(self) -> Shape:
        return (self.count,)

    def element(self, index: Index) -> Expr:
        return index[0].to(self.dtype) * self.step + self.start


@dataclass(frozen=True, eq=False)
class Eye(FormulaOperator):
    size: Shape
    diagonal: int
    dtype: str

    def shape(self) -> Shape:
        return self.size

    def element(self, index: Index) -> Expr:
        return (index[0] + self.diagonal).equals(index[1]).to(self.dtype)
