"""A formula as a C function. Each value is computed in the outermost loop that can hold it."""

from dataclasses import dataclass, field

import numpy as np

from edgebuild.compiler.codegen.ctext import C_TYPES, indented, literal
from edgebuild.compiler.codegen.kernel import NEVER, SELF, TRAILING, Argument, Kernel
from edgebuild.compiler.ir import expr as language
from edgebuild.compiler.ir.expr import INDEX, Expr
from edgebuild.compiler.ir.formula import Formula
from edgebuild.compiler.ir.graph import Node

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"},
    **{"left": "<<", "right": ">>", "less": "<", "at_most": "<=", "equal": "=="},
}
_HELPERS = {"high_product": "eb_fraction_product", "shift_rounding": "eb_shift_rounding"}
_COMBINED = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_max": "max", "reduce_min": "min"}


def formula_kernel(node: Node) -> Kernel:
    formula: Formula = node["formula"]
    arguments = [
        Argument(each, TRAILING if each.dtype == node.output.dtype and formula.reads_in_step(each) else NEVER)
        for each in node.inputs
    ]
    parameters = [f"const {C_TYPES[each.dtype]} *in{at}" for at, each in enumerate(node.inputs)]
    head = f"EB_KERNEL void {SELF}({', '.join(parameters)}, {C_TYPES[node.output.dtype]} *out)"
    return Kernel(arguments, source=indented("\n".join([head, "{", *_Writer(node).lines(formula), "}"])))


@dataclass
class _Loop:
    counter: Expr | None
    lines: list[str] = field(default_factory=list)
    names: dict[Expr | str, str] = field(default_factory=dict)  # by expression, and by its text


class _Writer:
    def __init__(self, node: Node) -> None:
        self._inputs = {tensor: f"in{at}" for at, tensor in enumerate(node.inputs)}
        self._count = 0

    def lines(self, formula: Formula) -> list[str]:
        loops = [_Loop(None), *(self._open(each) for each in formula.index if each.op == "counter")]
        value = self._name(formula.body, loops)
        loops[-1].lines.append(
            f"out[{self._name(language.offset(formula.index, formula.shape), loops)}] = {value};"
        )
        while len(loops) > 1:
            self._close(loops.pop(), loops[-1])
        return loops[0].lines

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def _open(self, counter: Expr) -> _Loop:
        return _Loop(counter, names={counter: self._fresh("i")})

    def _close(self, loop: _Loop, outer: _Loop) -> None:
        assert loop.counter is not None
        name = loop.names[loop.counter]
        outer.lines += [
            f"for (int32_t {name} = 0; {name} < {loop.counter.value}; {name}++) {{",
            *loop.lines,
            "}",
        ]

    def _name(self, expr: Expr, loops: list[_Loop]) -> str:
        if expr.op == "constant":
            return literal(expr.value, _stored(expr.dtype))
        depth = max((at for at, loop in enumerate(loops) if loop.counter in expr.counters), default=0)
        loops, home = loops[: depth + 1], loops[depth]
        if expr not in home.names:
            home.names[expr] = (
                self._reduce(expr, loops) if expr.op in _COMBINED else self._define(expr, loops)
            )
        return home.names[expr]

    def _define(self, expr: Expr, loops: list[_Loop]) -> str:
        if expr.op == "load":
            place = self._name(language.offset(expr.args, expr.value.shape), loops)
            text = f"{self._inputs[expr.value]}[{place}]"
        else:
            text = _operation(expr, [self._name(arg, loops) for arg in expr.args])
        home = loops[-1]
        if (key := f"{expr.dtype} {text}") not in home.names:
            home.names[key] = self._fresh("v")
            home.lines.append(f"const {C_TYPES[_stored(expr.dtype)]} {home.names[key]} = {text};")
        return home.names[key]

    def _reduce(self, expr: Expr, loops: list[_Loop]) -> str:
        inner, total, dtype = self._open(expr.value), self._fresh("r"), _stored(expr.dtype)
        term = self._name(expr.args[0], [*loops, inner])
        step = Expr(_COMBINED[expr.op], expr.dtype, expr.args * 2)
        inner.lines.append(f"{total} = {_operation(step, [term, total])};")
        start = language.neutral(expr.op.removeprefix("reduce_"), dtype)
        loops[-1].lines.append(f"{C_TYPES[dtype]} {total} = {literal(start, dtype)};")
        self._close(inner, loops[-1])
        return total


