"""Rewrites a graph so that its windows slide over channels-last tensors, with few transposes.

A tensor is kept in whichever order of axes it was computed in. Operators that do not care follow
along, a transpose only renames the axes, and data moves only where an operator or an output needs it.
"""

import math
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir.expr import Expr, Index, load, with_loads
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import BINARY_OPS, UNARY_OPS, Graph, Node, Shape, Tensor, needed_nodes

Order = tuple[int, ...]  # as for numpy.transpose: the stored tensor is the model's, transposed by this

_NHWC = (0, 2, 3, 1)
_FOLLOWING = (*BINARY_OPS, *UNARY_OPS, "quantize", "dequantize", "lookup", "concat", "pad", "mean")


def channels_last(graph: Graph) -> Graph:
    """Inputs and outputs keep their layout."""
    rewriter = _Rewriter(set(graph.outputs))
    for node in graph.nodes:
        rewriter.add(node)
    outputs = [rewriter.output(tensor) for tensor in graph.outputs]
    return replace(graph, outputs=outputs, nodes=needed_nodes(rewriter.nodes, outputs))


def _plain(tensor: Tensor) -> Order:
    return tuple(range(len(tensor.shape)))


def _reordered(tensor: Tensor, order: Order) -> Tensor:
    return replace(tensor, shape=tuple(tensor.shape[axis] for axis in order), origin=(tensor, order))


class _Rewriter:
    def __init__(self, outputs: set[Tensor]) -> None:
        self._outputs = outputs
        self.nodes: list[Node] = []
        self._forms: dict[Tensor, dict[Order, Tensor]] = {}  # the first is the one that was computed
        self._reshaped_from: dict[Tensor, Tensor] = {}

    def _computed(self, tensor: Tensor) -> tuple[Order, Tensor]:
        return next(iter(self._forms.setdefault(tensor, {_plain(tensor): tensor}).items()))

    def _emit(self, node: Node) -> Tensor:
        self.nodes.append(node)
        return node.output

    def _get(self, tensor: Tensor, order: Order | None = None) -> Tensor:
        order = _plain(tensor) if order is None else order
        have, source = self._computed(tensor)
        forms = self._forms[tensor]
        if order in forms:
            return forms[order]
        if tensor.data is not None:
            data = tensor.data.reshape((1,) * (len(order) - len(tensor.shape)) + tensor.shape)
            forms[order] = Tensor.constant(tensor.name, data.transpose(order), tensor.quantization)
            return forms[order]
        moves = tuple(have.index(axis) for axis in order)
        moving = [axis for axis in moves if source.shape[axis] > 1]
        op, attributes = ("reshape", {}) if moving == sorted(moving) else ("transpose", {"perm": moves})
        forms[order] = self._emit(Node(op, tensor.name, [source], _reordered(tensor, order), attributes))
        return forms[order]

    def output(self, tensor: Tensor) -> Tensor:
        found = self._get(tensor)
        return (
            found if found.name == tensor.name else self._emit(Node("reshape", tensor.name, [found], tensor))
        )

    def add(self, node: Node) -> None:
        x, result, attributes = node.inputs[0], node.output, dict(node.attributes)
        if node.op == "transpose" and x.data is None and _is_scaled_alike(x, result):
            have, source = self._computed(x)
            self._forms[result] = {tuple(node["perm"].index(axis) for axis in have): source}
            return
        if node.op == "formula":
            return self._add_formula(node)
        order = _plain(result)
        if attributes.get("channels_first"):
            order, attributes["channels_first"] = _NHWC, False
            inputs = [self._get(x, order), *node.inputs[1:]]
        elif node.op == "dequantize" and result in self._outputs:  # bytes are cheaper to move than floats
            inputs = [self._get(x)]
        elif _follows(node) and (followed := self._order_to_follow(node)):
            order, inputs = followed, [self._get(tensor, followed) for tensor in node.inputs]
            if "axis" in attributes:
                attributes["axis"] = order.index(node["axis"])
            if "axes" in attributes:
                attributes["axes"] = tuple(map(order.index, node["axes"]))
            if "pads" in attributes:
                attributes["pads"] = [node["pads"][axis] for axis in order]
        elif node.op == "dense" and (flattened := self._flattened_in_place(node)):
            inputs = flattened
        else:
            inputs = [self._get(tensor) for tensor in node.inputs]
        if node.op == "reshape":
            self._reshaped_from[result] = self._reshaped_from.get(x, x)
        stored = _reordered(result, order)
        self._forms[result] = {
            order: self._emit(replace(node, inputs=inputs, output=stored, attributes=attributes))
        }

    def _add_formula(self, node: Node) -> None:
        """It reads each input as that lies, and writes in the order of the largest."""
        formula, result = node["formula"], node.output

        def read(tensor: Tensor, index: Index) -> Expr:
            order, stored = self._computed(tensor)
            return load(stored, [index[axis] for axis in order])

        is_free = formula.shape == result.shape and result.state is None
        order = (is_free and self._order_to_follow(node)) or _plain(result)
        index = formula.index if order == _plain(result) else tuple(formula.index[axis] for axis in order)
        turned = Formula(index, with_loads(formula.body, read))
        attributes = {**node.attributes, "formula": turned}
        stored = replace(node, inputs=turned.inputs, output=_reordered(result, order), attributes=attributes)
        self._forms[result] = {order: self._emit(stored)}

    def _order_to_follow(self, node: Node) -> Order | None:
        computed = sorted((each for each in node.inputs if each.data is None), key=lambda each: -each.size)
        if any(len(tensor.shape) != len(node.output.shape) for tensor in computed):
            return None
        largest = (self._computed(each)[0] for each in computed if each.size == computed[0].size)
        return next((order for order in largest if order != _plain(node.output)), None)

    def _flattened_in_place(self, node: Node) -> list[Tensor] | None:
        """A dense layer over flattened features takes them as they lie, with its weights reordered."""
        x, weights, bias = node.inputs
        origin = self._reshaped_from.get(x, x)
        order, source = self._computed(origin)
        features: Shape = origin.shape[1:]
        if order == _plain(origin) or order[0] or math.prod(features) != weights.shape[1]:
            return None
        data = np.transpose(weights.value.reshape(-1, *features), order).reshape(weights.shape)
        flat = self._emit(Node("reshape", x.name, [source], replace(x)))
        return [flat, Tensor.constant(weights.name, data, weights.quantization), bias]


def _follows(node: Node) -> bool:
    return node.op in _FOLLOWING or (node.op == "reshape" and node.inputs[0].shape == node.output.shape)


def _is_scaled_alike(one: Tensor, other: Tensor) -> bool:
    if not (one.quantization and other.quantization):
        return one.dtype == "float32"
    return (one.q.scale, one.q.zero_point) == (other.q.scale, other.q.zero_point)
