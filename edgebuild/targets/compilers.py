"""Finds an outside compiler's own files, so that they are inputs of every task that runs it."""

import os
import shutil
from dataclasses import dataclass, field

from edgebuild.errors import ToolError
from edgebuild.files import inside
from edgebuild.targets.platforms import OutsideCompiler

PLACEHOLDERS = ("model", "config", "out", "name", "project", "python")
VELA = "ethos-u-vela"


@dataclass
class Installation:
    words: list[str]
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # by role; a number stands for that word
    packages: tuple[str, ...] = ()


def locate(compiler: OutsideCompiler, project: str = "") -> Installation:
    """Finds a compiler's files. Relative paths start at `project`, the folder of edgebuild.yml."""
    words = [*compiler.command, *compiler.arguments]
    if compiler.debug:
        words += compiler.debug_arguments
    found = Installation(words, dict(compiler.env), packages=(VELA,) if compiler.kind == "vela" else ())
    for position, word in enumerate(words):
        path = os.path.join(project, word.replace("{project}/", ""))
        if os.path.isfile(path) and (position or "/" in word):
            found.files[str(position)] = os.path.normpath(path)
    found.files.update((f"input {number}", path) for number, path in enumerate(compiler.inputs))

    environment = {**os.environ, **compiler.env}
    home = None  # of Kneron's programs
    if compiler.kind == "kneron" and environment.get("COMPILER_BIN_DIR"):
        home = os.path.join(project, environment["COMPILER_BIN_DIR"])
    if "0" not in found.files and words[0] != "{python}":
        found.files["0"] = _find_program(words[0], compiler.kind, home, environment.get("PATH"))
    if compiler.kind == "kneron":
        home = os.path.abspath(home or os.path.dirname(found.files.get("0", "")))
        binary = os.path.abspath(os.path.join(project, environment.get("COMPILER_BIN") or f"{home}/compile"))
        found.env.update(COMPILER_BIN_DIR=_placed(home, project), COMPILER_BIN=_placed(binary, project))
        if os.path.isfile(binary):
            found.files["binary"] = binary
    found.files = {role: inside(path) or path for role, path in found.files.items()}
    return found


def _find_program(name: str, kind: str, home: str | None, search_path: str | None) -> str:
    if home and os.path.isfile(script := os.path.join(home, name)):
        return script
    if program := shutil.which(name, path=search_path):
        return program
    if kind == "kneron" and "/" not in name:
        raise ToolError(
            f"{name} is neither in COMPILER_BIN_DIR nor on PATH; set the first to its folder in "
            "Kneron's toolchain"
        )
    raise ToolError(f"the compiler {name} was not found; install it, or correct its path")


def _placed(path: str, project: str) -> str:
    """Writes a path in the project with {project}, so that another clone has the same step."""
    name = inside(path)
    if project or not name:
        return path
    return f"{{project}}/{name}".removesuffix("/.")
