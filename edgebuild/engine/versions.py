"""Fingerprints of what a step runs with: programs, Python packages and edgebuild's own code."""

import hashlib
import os
import sys
import time
from collections.abc import Iterable, Iterator

import edgebuild
from edgebuild import tools
from edgebuild.engine.digests import Digests
from edgebuild.files import written_since
from edgebuild.step import Stage
from edgebuild.targets import riot

PACKAGE = os.path.dirname(os.path.abspath(edgebuild.__file__))
SHARED_CODE = (
    "__init__.py",
    "errors.py",
    "files.py",
    "locks.py",
    "process.py",
    "progress.py",
    "step.py",
    "table.py",
    "tools.py",
    "units.py",
    "moves.py",
    "formats",
    "project",
    "targets",
    "stages/model.py",
)


def code_files(stage: Stage) -> Iterator[str]:
    """The modules, C sources and templates that can change a stage's result."""
    module = stage.function.partition(":")[0].removeprefix("edgebuild.").replace(".", "/") + ".py"
    return _files((*SHARED_CODE, module, *stage.libraries))


def _files(parts: Iterable[str]) -> Iterator[str]:
    for part in parts:
        path = os.path.join(PACKAGE, part)
        if not os.path.isdir(path):
            yield path
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            yield from (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))


class Versions:
    """Each fingerprint is taken once per run."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        self._tools: dict[str, str] = {}
        self._steps: dict[tuple[str, tuple[str, ...]], str] = {}
        self._codes: dict[str, str] = {}
        self._sources: dict[str, str | None] = {}  # the digests of code and programs
        self._holds = True
        self._since_ns = time.time_ns() - 2 * 10**9  # a file system's clock may be that coarse
        self.labels: dict[str, str] = {}  # what each program that was found says of itself

    def of(self, stage: Stage, names: tuple[str, ...]) -> str:
        """One `name=version` line for the code and for each tool."""
        key = (stage.function, names)
        if key not in self._steps:
            lines = [f"edgebuild={self.code(stage)}", f"python={sys.version_info[0]}.{sys.version_info[1]}"]
            self._steps[key] = "\n".join(lines + [f"{name}={self.tool(name)}" for name in names])
        return self._steps[key]

    def still_hold(self) -> bool:
        """Would all that was asked so far get the same answer now? Quick while nothing is written."""
        watched = [*self._sources, *(path for path in sys.path if path.endswith("-packages"))]
        if self._holds and any(written_since(path, self._since_ns) for path in watched):
            now = Versions(self._digests)
            self._holds = (
                all(now.tool(name) == version for name, version in list(self._tools.items()))
                and all(self._digests.of(path) == digest for path, digest in list(self._sources.items()))
                and self._holds
            )
            self._since_ns = now._since_ns
        return self._holds

    def code(self, stage: Stage) -> str:
        if stage.function not in self._codes:
            self._codes[stage.function] = short((stage.function, self._listing(code_files(stage))))
        return self._codes[stage.function]

    def package(self) -> str:
        """Of all of edgebuild's code, which is the same in a clone and once installed."""
        parts = (
            name for name in os.listdir(PACKAGE) if name not in ("samples", "__pycache__") and name[0] != "."
        )
        return short(self._listing(_files(sorted(parts))))

    def _digest(self, path: str) -> str | None:
        if path not in self._sources:
            self._sources[path] = self._digests.of(path)
        return self._sources[path]

    def _listing(self, paths: Iterable[str]) -> list[tuple[str, str | None]]:
        return [(path.removeprefix(PACKAGE), self._digest(path)) for path in paths]

    def tool(self, name: str) -> str:
        if name not in self._tools:
            if tools.is_program(name):
                version = self._program(name)
            else:
                version = short(riot.surroundings()) if name == riot.TOOL else tools.package_version(name)
            self._tools[name] = version or "missing"
        return self._tools[name]

    def _program(self, name: str) -> str | None:
        program = tools.program_named(name)
        command = program.find()
        if not command:
            return None
        # The version catches a wrapper whose target changed; the digest, a build that kept its version.
        self.labels[name] = str(program.version())
        facts = [self.labels[name], self._digest(command[0]), *command[1:]]
        if program.is_compiler:
            facts += [os.environ.get(variable) for variable in tools.COMPILER_VARIABLES]
        return short(facts)


def short(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
