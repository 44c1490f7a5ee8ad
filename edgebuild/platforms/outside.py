"""Runs a compiler that is not ours, and checks what it leaves behind."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgebuild import process
from edgebuild.errors import ToolError
from edgebuild.files import files_below
from edgebuild.project.search import is_match
from edgebuild.targets.compilers import PLACEHOLDERS

_PLACEHOLDER = re.compile(r"\{(" + "|".join(PLACEHOLDERS) + r")\}")


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replaces placeholders in one pass, so that braces in a file's name stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values[match[1]], text)


def run_compiler(words: Sequence[str], env: Mapping[str, str], work: Path) -> str:
    """Returns what it printed. No shell is involved, so each word stays one argument."""
    if words[0].endswith(".py") and not _starts_itself(words[0]):
        words = ["python3", *words]
    return process.run(words, work, env={**os.environ, **env})


def _starts_itself(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!" and os.access(path, os.X_OK)


def collect(made: Path, expected: Sequence[str], out: Path) -> list[str]:
    """Moves the compiler's files into `out`, and returns their names."""
    names = [name for name in files_below(made) if (made / name).is_file()]
    filled = [name for name in names if (made / name).stat().st_size]
    for pattern in expected:
        if not any(is_match(name, [pattern]) for name in filled):
            wanted = "any file" if pattern == "*" else pattern
            found = (
                ", ".join(name + ("" if name in filled else " (empty)") for name in names[:8]) or "nothing"
            )
            raise ToolError(f"the compiler ended with status 0 without writing {wanted}; it wrote {found}")
    # Links first and as copies, while what they point at is still there. Our record keeps its name.
    targets = {name: f"{name}.original" if name == "compile.json" else name for name in names}
    for name in sorted(names, key=lambda name: not (made / name).is_symlink()):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        if (made / name).is_symlink():
            shutil.copy(made / name, out / targets[name])
        else:
            shutil.move(made / name, out / targets[name])
    return sorted(targets.values())
