"""Turns float operators between a dequantise and a quantise into integer ones.

Integer nodes are added beside the float ones, and whatever no output then needs is dropped.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint, rules
from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.expr import Expr, constant, counter, load, with_loads
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import (
    BINARY_OPS,
    UNLIMITED,
    Array,
    Graph,
    Node,
    Quantization,
    Tensor,
    needed_nodes,
)
from edgebuild.compiler.ir.rules import UnsupportedError, require
from edgebuild.compiler.ops import definitions
from edgebuild.compiler.ops import integers as quantized

_EVERY_BYTE = np.arange(256, dtype=np.uint8)
_DEEPEST = 24  # float nodes that one integer result may stand for
_FORMULAS: dict[str, Callable[[Node], Formula]] = {
    "sub": quantized.sub,
    "mul": quantized.mul,
    "mean": quantized.mean,
    "matmul": quantized.matmul,
    "avg_pool": quantized.avg_pool,
    "conv": quantized.conv,
}


def to_integers(graph: Graph) -> Graph:
    if not any(node.op in ("quantize", "dequantize") for node in graph.nodes):
        return graph
    lowering = _Lowering()
    for node in graph.nodes:
        lowering.visit(node)
    return replace(graph, nodes=needed_nodes(lowering.nodes, graph.outputs))


def float_layers(graph: Graph) -> list[str]:
    """Of a quantised graph: the layers that compute in float, other than to prepare its inputs."""
    after: set[Tensor] = set()
    names = []
    for node in graph.nodes if any(node.is_quantized for node in graph.nodes) else ():
        if node.is_quantized or after.intersection(node.inputs) or node.macs:
            after.add(node.output)
            is_float = node.output.dtype == "float32" and node.op not in (
                "dequantize",
                "reshape",
                "transpose",
            )
            names += [node.name] * is_float
    return list(dict.fromkeys(names))


def _like(real: Tensor, quantization: Quantization) -> Tensor:
    return Tensor(real.name, real.shape, "int8", quantization)


class _Lowering:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._makers: dict[Tensor, Node] = {}
        self._signed: dict[Tensor, Tensor] = {}  # for a uint8 tensor, the int8 one with the same real values
        self._exact: dict[Tensor, Tensor] = {}  # for a float tensor, the same
        self._tables: dict[Tensor, tuple[Tensor, Array]] = {}  # for a float function of one int8 tensor

    def visit(self, node: Node) -> None:
        x, y = node.inputs[0], node.output
        self._makers[y] = node
        if node.op == "quantize" or (node.op == "reshape" and y.dtype == "uint8" and y.quantization):
            self._write_integers(node)
        elif node.op == "dequantize":
            self._know(y, self._as_signed(x))
            self.nodes.append(replace(node, inputs=[self._exact[y]]))
        else:
            self.nodes.append(node)
            if y.dtype == "float32" and any(each in self._tables for each in node.inputs):
                self._follow(node)

    def _write_integers(self, node: Node) -> None:
        x, y = node.inputs[0], node.output
        if node.op == "reshape" and x not in self._signed:
            self.nodes.append(node)
            return
        signed = y if y.dtype == "int8" else replace(y, dtype="int8", quantization=y.q.shifted(-128))
        if node.op == "reshape":
            self.nodes.append(replace(node, inputs=[self._signed[x]], output=signed))
        else:
            try:
                self._round(x, signed, UNLIMITED, _DEEPEST)
            except UnsupportedError:
                self.nodes.append(replace(node, output=signed))
        if signed is not y:
            self._signed[y] = signed
            self.nodes.append(Node("lookup", node.name, [signed], y, {"table": _EVERY_BYTE ^ 128}))

    def _as_signed(self, x: Tensor) -> Tensor:
        if x.dtype == "uint8" and x not in self._signed:
            self._signed[x] = signed = _like(x, x.q.shifted(-128))
            self.nodes.append(
                Node("lookup", x.name, [x], signed, {"table": (_EVERY_BYTE ^ 128).view(np.int8)})
            )
        return self._signed.get(x, x)

    def _know(self, real: Tensor, stored: Tensor) -> None:
        self._exact[real] = stored
        self._tables[real] = stored, fixedpoint.dequantize(_EVERY_BYTE.view(np.int8), stored.q)

    def _follow(self, node: Node) -> None:
        """Notes what a float result is in terms of integers, where nothing is lost by that."""
        sources = [self._exact.get(each) for each in node.inputs if each.dtype == "float32"]
        if sources[0] and all(each and each.q.equals(sources[0].q) for each in sources):
            try:
                stored = _like(node.output, sources[0].q)
                self._move(node, stored, UNLIMITED, self._exact.__getitem__, is_exact=True)
                return self._know(node.output, stored)
            except UnsupportedError:
                pass
        formula = definitions.formula_of(node)
        tables = [self._tables.get(each) for each in formula.inputs] if formula else []
        if not (formula and tables and tables[0] and all(map(formula.reads_in_step, formula.inputs))):
            return None
        if all(each and each[0] is tables[0][0] for each in tables):
            at = counter(256)
            body = with_loads(formula.body, lambda x, _: load(Tensor.constant("", self._tables[x][1]), [at]))
            if body.counters == {at} and tables[0][0].shape == node.output.shape:
                self._tables[node.output] = tables[0][0], evaluate(Formula((at,), body), {})
        return None

    def _add(self, node: Node) -> Tensor:
        rules.check_node(node)
        self.nodes.append(node)
        return node.output

    def _round(self, real: Tensor, out: Tensor, clamp: tuple[float, float], depth: int) -> Tensor:
        """Computes `out`, which is `real` clamped and quantised, without float arithmetic."""
        if real.data is not None:
            return Tensor.constant(real.name, _quantize(np.clip(real.data, *clamp), out), out.q)
        node = self._makers.get(real)
        if not node or not depth:
            raise UnsupportedError("it does not come from integers")
        if real in self._tables:
            source, values = self._tables[real]
            table = _quantize(np.clip(values, *clamp), out)
            return self._add(Node("lookup", node.name, [source], out, {"table": table}))
        clamp = (float(np.clip(node.clamp[0], *clamp)), float(np.clip(node.clamp[1], *clamp)))
        if node.op == "clamp":
            return self._round(node.inputs[0], out, clamp, depth - 1)
        node = self._with_bias(node)
        if affine := self._affine(node, _DEEPEST):
            formula = quantized.affine(replace(node, output=out, clamp=clamp), *affine)
            return self._add(formula.node("scale", node.name, out))
        if node.label in (*_FORMULAS, "dense", "add", "softmax"):
            return self._arithmetic(replace(node, output=out, clamp=clamp))
        return self._move(node, out, clamp, lambda x: self._round(x, _like(x, out.q), clamp, depth - 1))

    def _move(
        self,
        node: Node,
        out: Tensor,
        clamp: tuple[float, float],
        stored: Callable[[Tensor], Tensor],
        is_exact: bool = False,
    ) -> Tensor:
        """For a node that only picks among its inputs' values and constants."""
        if node.op in ("reshape", "transpose") or (node.op == "max_pool" and rules.is_plain_pool(node)):
            return self._add(replace(node, inputs=[stored(node.inputs[0])], output=out))
        formula, inputs = definitions.formula_of(node), dict[Tensor, Tensor]()

        def convert(part: Expr) -> Expr:
            if part.op == "load":
                require(not is_exact or part.value.data is None, "a constant would be rounded")
                inputs[part.value] = inputs.get(part.value) or stored(part.value)
                return load(inputs[part.value], part.args)
            if part.op == "constant":
                value = _quantize(np.clip(part.value, *clamp), out)
                is_kept = fixedpoint.dequantize(value, out.q) == part.value
                require(not is_exact or is_kept, "a constant would be rounded")
                return constant(value, "int8")
            require(part.op.removeprefix("reduce_") in ("where", "min", "max"), "it computes")
            is_choice = part.op == "where"
            require(not is_choice or _is_by_place(part.args[0]), "it chooses by value")
            args = [*part.args[:is_choice], *map(convert, part.args[is_choice:])]
            return Expr(part.op, "int8", args, part.value)

        # A clamp is left to the tables, which can merge it into the layer before.
        if not formula or node.op == "clamp":
            raise UnsupportedError("it computes")
        return self._add(replace(formula, body=convert(formula.body)).node(node.label, node.name, out))

    def _with_bias(self, node: Node) -> Node:
        """A layer in place of the addition of a constant for each of its channels."""
        for x, addend in (node.inputs, node.inputs[::-1]) if node.op == "add" else ():
            layer = self._makers.get(x)
            if (
                layer
                and layer.op in ("conv", "dense")
                and addend.data is not None
                and layer.clamp == UNLIMITED
            ):
                channels = (x.shape[1], 1, 1) if layer.op == "conv" else x.shape[-1:]
                if x.shape == node.output.shape and addend.size == math.prod(channels) == math.prod(
                    np.minimum(channels, (1, 1, 1, *addend.shape)[-len(channels) :])
                ):
                    bias = Tensor.constant(addend.name, layer.inputs[2].value + addend.data.reshape(-1))
                    return replace(layer, inputs=[*layer.inputs[:2], bias])
        return node

    def _affine(self, node: Node, depth: int) -> tuple[Tensor, Array, Array] | None:
        """For arithmetic with float constants: the integer tensor, its factors and the addends."""
        constants = [each for each in node.inputs if each.data is not None]
        if node.op not in BINARY_OPS or len(constants) != 1 or not depth:
            return None
        x, value, is_first = (
            next(each for each in node.inputs if each.data is None),
            constants[0].value,
            node.inputs[0].data is None,
        )
        if x in self._exact and not (depth == _DEEPEST and constants[0].quantization and node.op != "div"):
            source, factor, addend = self._exact[x], np.ones(()), np.zeros(())
        elif (
            x not in self._exact and x in self._makers and (inner := self._affine(self._makers[x], depth - 1))
        ):
            source, factor, addend = inner
        else:
            return None
        if node.op in ("add", "sub"):
            own, other = (1, 1) if node.op == "add" else (1, -1) if is_first else (-1, 1)
            return source, factor * own, addend * own + value * other
        by = value if node.op == "mul" else 1 / np.where(value == 0, np.nan, value)
        return (source, factor * by, addend * by) if is_first or node.op == "mul" else None

    def _operand(self, real: Tensor) -> Tensor:
        if real.data is not None:
            require(real.quantization and real.q.scales.size == 1, "a constant is not quantised")
            return _stored_constant(real)
        if real not in self._exact and real in self._tables:  # such as a ReLU with no quantise after it
            source, values = self._tables[real]
            table = _quantize(values, source)
            require((fixedpoint.dequantize(table, source.q) == values).all(), "its input is float")
            lookup = Node(
                "lookup", self._makers[real].name, [source], _like(real, source.q), {"table": table}
            )
            self._exact[real] = self._add(lookup)
        require(real in self._exact, "its input is float")
        return self._exact[real]

    def _arithmetic(self, node: Node) -> Tensor:
        """`node` has its integer output already."""
        kind, out = node.label, node.output
        if node.op == "formula":
            require("operands" in node.attributes, "it is no plain product of matrices")
            node = replace(node, inputs=list(node["operands"]))
        if kind in ("conv", "dense"):
            x = self._operand(node.inputs[0])
            node = replace(node, inputs=[x, *_layer_parameters(x, *node.inputs[1:])])
        else:
            node = replace(node, inputs=list(map(self._operand, node.inputs)))
        try:
            require(node.op != "formula", "it has no kernel")
            return self._add(node)
        except UnsupportedError:
            if kind not in (*_FORMULAS, "softmax") or (kind == "sub" and not rules.can_add(node)):
                raise

        def before(formula: Formula) -> Tensor:
            return self._add(
                formula.node(kind, node.name, Tensor(node.name, formula.shape, formula.body.dtype))
            )

        formula = quantized.softmax(node, before) if kind == "softmax" else _FORMULAS[kind](node)
        return self._add(formula.node(kind, node.name, out, node.macs))


