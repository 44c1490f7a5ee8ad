"""States what a legal graph is. It is checked after every pass, so a fault shows where it is made."""

from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.rules import UnsupportedError


class IllegalGraphError(Exception):
    """A reader or a pass is at fault, not the model."""


class Verifier:
    """Checks one graph after another. The types of a node that it has seen are not checked again."""

    def __init__(self) -> None:
        self._seen: set[Node] = set()

    def verify(self, graph: Graph) -> None:
        check_order(graph)
        for old, new in graph.states:
            if (old.size, old.dtype) != (new.size, new.dtype):
                raise IllegalGraphError(f"the state {old.name!r} changes its type")
        for node in graph.nodes:
            if node in self._seen:
                continue
            self._seen.add(node)
            try:
                check_node(node)
            except (UnsupportedError, TypeError) as error:
                raise IllegalGraphError(f"node {node.name!r} ({node.label}): {error}") from error
            for region in node.operator.regions:
                self.verify(region)


def check_order(graph: Graph) -> None:
    """Checks that each tensor is written once, and before it is read."""
    known = set(graph.sources)

    def check_known(tensor: Tensor) -> None:
        if not tensor.is_constant and tensor not in known:
            raise IllegalGraphError(f"nothing computes {tensor.name!r}")

    for node in graph.nodes:
        for tensor in node.inputs:
            check_known(tensor)
        for tensor in node.outputs:
            if tensor in known or tensor.is_constant:
                raise IllegalGraphError(f"{tensor.name!r} is written twice")
            known.add(tensor)
    for tensor in graph.results:
        check_known(tensor)


def check_node(node: Node) -> None:
    """Checks the types of the outputs, the operator's rules, and its formula against its output."""
    inferred = node.operator.infer(node.inputs)
    rules.require(
        len(inferred) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(inferred)}"
    )
    for tensor, wanted in zip(node.outputs, inferred, strict=True):
        has_dtype = tensor.dtype == wanted.dtype or node.operator.rounding
        rules.require(
            tensor.shape == wanted.shape and has_dtype,
            f"its output is {tensor.dtype} {list(tensor.shape)}, where its inputs give "
            f"{wanted.dtype} {list(wanted.shape)}",
        )
    node.operator.check(node)
    if formula := node.formula:
        fits = (formula.size, formula.body.dtype) == (node.output.size, node.output.dtype)
        rules.require(fits, "its formula does not give its output")
