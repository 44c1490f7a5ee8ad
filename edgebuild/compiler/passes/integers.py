"""Turns float operators between a dequantise and a quantise into integer ones.

Integer nodes are added beside the float ones. Whatever no output then needs is left to be pruned.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.evaluation import evaluate
from edgebuild.compiler.ir.expr import Expr, constant, counter, load, rewritten
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Graph, Node, Tensor, decomposed
from edgebuild.compiler.ir.operator import UNLIMITED, Limits, Rounding, Trait
from edgebuild.compiler.ir.rules import UnsupportedError, require
from edgebuild.compiler.ir.types import Array, Quantization
from edgebuild.compiler.ir.verifier import check_node
from edgebuild.compiler.ops.base import Compute
from edgebuild.compiler.ops.curves import Curve
from edgebuild.compiler.ops.integers import EVERY_BYTE
from edgebuild.compiler.ops.movement import view
from edgebuild.compiler.ops.quantization import Affine, Lookup, Requantize
from edgebuild.compiler.passes.stored_constants import layer_parameters, stored_constant, with_stored_weights

_DEEPEST = 24  # float nodes that one integer result may stand for


def to_integers(graph: Graph) -> Graph:
    if not any(node.has(Trait.QUANTIZES | Trait.DEQUANTIZES) for node in decomposed(graph.nodes)):
        return replace(graph, nodes=list(map(with_stored_weights, graph.nodes)))
    lowering = _Lowering()
    for node in _in_parts(graph.nodes):
        lowering.visit(node)
    return replace(graph, nodes=lowering.nodes)


def float_layers(graph: Graph) -> list[str]:
    """Names the layers of a quantised graph that compute in float, other than to prepare its inputs."""
    after: set[Tensor] = set()
    names = []
    for node in decomposed(graph.nodes) if graph.is_quantized else ():
        if node.is_quantized or after.intersection(node.inputs) or node.macs:
            after.update(node.outputs)
            is_free = node.has(Trait.DEQUANTIZES | Trait.VIEW | Trait.PERMUTES)
            is_float = node.output.dtype == "float32" and not is_free
            if is_float or any(map(float_layers, node.operator.regions)):
                names.append(node.name)
    return list(dict.fromkeys(names))


def _in_parts(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        is_whole = node.parts is None or node.has(Trait.STAYS_FLOAT | Trait.FINDS_PLACES)
        yield from [node] if is_whole else _in_parts(node.parts or ())


def _like(real: Tensor, stored: Tensor) -> Tensor:
    """Returns a tensor in place of `real`, with the type and scale of `stored`."""
    return Tensor(real.name, real.shape, stored.dtype, stored.q)


def _short(x: Tensor, finer_by: int = 1) -> Tensor:
    """Returns an int16 tensor that can hold the values of an int8 one."""
    return Tensor(x.name, x.shape, "int16", Quantization(x.q.scales / finer_by, np.zeros(1, np.int64)))


def _every_value(x: Tensor) -> Array:
    """Returns what each integer of a tensor stands for, in the order of the entries of its tables."""
    stored = EVERY_BYTE.view(np.int8) if x.dtype == "int8" else np.arange(-(2**15), 2**15)
    return fixedpoint.dequantize(stored, x.q)


def _read_by(node: Node) -> Sequence[Tensor]:
    """Returns the inputs, less the single numbers that stand in the formula itself."""
    return node.formula.inputs if node.formula else node.inputs


class _Lowering:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._makers: dict[Tensor, Node] = {}
        self._signed: dict[Tensor, Tensor] = {}  # for a uint8 tensor, the int8 one with the same real values
        self._exact: dict[Tensor, Tensor] = {}  # for a float tensor, the int8 or int16 one
        self._tables: dict[Tensor, tuple[Tensor, Array]] = {}  # for a float function of one such tensor

    def visit(self, node: Node) -> None:
        x, y = node.inputs[0], node.output
        self._makers[y] = node
        if node.has(Trait.QUANTIZES) or (node.has(Trait.VIEW) and y.dtype == "uint8" and y.quantization):
            self._write_integers(node)
        elif node.has(Trait.DEQUANTIZES):
            self._know(y, self._as_signed(x))
            self.nodes.append(replace(node, inputs=[self._exact[y]]))
        elif node.has(Trait.FINDS_PLACES) and x in self._exact:
            self.nodes.append(replace(node, inputs=[self._exact[x]]))
        else:
            self.nodes.append(node)
            is_plain = y.dtype == "float32" and node.formula and not node.has(Trait.WEIGHTED)
            if is_plain and any(tensor in self._tables for tensor in node.inputs):
                self._follow(node)

    def _write_integers(self, node: Node) -> None:
        x, y = node.inputs[0], node.output
        if node.has(Trait.VIEW) and x not in self._signed:
            self.nodes.append(node)
            return
        signed = y if y.dtype != "uint8" else replace(y, dtype="int8", quantization=y.q.shifted(-128))
        if node.has(Trait.VIEW):
            self.nodes.append(replace(node, inputs=[self._signed[x]], outputs=[signed]))
        else:
            try:
                self._round(x, signed, UNLIMITED, _DEEPEST)
            except UnsupportedError:
                self.nodes.append(replace(node, outputs=[signed]))
        if signed is not y:
            self._signed[y] = signed
            self._look_up(node.name, signed, EVERY_BYTE ^ 128, y)

    def _as_signed(self, x: Tensor) -> Tensor:
        if x.dtype == "uint8" and x not in self._signed:
            table = (EVERY_BYTE ^ 128).view(np.int8)
            signed = Tensor(x.name, x.shape, "int8", x.q.shifted(-128))
            self._signed[x] = self._look_up(x.name, x, table, signed)
        return self._signed.get(x, x)

    def _know(self, real: Tensor, stored: Tensor) -> None:
        self._exact[real] = stored
        self._tables[real] = stored, _every_value(stored)

    def _follow(self, node: Node) -> None:
        """Notes what a float result is in terms of integers, where nothing is lost by that."""
        first, *others = (self._exact.get(tensor) for tensor in _read_by(node) if tensor.dtype == "float32")
        if first and all(other and _are_alike(other, first) for other in others):
            try:
                stored = _like(node.output, first)
                self._move(node, stored, UNLIMITED, self._exact.__getitem__, is_exact=True)
                self._know(node.output, stored)
                return
            except UnsupportedError:
                pass
        self._tabulate(node)

    def _tabulate(self, node: Node) -> None:
        """Notes a result for each integer, if the node is an elementwise function of one such tensor."""
        formula = node.formula
        assert formula is not None
        if not all(x in self._tables and formula.reads_in_step(x) for x in formula.inputs):
            return
        source, *others = {self._tables[x][0] for x in formula.inputs}
        if others or source.shape != node.output.shape:
            return
        at = counter(2**source.element_type.bits)
        entries = {
            read: load(Tensor.constant("", self._tables[read.value][1]), [at]) for read in formula.loads
        }
        body = rewritten(formula.body, entries)
        if body.counters == {at}:
            self._tables[node.output] = source, evaluate(Formula((at,), body), {})

    def _add(self, node: Node) -> Tensor:
        check_node(node)
        self.nodes.append(node)
        return node.output

    def _look_up(self, name: str, x: Tensor, table: Array, y: Tensor) -> Tensor:
        return self._add(Node.of(Lookup(table), name, [x], y))

    def _convert(self, name: str, x: Tensor, y: Tensor, clamp: Limits = UNLIMITED) -> Tensor:
        """Gives `y` the real values of `x`, which has another type or scale."""
        return self._add(Node.of(Requantize(clamp=clamp, rounding=Rounding.MICRO), name, [x], y))

    def _from_table(self, name: str, real: Tensor, out: Tensor, clamp: Limits) -> Tensor:
        """Computes `out` for a `real` tensor that is a function of one integer tensor."""
        source, values = self._tables[real]
        if source.dtype == out.dtype == "int8":
            return self._look_up(name, source, _quantize(np.clip(values, *clamp), out), out)
        given = _every_value(source)
        if np.array_equal(values, given.clip(values.min(), values.max())):
            low, high = np.clip([values.min(), values.max()], *clamp).tolist()
            changes_nothing = _are_alike(source, out) and (low, high) == (given.min(), given.max())
            if changes_nothing:
                return self._add(view(name, source, out))
            return self._convert(name, source, out, (low, high))
        if source.dtype == "int8":
            return self._look_up(name, source, _quantize(np.clip(values, *clamp), out), out)
        return self._add(Node.of(Curve.through(values, out, clamp), name, [source], out))

    def _round(self, real: Tensor, out: Tensor, clamp: Limits, depth: int) -> Tensor:
        """Computes `out`, which is `real` clamped and quantised, without float arithmetic."""
        if real.is_constant:
            return Tensor.constant(real.name, _quantize(np.clip(real.value, *clamp), out), out.q)
        node = self._makers.get(real)
        if not node or not depth:
            raise UnsupportedError("it does not come from integers")
        if real in self._tables:
            return self._from_table(node.name, real, out, clamp)
        low, high = np.clip(node.operator.clamp, *clamp).tolist()
        clamp = (low, high)
        if node.has(Trait.ONLY_CLAMPS):
            return self._round(node.inputs[0], out, clamp, depth - 1)
        node = self._with_bias(node)
        if affine := self._affine(node, _DEEPEST):
            x, factors, addends = affine
            inputs = [x, *(Tensor.constant(node.name, np.asarray(values)) for values in (factors, addends))]
            return self._add(Node.of(Affine(clamp=clamp, rounding=Rounding.NEAREST), node.name, inputs, out))
        if node.has(Trait.RESCALES):
            return self._arithmetic(node, out, clamp)
        return self._move(node, out, clamp, lambda x: self._round(x, _like(x, out), clamp, depth - 1))

    def _move(
        self,
        node: Node,
        out: Tensor,
        clamp: Limits,
        stored: Callable[[Tensor], Tensor],
        is_exact: bool = False,
    ) -> Tensor:
        """Adds the integer form of a node that only picks among its inputs' values and constants."""
        if operator := node.operator.on_stored_values():
            return self._add(replace(node, operator=operator, inputs=[stored(node.inputs[0])], outputs=[out]))
        # A clamp is left to the tables, which can merge it into the layer before.
        if not node.formula or node.has(Trait.ONLY_CLAMPS):
            raise UnsupportedError("it computes")
        inputs: dict[Tensor, Tensor] = {}

        def convert(part: Expr) -> Expr:
            if part.op == "load":
                require(not is_exact or not part.value.is_constant, "a constant would be rounded")
                inputs[part.value] = inputs.get(part.value) or stored(part.value)
                return Expr("load", out.dtype, part.args, inputs[part.value])
            if part.op == "constant":
                value = _quantize(np.clip(part.value, *clamp), out)
                is_kept = fixedpoint.dequantize(value, out.q) == part.value
                require(not is_exact or is_kept, "a constant would be rounded")
                return constant(value, out.dtype)
            require(part.op.removeprefix("reduce_") in ("where", "min", "max"), "it computes")
            if part.op != "where":
                return Expr(part.op, out.dtype, list(map(convert, part.args)), part.value)
            condition, then, otherwise = part.args
            require(_is_by_place(condition), "it chooses by value")
            return Expr("where", out.dtype, [condition, convert(then), convert(otherwise)])

        return self._add(Compute.replacing(node, replace(node.formula, body=convert(node.formula.body)), out))

    def _with_bias(self, node: Node) -> Node:
        """Returns a layer in place of the addition of a constant for each of its channels."""
        for x, addend in (node.inputs, node.inputs[::-1]) if node.has(Trait.ADDS) else ():
            layer = self._makers.get(x)
            if layer and x.shape == node.output.shape and _can_be_bias(addend, layer):
                bias = Tensor.constant(addend.name, layer.inputs[2].value + addend.value.reshape(-1))
                return replace(layer, inputs=[*layer.inputs[:2], bias])
        return node

    def _affine(self, node: Node, depth: int) -> tuple[Tensor, Array, Array] | None:
        """Sees arithmetic with float constants as an integer tensor, its factors and the addends."""
        if sorted(tensor.is_constant for tensor in node.inputs) != [False, True] or not depth:
            return None
        x, known = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
        own = node.operator.as_affine(known.value, constant_is_second=known is node.inputs[1])
        if own is None:
            return None
        inner: tuple[Tensor, Array, Array] | None
        if x in self._exact:
            is_integer_already = depth == _DEEPEST and known.quantization and node.has(Trait.RESCALES)
            inner = None if is_integer_already else (self._exact[x], np.ones(()), np.zeros(()))
        else:
            inner = self._affine(self._makers[x], depth - 1) if x in self._makers else None
        if inner is None:
            return None
        (source, factor, addend), (own_factor, own_addend) = inner, own
        return source, factor * own_factor, addend * own_factor + own_addend

    def _operand(self, real: Tensor) -> Tensor:
        if real.is_constant:
            require(real.quantization and real.q.scales.size == 1, "a constant is not quantised")
            return stored_constant(real)
        if real not in self._exact and real in self._tables:  # such as a ReLU with no quantise after it
            source, values = self._tables[real]
            kept = fixedpoint.dequantize(_quantize(values, source), source.q)
            require((kept == values).all(), "its input is float")
            self._exact[real] = self._from_table(
                self._makers[real].name, real, _like(real, source), UNLIMITED
            )
        require(real in self._exact, "its input is float")
        return self._exact[real]

    def _arithmetic(self, node: Node, out: Tensor, clamp: Limits) -> Tensor:
        """Adds a node's integer form. If that cannot mix the types that it is given, it works in int16."""
        count = 1 if node.has(Trait.WEIGHTED | Trait.REAL_PARAMETERS) else len(node.inputs)
        operands = list(map(self._operand, node.inputs[:count]))
        types = {x.dtype for x in operands}
        if len(types) == 1:
            try:
                return self._add_integer_form(node, operands, out, clamp)
            except UnsupportedError:
                if types == {out.dtype}:
                    raise
        operands = [self._widened(node.name, x) for x in operands]
        if out.dtype == "int16":
            return self._add_integer_form(node, operands, out, clamp)
        result = self._add_integer_form(node, operands, _short(out, finer_by=128), clamp)
        return self._convert(node.name, result, out)

    def _widened(self, name: str, x: Tensor) -> Tensor:
        if x.dtype == "int16":
            return x
        if x.is_constant:
            return Tensor.constant(x.name, x.value.astype(np.int16) - x.q.zero_point, _short(x).q)
        return self._convert(name, x, _short(x))

    def _add_integer_form(self, node: Node, operands: list[Tensor], out: Tensor, clamp: Limits) -> Tensor:
        others = node.inputs[len(operands) :]
        if node.has(Trait.WEIGHTED):
            others = layer_parameters(*operands, *others)
        stored = replace(node, inputs=[*operands, *others], outputs=[out])
        return self._add(replace(stored, operator=replace(node.operator.integer_form(stored), clamp=clamp)))


def _can_be_bias(addend: Tensor, layer: Node) -> bool:
    if not (layer.has(Trait.WEIGHTED) and layer.operator.clamp == UNLIMITED):
        return False
    if not (addend.is_constant and layer.inputs[2].is_constant):
        return False
    channels = layer.operator.channel_shape(layer)
    aligned = (*[1] * len(channels), *addend.shape)[-len(channels) :]
    return aligned == channels and addend.size == math.prod(channels)


def _are_alike(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and first.q.equals(second.q)


def _is_by_place(condition: Expr) -> bool:
    return all(read.value.dtype != "float32" for read in Formula((), condition).loads)


def _quantize(values: Array, like: Tensor) -> Array:
    return fixedpoint.quantize(values, like.q.scale, like.q.zero_point, like.dtype, to_even=True)
