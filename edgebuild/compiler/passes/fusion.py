"""Joins elementwise nodes to those that compute their inputs, where the kernels' costs say that it pays."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from edgebuild.compiler.ir.graph import Graph, Node, Tensor
from edgebuild.compiler.ir.operator import Trait
from edgebuild.compiler.ops.fused import Group
from edgebuild.compiler.passes.target import Kernels

MAX_NODES = 16  # in a group
MAX_EXTRA_SHARE = 0.01  # by which a group's memory may grow because inputs are read later
MAX_DEPTH = 160  # of its formula, which printers go through by recursion


def fuse(graph: Graph, kernels: Kernels) -> Graph:
    return replace(graph, nodes=[group.as_node() for group in groups_of(graph, kernels)])


def groups_of(graph: Graph, kernels: Kernels) -> list[Group]:
    """Returns groups of all the nodes, in an order in which they can run. Tuned kernels have first choice."""
    groups = [Group([node]) for node in graph.nodes]
    for may_make in (kernels.is_tuned, lambda _: True):
        fusion = _Fusion(graph, kernels, may_make)
        for position, group in enumerate(groups):
            fusion.add(group, position)
        groups = [fusion.groups[position] for position in sorted(fusion.groups)]
    return groups


class _Fusion:
    def __init__(self, graph: Graph, kernels: Kernels, may_make: Callable[[Group], bool]) -> None:
        self._cost = functools.cache(kernels.cost)
        self._may_make = may_make
        self._results = set(graph.results)
        self._readers: dict[Tensor, set[Node]] = defaultdict(set)
        for node in graph.nodes:
            for tensor in node.inputs:
                self._readers[tensor].add(node)
        self.groups: dict[int, Group] = {}  # by when they run
        self._written_at: dict[Tensor, int] = {}

    def add(self, group: Group, position: int) -> None:
        """Adds a group, and joins it to one producer after another."""
        while found := next(self._joinings(group), None):
            group, producer_position, may_move_up = found
            del self.groups[producer_position]
            position = producer_position if may_move_up else position
        self.groups[position] = group
        self._written_at.update(dict.fromkeys(group.nodes[-1].outputs, position))

    def _joinings(self, group: Group) -> Iterator[tuple[Group, int, bool]]:
        """Yields each group worth making, with its producer's position and whether to run there."""
        computed = [tensor for tensor in group.inputs if tensor in self._written_at]
        computed.sort(key=self._written_at.__getitem__, reverse=True)
        for tensor in computed if group.is_elementwise else ():
            position = self._written_at[tensor]
            producer = self.groups[position]
            is_latest = tensor is computed[0]
            is_private = tensor not in self._results and self._readers[tensor].issubset(group.nodes)
            if not is_private or not (is_latest or _can_wait(producer)) or not _may_join(producer, group):
                continue
            joined = Group([*producer.nodes, *group.nodes])
            if self._may_make(joined) and self._pays(joined, producer, group):
                yield joined, position, is_latest and group.output.nbytes <= tensor.nbytes

    def _pays(self, joined: Group, first: Group, second: Group) -> bool:
        together, *apart = map(self._cost, (joined, first, second))
        return together is not None and together <= sum(cost or 0 for cost in apart)


def _may_join(producer: Group, group: Group) -> bool:
    anchor = producer.anchor
    if anchor.has(Trait.VIEW) or anchor.operator.regions or anchor.layer != group.anchor.layer:
        return False
    nodes = [*producer.nodes, *group.nodes]
    depth = sum(node.formula.body.depth for node in nodes if node.formula)
    if len(anchor.outputs) > 1 or len(nodes) > MAX_NODES or depth > MAX_DEPTH:
        return False
    if not producer.is_elementwise and any(
        node.output.shape != producer.output.shape for node in group.nodes
    ):
        return False
    return _needs_no_more_memory(producer, group)


def _can_wait(producer: Group) -> bool:
    """Says whether running later keeps about as much alive as its result would."""
    large = [x for x in producer.inputs if not x.is_constant and x.nbytes >= producer.output.nbytes]
    return producer.is_elementwise and sum(x.nbytes for x in large) <= producer.output.nbytes


def _needs_no_more_memory(producer: Group, group: Group) -> bool:
    """Says whether the producer's inputs can stay alive beside a result that is larger than its own."""
    result = group.output
    held = [x for x in producer.inputs if not x.is_constant and x not in group.inputs]
    extra = sum(x.nbytes for x in held) - producer.output.nbytes
    alive = sum(x.nbytes for x in (*group.inputs, result) if not x.is_constant)
    if result.nbytes <= producer.output.nbytes or extra <= MAX_EXTRA_SHARE * alive:
        return True
    return producer.is_elementwise and any((x.size, x.dtype) == (result.size, result.dtype) for x in held)
