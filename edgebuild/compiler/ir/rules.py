"""The limits of any model, and how a broken rule becomes an error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.compiler.ir.types import DTYPES, Shape
from edgebuild.errors import InputError
from edgebuild.units import first_lines, format_shape, plural, quoted

MAX_FILE_BYTES = 2 * 1024**3 - 1
MAX_ELEMENTS = 2**28
MAX_RANK = 8
MAX_NODES = 100_000
MAX_ROUNDS = 100_000  # of one loop
MAX_TABLE = 2**20  # entries for one axis
MAX_LISTED = 50  # kinds of operator in one error
_MOST_PLACES = 3  # that are named after the first node of a kind
_MOST_CUT_AT = 12
NO_OPERATOR = "this operator is not supported; replace the layer, or export the model up to it"
TOO_MANY_NODES = f"the model has more than {MAX_NODES:,} nodes; split or shorten it"
TOO_MANY_ROUNDS = f"it has more than {MAX_ROUNDS:,} rounds; split or shorten it"


class UnsupportedError(Exception):
    """Each argument is a reason why one node cannot be built, and after a `;` the way out.

    The reader adds the file and the node.
    """


def require(condition: object, message: str) -> None:
    if not condition:
        raise UnsupportedError(message)


class Problem(NamedTuple):
    """Why a part of a model cannot be built."""

    place: str  # such as a node's number and name; empty for the whole model
    kind: str  # of operator
    reason: str

    def __str__(self) -> str:
        place = f"{self.place} ({self.kind})" if self.kind else self.place
        return f"{place}: {self.reason}" if place else self.reason


def problem(place: str, error: UnsupportedError, kind: str = "") -> Problem:
    """Says why a node cannot be built, with a way out for each reason."""
    reasons = (
        reason if ";" in reason else f"{reason}; change the layer, and export the model again"
        for reason in error.args
    )
    return Problem(place, kind, "; also, ".join(reasons))


def refusal(path: str, problems: Sequence[Problem | str], cut_at: Sequence[str] = ()) -> InputError:
    """Returns the one error of a model. `cut_at` names tensors up to which it can be built."""
    advice = ["`edgebuild docs operators` prints docs/operators.md, which lists what is supported"]
    if cut_at:
        names = ", ".join(map(quoted, cut_at[:_MOST_CUT_AT]))
        advice.insert(0, f"to build the part before that, add to case.yml: `outputs: [{names}]`")
    if len(problems) == 1:
        return InputError(f"{path}: {problems[0]} ({'; '.join(advice)})")
    heading = f"{path}: {plural(len(problems), 'node')} cannot be built:"
    return InputError("\n".join([heading, *first_lines(_grouped(problems), MAX_LISTED), *advice]))


def _grouped(problems: Sequence[Problem | str]) -> list[str]:
    """Returns a line for each kind of operator, with its first node's reason and the count."""
    groups: dict[str, list[Problem]] = {}
    for given in problems:
        found = given if isinstance(given, Problem) else Problem("", "", given)
        groups.setdefault(found.kind or found.reason, []).append(found)
    return [_line(*group) for group in groups.values()]


def _line(first: Problem, *others: Problem) -> str:
    if not others:
        return str(first)
    places = [
        other.place if other.reason == first.reason else f"{other.place}: {other.reason}"
        for other in others[:_MOST_PLACES]
    ]
    if len(others) > len(places):
        places.append(f"{len(others) - len(places):,} more")
    return f"{first} ({len(others) + 1:,} nodes of this kind, with {', '.join(places)})"


def wrong_type(name: str, dtype: str) -> str:
    kind = "string" if dtype == "object" else dtype  # numpy's name for ONNX's strings
    return f"{name!r} has the type {kind}; export the model with float32 or integers there"


def check_tensor(tensor: Tensor) -> None:
    """Checks the shape against the limits."""
    if min(tensor.shape, default=1) > 0 and tensor.rank <= MAX_RANK and tensor.size <= MAX_ELEMENTS:
        return
    where = f"tensor {tensor.name!r} {format_shape(tensor.shape)}"
    require(all(size > 0 for size in tensor.shape), f"{where} is empty or of unknown size")
    require(tensor.rank <= MAX_RANK, f"{where} has more than {MAX_RANK} dimensions")
    raise UnsupportedError(f"{where} has more than {MAX_ELEMENTS:,} elements")


def check_dtype(tensor: Tensor) -> None:
    require(tensor.dtype in DTYPES, wrong_type(tensor.name, tensor.dtype))


def check_table(*sizes: int) -> None:
    """Checks an axis before a table is made with an entry for each place along it."""
    require(max(sizes) <= MAX_TABLE, f"it resizes or mirrors an axis of more than {MAX_TABLE:,} elements")


def check_interface(path: str, graph: Graph) -> None:
    try:
        require(graph.inputs and graph.outputs, "the model has no inputs or no outputs")
        for tensor in (*graph.inputs, *graph.outputs):
            if tensor.size or not tensor.is_constant:  # an empty output is a constant
                check_tensor(tensor)
            check_dtype(tensor)
    except UnsupportedError as error:
        has_good_inputs = all(tensor.dtype in DTYPES for tensor in graph.inputs)
        good = [y.name for y in graph.outputs if has_good_inputs and y.dtype in DTYPES and y.size]
        cut_at = good if len(good) < len(graph.outputs) else []
        raise refusal(path, [problem("its inputs and outputs", error)], cut_at) from None


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise UnsupportedError(f"{' and '.join(map(format_shape, shapes))} do not broadcast") from None


def axis_of(axis: int, rank: int) -> int:
    """Returns the number of an axis that may be counted from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside its {rank} dimensions")
    return int(axis) % rank
