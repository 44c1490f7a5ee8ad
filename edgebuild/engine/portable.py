"""What a step needs of a machine, and the files that it found there, in words that hold on any machine."""

import functools
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edgebuild import __version__, process, tools
from edgebuild.engine.digests import Digests
from edgebuild.engine.versions import Versions, short
from edgebuild.files import inside
from edgebuild.step import Step
from edgebuild.targets import riot
from edgebuild.targets.platforms import Machine, host_can_run

EDGEBUILD = "edgebuild"
_FILE, _PROCESSOR = "the file ", "a processor for "
_RIOT_FILES = ("VERSION", "Makefile.base", "Makefile.dep", "Makefile.include")

# An anchor, such as RIOT's checkout, and the way from there.
Place = tuple[str, str]


class Version(NamedTuple):
    label: str  # for people; `missing` if there is no such thing
    detail: str = ""  # tells apart two builds with one label


def needs_of(step: Step) -> tuple[str, ...]:
    needs = ["python", *step.tools, *(_FILE + path for path in step.installed)]
    machine = step.settings.get("machine")
    if machine and "triple" not in machine:  # the step loads the code that it compiles
        features = Machine.of(machine).all_features
        needs.append(_PROCESSOR + " ".join([machine["architecture"], machine["cpu"], *features]))
    return tuple(needs)


@functools.cache
def this_machine() -> str:
    return short(process.machine_identity())


class Toolbox:
    """This machine, as it is when each question is first asked."""

    def __init__(self, digests: Digests, versions: Versions) -> None:
        self._digests, self.versions = digests, versions
        self.version = functools.cache(self._version)
        self._folder = functools.cache(_folder_of)

    def _version(self, need: str) -> Version:
        if need == EDGEBUILD:
            return Version(__version__, self.versions.package())
        if need == "python":
            return Version("{}.{}".format(*sys.version_info))
        if need.startswith(_FILE):
            digest = self._digests.of(need.removeprefix(_FILE))
            return Version("present", digest) if digest else Version("missing")
        if need.startswith(_PROCESSOR):
            architecture, cpu, *features = need.removeprefix(_PROCESSOR).split()
            return Version("present" if host_can_run(architecture, cpu, features) else "missing")
        if need == riot.TOOL:
            return self._riot()
        found = self.versions.tool(need)
        return Version(self.versions.labels[need], found) if need in self.versions.labels else Version(found)

    def _riot(self) -> Version:
        """Identifies RIOT by its top files. Those that a step really reads are compared afterwards."""
        base, external, *compilers = riot.surroundings()
        if not base:
            return Version("missing")
        release = short([self._digests.of(f"{base}/{name}") for name in _RIOT_FILES])
        names = sorted({os.path.basename(str(path)) for path in compilers})
        return Version(f"checkout {release[:8]}", short((release, len((external or "").split()), names)))

    def places(self, paths: Sequence[str], step_tools: Iterable[str]) -> list[Place]:
        """Describes where discovered files lie, for a machine that may keep them elsewhere."""
        on_path = set(os.get_exec_path())
        programs = {
            path: name
            for path in paths
            if os.path.dirname(path) in on_path and shutil.which(name := os.path.basename(path)) == path
        }
        compilers = [name for name in step_tools if tools.is_program(name) and _is_compiler(name)]
        anchors = [
            "riot",
            *(f"boards {number}" for number in range(len(_board_folders()))),
            *(f"toolchain {name}" for name in compilers),
            *(f"toolchain {tools.OTHER_PROGRAM}{name}" for name in programs.values()),
            "project",
        ]
        folders = {anchor: folder for anchor in anchors if (folder := self._folder(anchor))}
        deepest_first = sorted(folders.items(), key=lambda pair: -len(pair[1]))

        def place(path: str) -> Place:
            if path in programs:
                return "program", programs[path]
            found = ((anchor, rest) for anchor, top in deepest_first if (rest := inside(path, top)))
            return next(found, ("", path))

        return list(map(place, paths))

    def path(self, place: Sequence[str]) -> str | None:
        anchor, rest = place
        if anchor == "program":
            return shutil.which(rest)
        if not anchor:
            return rest
        folder = self._folder(anchor)
        return folder and os.path.join(folder, rest)


def _is_compiler(name: str) -> bool:
    return tools.program_named(name).is_compiler


def _board_folders() -> list[str]:
    return [os.path.abspath(path) for path in os.environ.get("EXTERNAL_BOARD_DIRS", "").split()]


def _folder_of(anchor: str) -> str | None:
    kind, _, name = anchor.partition(" ")
    if kind == "toolchain":
        command = tools.program_named(name).find()
        if not command:
            return None
        return os.path.dirname(os.path.dirname(os.path.realpath(command[0])))
    if kind == "boards":
        return {str(number): path for number, path in enumerate(_board_folders())}.get(name)
    return {"riot": riot.checkout(), "project": os.getcwd()}.get(kind)
