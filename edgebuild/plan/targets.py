"""What all steps for one board or platform have in common. Each is worked out once."""

import functools
from typing import Any, NamedTuple

from edgebuild.project.config import Config
from edgebuild.project.python_files import files_used_by
from edgebuild.project.search import files_of
from edgebuild.targets import riot
from edgebuild.targets.boards import board_of
from edgebuild.targets.chips import chips
from edgebuild.targets.compilers import Installation, locate
from edgebuild.targets.platforms import Machine, OutsideCompiler
from edgebuild.tools import OTHER_PROGRAM, PROGRAMS


class BoardTarget(NamedTuple):
    build: dict[str, Any]  # settings
    run: dict[str, Any]
    codegen_tools: tuple[str, ...]  # say which core it has
    builders: tuple[str, ...]  # the tools that link its firmware
    runners: tuple[str, ...]  # and those that run it
    device: str | None
    measures_host: bool = False
    flashed: tuple[str, ...] = ()  # the firmware's files that only flashing needs


def _board_target(config: Config, name: str) -> BoardTarget:
    build, connection = config.board_settings(name)
    run = {**build, **connection}
    board = board_of(run)
    codegen_tools = (riot.TOOL, "make") if board.riot else ()
    builders = ("jinja2", "pyelftools", *(codegen_tools or [board.compiler]))
    runners = ("numpy", "scipy", "riotctrl", *(["make"] if board.riot else []), *board.emulator[:1])
    if board.chip:
        runners += ("unicorn", "capstone", "cc")
    if not board.connection:
        return BoardTarget(
            build, run, codegen_tools, builders, runners, None, measures_host=not board.clock_hz
        )
    runners += (riot.TOOL,) if board.connection.iotlab is None else ("iotlabcli",)
    return BoardTarget(build, run, codegen_tools, builders, runners, name, flashed=("flash-files.zip",))


class Targets:
    def __init__(self, config: Config, oversize: bool = False) -> None:
        self.config = config
        self.oversize = oversize
        self.board = functools.cache(functools.partial(_board_target, config))
        self.files = functools.cache(files_of)
        self.python_files = functools.cache(files_used_by)
        self.machine = functools.cache(self._machine)
        self.compiler = functools.cache(self._compiler)
        self.installation = functools.cache(self._installation)

    @functools.cached_property
    def chips(self) -> list[str]:
        """Lists the built-in chips and the project's own."""
        names = dict.fromkeys((*chips(), *self.config.boards))
        return [name for name in names if "chip" in self.board(name).build]

    def _machine(self, name: str) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Returns an LLVM platform's settings and tools."""
        settings = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in self.config.platforms[name].items()
        }
        machine = Machine.of(settings)
        compiler = machine.compiler.name if machine.compiler.name in PROGRAMS else OTHER_PROGRAM + machine.cc
        return settings, (compiler, machine.qemu) if machine.triple else (compiler,)

    def _compiler(self, name: str) -> OutsideCompiler | None:
        fields = self.config.platforms[name]
        return OutsideCompiler(**fields) if "command" in fields else None

    def _installation(self, name: str) -> Installation:
        return locate(OutsideCompiler(**self.config.platforms[name]), self.config.folder)
