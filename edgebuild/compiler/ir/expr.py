"""Expressions over loop counters and the elements of tensors.

Both sides of a `where` are computed, so every index must be in range on its own. Integers wrap around,
and a division by zero gives 0.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Shape, Tensor

INDEX = "index"  # the type of counters and offsets: 32 bits that never overflow

_ON_INDICES: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


class Expr:
    """`value` is a constant's number, a counter's extent, a load's tensor or a reduction's counter."""

    __slots__ = ("args", "counters", "dtype", "op", "value")
    __array_ufunc__ = None  # so that a numpy number on the left leaves the operation to us

    def __init__(self, op: str, dtype: str, args: Sequence["Expr"] = (), value: Any = None) -> None:
        self.op, self.dtype, self.args, self.value = op, dtype, tuple(args), value
        found = frozenset([self] if op == "counter" else ()).union(*(arg.counters for arg in args))
        self.counters: frozenset[Expr] = found - {value} if op.startswith("reduce_") else found

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value yet")

    def __add__(self, other: "Operand") -> "Expr":
        return binary("add", self, other)

    def __radd__(self, other: "Operand") -> "Expr":
        return binary("add", other, self)

    def __sub__(self, other: "Operand") -> "Expr":
        return binary("sub", self, other)

    def __rsub__(self, other: "Operand") -> "Expr":
        return binary("sub", other, self)

    def __mul__(self, other: "Operand") -> "Expr":
        return binary("mul", self, other)

    def __rmul__(self, other: "Operand") -> "Expr":
        return binary("mul", other, self)

    def __truediv__(self, other: "Operand") -> "Expr":
        """Integers are rounded towards zero."""
        return binary("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Expr":
        return binary("div", other, self)

    def __mod__(self, other: "Operand") -> "Expr":
        """With the sign of the dividend."""
        return binary("fmod" if self.is_float else "rem", self, other)

    def __and__(self, other: "Operand") -> "Expr":
        return binary("and", self, other)

    def __or__(self, other: "Operand") -> "Expr":
        return binary("or", self, other)

    def __xor__(self, other: "Operand") -> "Expr":
        return binary("xor", self, other)

    def __lshift__(self, other: "Operand") -> "Expr":
        return binary("left", self, other)

    def __rshift__(self, other: "Operand") -> "Expr":
        return binary("right", self, other)

    def __lt__(self, other: "Operand") -> "Expr":
        return binary("less", self, other, "bool")

    def __le__(self, other: "Operand") -> "Expr":
        return binary("at_most", self, other, "bool")

    def __gt__(self, other: "Operand") -> "Expr":
        return binary("less", other, self, "bool")

    def __ge__(self, other: "Operand") -> "Expr":
        return binary("at_most", other, self, "bool")

    def equals(self, other: "Operand") -> "Expr":
        return binary("equal", self, other, "bool")

    def __neg__(self) -> "Expr":
        return self * -1 if self.is_float else 0 - self

    def __invert__(self) -> "Expr":
        return self ^ (True if self.dtype == "bool" else -1)

    def __abs__(self) -> "Expr":
        return Expr("fabs", self.dtype, [self]) if self.is_float else where(self < 0, -self, self)

    def clip(self, low: "Operand", high: "Operand") -> "Expr":
        return minimum(maximum(self, low), high)

    def to(self, dtype: str) -> "Expr":
        """From a float, an integer is rounded towards zero and stops at its limits; NaN gives 0."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return ~self.equals(0)
        if self.op == "constant" and not self.is_float:
            return constant(self.value, dtype)
        if not self.is_float or dtype.startswith("float"):
            return Expr("cast", dtype, [self])
        limits, real = np.iinfo(numpy_type(dtype)), np.dtype(self.dtype).type
        below = np.nextafter(real(limits.max + 1), real(0))
        return Expr("cast", dtype, [where(self.equals(self), self.clip(limits.min, float(below)), 0)])


Operand = Expr | float | np.generic
Index = tuple[Expr, ...]


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype("int32" if dtype == INDEX else dtype)


def constant(value: Any, dtype: str) -> Expr:
    with np.errstate(all="ignore"):
        return Expr("constant", dtype, value=np.asarray(value).astype(numpy_type(dtype)).item())


def counter(extent: int) -> Expr:
    return constant(0, INDEX) if extent == 1 else Expr("counter", INDEX, value=int(extent))


def _alike(*operands: Operand) -> list[Expr]:
    """A plain number takes the type of the expression beside it."""
    dtypes = {each.dtype for each in operands if isinstance(each, Expr)} or {INDEX}
    if len(dtypes) > 1:
        raise TypeError(f"{' and '.join(sorted(dtypes))} do not go together")
    return [each if isinstance(each, Expr) else constant(each, *dtypes) for each in operands]