def _stored(dtype: str) -> str:
    return "int32" if dtype == INDEX else dtype


def _operation(expr: Expr, args: list[str]) -> str:
    op, first, own = expr.op, expr.args[0], C_TYPES[_stored(expr.dtype)]
    if op == "cast":
        return f"({own}){args[0]}"
    if op == "where":
        return "{} ? {} : {}".format(*args)
    if op in ("min", "max"):
        a, b = args
        if first.is_float:
            return f"{a} {'<' if op == 'min' else '>'} {b} || isnan({a}) ? {a} : {b}"
        is_less = _comparison(Expr("less", "bool", expr.args), a, b)
        return f"{is_less} ? {a} : {b}" if op == "min" else f"{is_less} ? {b} : {a}"
    if op not in _INFIX:
        return f"{_HELPERS.get(op) or op + 'f' * (expr.dtype == 'float32')}({', '.join(args)})"
    if first.is_float:
        return f"!isnan({args[0]})" if op == "equal" and len(set(args)) == 1 else f" {_INFIX[op]} ".join(args)
    if expr.dtype == "bool" and op in ("less", "at_most", "equal"):
        return _comparison(expr, *args)
    return f" {_INFIX[op]} ".join(args) if expr.dtype == INDEX else _on_integers(expr, *args)


def _comparison(expr: Expr, a: str, b: str) -> str:
    """Compilers warn of one whose outcome is certain, so that is written out."""
    if a == b:
        return f"((void){a}, {int(expr.op != 'less')})"
    dtype = _stored(expr.args[0].dtype)
    ends = (language.neutral("max", dtype), language.neutral("min", dtype))
    (low, high), (least, most) = ((arg.value,) * 2 if arg.op == "constant" else ends for arg in expr.args)
    if expr.op == "less" and low >= most:
        return f"((void){a}, (void){b}, 0)"
    if expr.op == "at_most" and high <= least:
        return f"((void){a}, (void){b}, 1)"
    return f"{a} {_INFIX[expr.op]} {b}"


def _on_integers(expr: Expr, a: str, b: str) -> str:
    """Without what C leaves undefined: overflow, division by zero, and shifts by the whole width."""
    op, own, dtype = expr.op, C_TYPES[expr.dtype], np.dtype(expr.dtype)
    wide, bits = "uint64_t" if dtype.itemsize == 8 else "uint32_t", 8 * dtype.itemsize
    known = expr.args[1].value if expr.args[1].op == "constant" else None
    if op in ("div", "rem"):
        if known == 0 or (op, known) == ("rem", -1):
            return f"((void){a}, 0)"
        if known == -1:
            return f"({own})(0 - ({wide}){a})"
        guard = "" if known else f"{b} == 0 ? 0 : "
        if known is None and dtype.kind == "i":
            guard += f"{b} == -1 ? {f'({own})(0 - ({wide}){a})' if op == 'div' else 0} : "
        return f"{guard}({own})({a} {_INFIX[op]} {b})"
    if op in ("left", "right"):
        amount = b if known is not None and 0 <= known < bits else f"({b} & {bits - 1})"
        shifted = f"({own})({f'({wide})' * (op == 'left')}{a} {_INFIX[op]} {amount})"
        beyond = f"({own})({a} >> {bits - 1})" if op == "right" and dtype.kind == "i" else "0"
        return shifted if amount == b else f"({wide}){b} < {bits} ? {shifted} : {beyond}"
    return f"({own})(({wide}){a} {_INFIX[op]} ({wide}){b})"