def _is_by_place(condition: Expr) -> bool:
    return all(each.value.dtype != "float32" for each in Formula((), condition).loads)


def _quantize(values: Array, like: Tensor) -> Array:
    return fixedpoint.quantize(values, like.q.scale, like.q.zero_point, "int8", to_even=True)


def _stored_constant(real: Tensor) -> Tensor:
    """The integers that a constant was dequantised from, if its scales go with its first axis."""
    count = real.q.scales.size
    require(count in (1, *real.shape[:1]), "its scales are not by output channel")
    rows, scales = real.value.reshape(count, -1), real.q.scales[:, None]
    steps = np.rint(rows / scales)
    stored = steps + real.q.zero_points[:, None]
    is_whole = np.array_equal(steps.astype(np.float32) * scales, rows)
    require(is_whole and stored.min() >= -128 and stored.max() <= 127, "its scales are not by output channel")
    return Tensor.constant(real.name, stored.astype(np.int8).reshape(real.shape), real.q)


def _layer_parameters(x: Tensor, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    require(weights.quantization, "its weights are float")
    stored = _stored_constant(weights)
    sums = np.rint(bias.value / (x.q.scale * stored.q.scales.astype(np.float64)))
    offsets = stored.value.reshape(len(sums), -1).astype(np.int64) - stored.q.zero_points[:, None]
    require((np.abs(sums) + 255 * np.abs(offsets).sum(1) < 2**31).all(), "its sums could overflow")
    return stored, Tensor.constant(bias.name, sums.astype(np.int32))
