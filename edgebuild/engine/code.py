"""Finds the files of edgebuild that a module uses, without importing anything.

A module uses what it imports, also inside functions, and the packages above that. It also uses the data
files beside it: all that is not Python in its own folder, and all in subfolders that are not packages.
"""

import ast
import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import edgebuild
from edgebuild.engine.digests import Digests

PACKAGE = os.path.dirname(os.path.abspath(edgebuild.__file__))
_NOT_CODE = ("/samples", "/docs")  # only an installed package has them


@dataclass
class _Tree:
    """The package's files. Paths start at the package, with a slash."""

    modules: dict[str, str] = field(default_factory=dict)  # the path, by the module's name
    data: dict[str, list[str]] = field(default_factory=dict)  # by the folder whose modules use them

    def add(self, folder: str, owner: str) -> None:
        """Adds all below `folder`. Unless that is a package, its files are data of the folder `owner`."""
        with os.scandir(PACKAGE + folder) as found:
            entries = [entry for entry in found if not _is_litter(entry.name)]
        if any(entry.name == "__init__.py" for entry in entries):
            owner = folder
        data = self.data.setdefault(owner, [])
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.is_dir():
                if path not in _NOT_CODE:
                    self.add(path, owner)
                continue
            is_python = path.endswith(".py")
            if is_python:
                self.modules[_module_name(path)] = path
            if not is_python or owner != folder:
                data.append(path)


class Code:
    """edgebuild's own files, as they are when the first question is asked."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        self._imports: dict[str, set[str]] = {}

    @functools.cached_property
    def _tree(self) -> _Tree:
        tree = _Tree()
        tree.add("", owner="")
        return tree

    def all_files(self) -> list[str]:
        """Returns every file, sorted. Paths start at `PACKAGE`."""
        return sorted(set(self._tree.modules.values()).union(*self._tree.data.values()))

    def files_used_by(self, module: str) -> list[str]:
        """Returns the module's own file and all that it uses, however indirectly, like `all_files`."""
        used = self._tree.modules.keys() & _with_packages(module)
        unread = list(used)
        while unread:
            new = self._imports_of(unread.pop()) - used
            used |= new
            unread += new
        files = {self._tree.modules[name] for name in used}
        for folder in {path.rpartition("/")[0] for path in files}:
            files.update(self._tree.data.get(folder, ()))
        return sorted(files)

    def _imports_of(self, module: str) -> set[str]:
        if module not in self._imports:
            path = self._tree.modules[module]
            names = self._digests.derive(
                PACKAGE + path, self._parser_version, functools.partial(_imported_names, path)
            )
            self._imports[module] = self._tree.modules.keys() & names.split()
        return self._imports[module]

    @functools.cached_property
    def _parser_version(self) -> str:
        return str(self._digests.of(__file__))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.endswith("~") or name == "__pycache__"


def _module_name(path: str) -> str:
    return "edgebuild" + path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _with_packages(name: str) -> list[str]:
    """Returns `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _imported_names(path: str, source: bytes) -> str:
    """Returns the names in edgebuild that `source` imports, between spaces. Not all of them are modules."""
    folders = ("edgebuild" + path).split("/")[:-1]
    names: set[str] = set()
    for statement in _statements(_parse_imports(source)):
        if isinstance(statement, ast.Import):
            names.update(alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = folders[: len(folders) + 1 - statement.level] if statement.level else []
            if statement.module:
                origin.append(statement.module)
            names.update(".".join([*origin, alias.name]) for alias in statement.names)
    ours = [name for name in names if name.partition(".")[0] == "edgebuild"]
    return " ".join(sorted({part for name in ours for part in _with_packages(name)}))


def _parse_imports(source: bytes) -> ast.Module:
    """Parses as much of `source` as holds all its imports. Mostly that is just its first lines."""
    blank_line = source.find(b"\n\n", source.rfind(b"import") + 1)
    for text in (source[: blank_line + 1], source):
        if text:
            with contextlib.suppress(SyntaxError, ValueError):
                return ast.parse(text)
    return ast.Module([], [])  # it cannot run, so it imports nothing


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements at any depth. Unlike `ast.walk`, it spends no time in expressions."""
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, block, ()):
            yield child
            yield from _statements(child)
