"""Writes docs/operators.md from the rules that the readers enforce: `python -m edgebuild.operators_page`."""

from collections.abc import Callable, Iterator, Mapping

from onnx import defs

from edgebuild.compiler.frontends.onnx import converters as onnx_ops
from edgebuild.compiler.frontends.onnx.nodes import NEWEST_OPSET, OLDEST_OPSET
from edgebuild.compiler.frontends.onnx.rewrites import QUANTIZED_OPERATORS
from edgebuild.compiler.frontends.support import Converter
from edgebuild.compiler.frontends.tflite import converters as tflite_ops


def page() -> str:
    lines = [
        "# Operators",
        "",
        "`python -m edgebuild.operators_page` writes this page from the rules that the readers enforce.",
        "[Models](models.md) has the limits that hold for all operators.",
        "",
        f"## ONNX, opsets {OLDEST_OPSET} to {NEWEST_OPSET}",
        "",
        *_table(onnx_ops.CONVERTERS, lambda name, at: f"`{defs.get_schema(name).inputs[at].name}`"),
        "",
        f"Quantised operators, ONNX Runtime's own included: {_names(QUANTIZED_OPERATORS)}.",
        "",
        "Any other operator that ONNX or the model defines as a function is built from that definition, if",
        "the operators in it can be. Among them are `RMSNormalization`, `GroupNormalization`,",
        "`Attention`, `RotaryEmbedding` and `DynamicQuantizeLinear`.",
        "",
        "## TFLite",
        "",
        *_table(tflite_ops.CONVERTERS, lambda _, at: f"input {at}"),
    ]
    return "\n".join(lines) + "\n"


def _names(names: Mapping[str, object] | list[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _table(converters: Mapping[str, Converter], input_name: Callable[[str, int], str]) -> Iterator[str]:
    by_rules: dict[str, list[str]] = {}
    for name, converter in sorted(converters.items()):
        count = defs.get_schema(name).max_input if defs.has(name) else 2**31
        constants = [input_name(name, at) for at in converter.constants if at < count]
        rules = [rule.text for rule in converter.rules]
        if constants:
            rules.insert(0, f"{', '.join(constants)} must be constant")
        by_rules.setdefault("; ".join(rules), []).append(name)
    yield from ("| Operators | Rules |", "|---|---|")
    yield from (
        f"| {_names(names)} | {rules} |"
        for rules, names in sorted(by_rules.items(), key=lambda row: (bool(row[0]), row[1]))
    )


if __name__ == "__main__":
    print(page(), end="")
