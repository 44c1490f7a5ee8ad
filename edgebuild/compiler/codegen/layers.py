"""What each call of a program costs, known without running it: the content of layers.json."""

import itertools
from collections import Counter
from typing import Any

from edgebuild.compiler.codegen.program import Program


def describe(program: Program) -> dict[str, Any]:
    """Describes each call: `flash` is its constants, and `ram` all that is alive in the arena then."""
    changes = [0] * (len(program.calls) + 2)
    for _, size, first, last in program.buffers:
        changes[max(first, 0)] += size
        changes[max(last, 0) + 1] -= size
    layers, seen, names = [], set[str](), Counter[str]()
    for call, alive in zip(program.calls, itertools.accumulate(changes), strict=False):
        nodes, constants = call.group.nodes, set(call.constants) - seen
        name = nodes[0].name or nodes[0].label
        names[name] += 1
        seen |= constants
        layers.append(
            {
                "name": name if names[name] == 1 else f"{name} #{names[name]}",
                "op": " + ".join(node.label for node in nodes),
                "operations": sum(node.macs + max(node.inputs[0].size, node.output.size) for node in nodes),
                "flash": sum(program.constants[symbol].nbytes for symbol in constants),
                "ram": alive,
            }
        )
    return {"format": 1, "arena": program.arena_bytes, "layers": layers, "buffers": program.buffers}
