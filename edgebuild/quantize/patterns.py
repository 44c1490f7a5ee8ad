"""Finds the layers that `keep_float` names."""

import re
from collections.abc import Sequence

from edgebuild.errors import InputError, suggest


def named_layers(path: str, patterns: Sequence[str], layers: Sequence[str]) -> list[str]:
    """Returns the layer that each pattern names, or else those that it fits with `*` for any text."""
    return [name for pattern in patterns for name in _matches(path, pattern, layers)]


def _matches(path: str, pattern: str, layers: Sequence[str]) -> list[str]:
    expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    found = [pattern] if pattern in layers else sorted(filter(expression.fullmatch, layers))
    if not found:
        what = "fits no layer" if "*" in pattern else "is no layer"
        raise InputError(f"{path}: `keep_float` names {pattern!r}, which {what}; {suggest(pattern, layers)}")
    return found
