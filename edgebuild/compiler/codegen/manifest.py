"""The facts about a program that later stages need, so that none has to read its C: manifest.json."""

from typing import Any

from edgebuild.compiler.codegen import layers
from edgebuild.compiler.codegen.program import Program
from edgebuild.compiler.description import describe_tensor


def describe(program: Program) -> dict[str, Any]:
    """Returns the manifest. `symbols` gives, for each kernel and constant, the first layer that uses it."""
    symbols: dict[str, str] = {}
    for call in program.calls:
        for symbol in call.symbols:
            symbols.setdefault(symbol, call.group.anchor.name)
    needs = layers.needs(program)
    return {
        "format": 1,
        "name": program.name,
        "processor": program.processor,
        "arena": program.arena_bytes,
        "constants": program.constant_bytes,
        "heaviest": needs.heaviest,
        "peak": needs.peak,
        "inputs": [describe_tensor(tensor) for tensor in program.graph.inputs],
        "outputs": [describe_tensor(tensor) for tensor in program.graph.outputs],
        "symbols": symbols,
    }
