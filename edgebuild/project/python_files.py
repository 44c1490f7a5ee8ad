"""Finds the Python files beside a user's file that it imports, without running any."""

import ast
import contextlib
import os
from collections.abc import Iterator


def files_used_by(path: str) -> list[str]:
    """Returns the file, and then those that it imports from its own folder, however indirectly."""
    top, found = os.path.dirname(path), [path]
    for file in found:
        for module in _imported(file, top):
            candidates = (f"{module}.py", os.path.join(module, "__init__.py"))
            found += [name for name in candidates if name not in found and os.path.isfile(name)]
    return found


def _imported(file: str, top: str) -> Iterator[str]:
    """Yields the path, less its ending, of each module and package that a file may import."""
    tree = ast.Module([], [])
    with contextlib.suppress(OSError, SyntaxError, ValueError), open(file, "rb") as source:
        tree = ast.parse(source.read())  # if it fails, the step that loads the file says why
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start, before = top, []
        if isinstance(node, ast.ImportFrom):
            before = node.module.split(".") if node.module else []
            start = os.path.join(file, *[".."] * node.level) if node.level else top
        for alias in node.names:
            parts = [*before, *alias.name.split(".")]
            yield from (
                os.path.normpath(os.path.join(start, *parts[:end])) for end in range(1, len(parts) + 1)
            )
