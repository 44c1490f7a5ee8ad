"""Branches and loops. They are unrolled, so the number of rounds must be known when the model is read."""

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import load, where
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.rules import axis_of, require
from edgebuild.compiler.ops import patterns


@converts("If")
def _if(operator: Operator) -> Results:
    if operator.are_constant(0):
        return operator.run("then_branch" if operator.constant(0).item() else "else_branch")
    pairs = list(zip(operator.run("then_branch"), operator.run("else_branch"), strict=True))
    require(all(a.shape == b.shape for a, b in pairs), "its branches give different shapes")
    return [operator.map(where, operator.reshape(operator.input(), ()), a, b) for a, b in pairs]


@converts("Loop", constants=(0, 1))
def _loop(operator: Operator) -> Results:
    carried = [operator.input(at) for at in range(2, len(operator.inputs))]
    stacks = [patterns.Stack(operator, 0) for _ in operator.get("body").output[1 + len(carried) :]]
    goes_on, number = operator.input(1) if operator.has(1) else operator.made(True, "bool"), 0
    while not operator.has(0) or number < operator.constant(0).item():
        require(number < rules.MAX_NODES, f"it has more than {rules.MAX_NODES:,} rounds")
        if operator.has(1):
            require(goes_on.data is not None, "when it ends depends on the data")
            if not goes_on.value.item():
                break
        goes_on, *results = operator.run("body", [operator.made(number, "int64"), goes_on, *carried])
        carried, number = results[: len(carried)], number + 1
        for stack, result in zip(stacks, results[len(carried) :], strict=True):
            stack.push(result)
    return [*carried, *(stack.whole() for stack in stacks)]


def _slice_at(operator: Operator, x: Tensor, axis: int, number: int) -> Tensor:
    at = patterns.step_number(number)
    return operator.compute(
        x.shape[:axis] + x.shape[axis + 1 :], lambda i: load(x, (*i[:axis], at, *i[axis:]))
    )


@converts(
    "Scan", Rule("it must be of opset 9 or later", "export with a newer opset", lambda op: op.opset >= 9)
)
def _scan(operator: Operator) -> Results:
    count, inputs = operator.get("num_scan_inputs"), operator.all_inputs()
    carried, scanned = inputs[:-count], inputs[-count:]
    given = zip(operator.get("scan_input_axes", [0] * count), scanned, strict=True)
    axes, backwards = (
        [axis_of(axis, len(x.shape)) for axis, x in given],
        operator.get("scan_input_directions", [0] * count),
    )
    (steps,) = {x.shape[axis] for x, axis in zip(scanned, axes, strict=True)}
    stacks: list[patterns.Stack] = []
    for number in range(steps):
        numbers = (steps - 1 - number if is_back else number for is_back in backwards)
        slices = [_slice_at(operator, *each) for each in zip(scanned, axes, numbers, strict=True)]
        results = operator.run("body", [*carried, *slices])
        carried, new = results[: len(carried)], results[len(carried) :]
        places, ways = (operator.get(f"scan_output_{key}", [0] * len(new)) for key in ("axes", "directions"))
        stacks = stacks or [
            patterns.Stack(operator, axis_of(place, len(each.shape) + 1), way)
            for each, place, way in zip(new, places, ways, strict=True)
        ]
        for stack, each in zip(stacks, new, strict=True):
            stack.push(each)
    return [*carried, *(stack.whole() for stack in stacks)]