def binary(op: str, first: Operand, second: Operand, dtype: str | None = None) -> Expr:
    a, b = _alike(first, second)
    left, right = (each.value if each.op == "constant" else None for each in (a, b))
    if a.dtype == INDEX and left is not None and right is not None and op in _ON_INDICES:
        return constant(_ON_INDICES[op](left, right), INDEX)
    if (right == 1 and op in ("mul", "div")) or (right == 0 and op in ("add", "sub", "left", "right")):
        return a
    if (left == 1 and op == "mul") or (left == 0 and op == "add"):
        return b
    if a.dtype == "bool" and op == "and" and True in (left, right):
        return b if left else a
    return Expr(op, dtype or a.dtype, [a, b])


def minimum(first: Operand, second: Operand) -> Expr:
    """As `maximum`, it passes NaN on."""
    return binary("min", first, second)


def maximum(first: Operand, second: Operand) -> Expr:
    return binary("max", first, second)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    a, b = _alike(then, otherwise)
    if condition.op == "constant":
        return a if condition.value else b
    return Expr("where", a.dtype, [condition, a, b])


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.and_, conditions, constant(True, "bool"))


def call(function: str, *arguments: Operand) -> Expr:
    """A function that the C library and numpy both have under this name, or `erf`."""
    args = _alike(*arguments)
    if not args[0].is_float:
        raise TypeError(f"{function} takes floats, not {args[0].dtype}")
    return Expr(function, args[0].dtype, args)


def load(tensor: Tensor, index: Sequence[Expr | int] = ()) -> Expr:
    """A tensor with fewer dimensions than `index` has, or with sizes of 1, is broadcast."""
    if tensor.data is not None and tensor.size <= 1:
        return constant(tensor.data.item() if tensor.size else 0, tensor.dtype)
    own = index[len(index) - len(tensor.shape) :]
    places = [at if size > 1 else 0 for at, size in zip(own, tensor.shape, strict=True)]
    return Expr("load", tensor.dtype, [_alike(at, constant(0, INDEX))[0] for at in places], tensor)


def look_up(values: Any, index: Sequence[Expr | int], dtype: str = INDEX) -> Expr:
    """An element of a table that is known now. Indices are stored in the smallest type that holds them."""
    table = np.asarray(values, numpy_type(dtype))
    if dtype == INDEX:
        table = table.astype(np.min_scalar_type(-int(np.abs(table).max(initial=0)) - 1))
    if table.size and (table == table.flat[0]).all():
        return constant(table.flat[0], dtype)
    return load(Tensor.constant("", table), index).to(dtype)


def reduce(kind: str, extents: Sequence[int], body: Callable[[Index], Expr]) -> Expr:
    """The sum, prod, max or min of `body` over all indices below `extents`."""
    counters = tuple(map(counter, extents))
    result = body(counters)
    if not math.prod(extents):
        return constant(neutral(kind, result.dtype), result.dtype)
    for each in reversed(counters):
        if each.op == "counter":
            result = Expr(f"reduce_{kind}", result.dtype, [result], each)
    return result


def neutral(kind: str, dtype: str) -> Any:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype == "bool":
        return kind == "min"
    if dtype.startswith("float"):
        return math.inf if kind == "min" else -math.inf
    limits = np.iinfo(numpy_type(dtype))
    return limits.max if kind == "min" else limits.min


def offset(index: Sequence[Expr], shape: Shape) -> Expr:
    result = constant(0, INDEX)
    for at, size in zip(index, shape, strict=True):
        result = result * size + at
    return result


def unravel(place: Expr, shape: Shape) -> Index:
    return tuple(place / math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


def replaced(index: Index, axis: int, *new: Expr | int) -> tuple[Any, ...]:
    return (*index[:axis], *new, *index[axis + 1 :])


def parts(root: Expr) -> Iterator[Expr]:
    """Each once, and always in the same order."""
    seen, waiting = {root}, [root]
    while waiting:
        yield (part := waiting.pop())
        new = [arg for arg in dict.fromkeys(reversed(part.args)) if arg not in seen]
        seen.update(new)
        waiting += new


def with_loads(root: Expr, change: Callable[[Tensor, Index], Expr]) -> Expr:
    """`root`, with each load replaced by what `change` makes of its tensor and index."""

    @functools.cache
    def rewrite(part: Expr) -> Expr:
        args = tuple(map(rewrite, part.args))
        if part.op == "load":
            return change(part.value, args)
        return Expr(part.op, part.dtype, args, part.value) if args else part

    return rewrite(root)
