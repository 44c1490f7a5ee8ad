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
    """Relative paths start at `project`, the folder of edgebuild.yml."""
    words = [*compiler.command, *compiler.arguments, *(compiler.debug_arguments if compiler.debug else ())]
    found = Installation(words, dict(compiler.env), packages=(VELA,) if compiler.kind == "vela" else ())
    for position, word in enumerate(words):
        path = os.path.join(project, word.replace("{project}/", ""))
        if os.path.isfile(path) and (position or "/" in word):
            found.files[str(position)] = os.path.normpath(path)
    found.files.update((f"input {number}", path) for number, path in enumerate(compiler.inputs))

    environment = {**os.environ, **compiler.env}
    home = environment.get("COMPILER_BIN_DIR") if compiler.kind == "kneron" else None
    home = home and os.path.join(project, home)
    if "0" not in found.files and words[0] != "{python}":
        if home and os.path.isfile(script := os.path.join(home, words[0])):
            found.files["0"] = script
        elif program := shutil.which(words[0], path=environment.get("PATH")):
            found.files["0"] = program
        elif compiler.kind == "kneron" and "/" not in words[0]:
            raise ToolError(
                f"{words[0]} is neither in COMPILER_BIN_DIR nor on PATH; set the first to its folder in "
                "Kneron's toolchain"
            )
        else:
            raise ToolError(f"the compiler {words[0]} was not found; install it, or correct its path")
    if compiler.kind == "kneron":
        home = os.path.abspath(home or os.path.dirname(found.files.get("0", "")))
        binary = os.path.abspath(os.path.join(project, environment.get("COMPILER_BIN") or f"{home}/compile"))
        found.env.update(COMPILER_BIN_DIR=_placed(home, project), COMPILER_BIN=_placed(binary, project))
        if os.path.isfile(binary):
            found.files["binary"] = binary
    found.files = {role: inside(path) or path for role, path in found.files.items()}
    return found


def _placed(path: str, project: str) -> str:
    """A step says nothing of where its project lies, so that another clone has the same step."""
    return f"{{project}}/{name}".removesuffix("/.") if not project and (name := inside(path)) else path
