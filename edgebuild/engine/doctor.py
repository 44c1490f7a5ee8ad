"""`doit doctor`: each tool, its version, and how to get what is missing."""

import importlib.util
import platform

from edgebuild import __version__, tools, zig
from edgebuild.engine.project_command import FAILED, ProjectCommand
from edgebuild.errors import ToolError
from edgebuild.plan.stages import FIT, OUTSIDE
from edgebuild.plan.targets import Targets
from edgebuild.project import layout
from edgebuild.project.config import read_config
from edgebuild.project.keys.sharing import is_url
from edgebuild.table import align
from edgebuild.targets import riot

# Without it, quantised TFLite is checked layer by layer against LiteRT.
_OPTIONAL = "tflite-micro"
_WAYS = (
    "There are two ways to get the tools. One that is installed on the system is always preferred.",
    f"- {zig.HOW_TO_GET} needs no root. Zig's compiler then builds for `host`, for chips such as",
    "  stm32l4r5, and for Linux platforms, whose binaries are verified only where this machine can run them.",
    "- System packages add GCC, for which the kernels are tuned; QEMU, for the qemu-* boards and for "
    "verifying",
    "  other processors' binaries; and make, for RIOT.",
)


class Doctor(ProjectCommand):
    name = "doctor"
    doc_purpose = "check the tools that builds need"

    def _execute(self) -> int:
        # Every model can be tried on every chip, but no case asks for that.
        steps = [step for step in self.build.plan.steps.values() if step.stage != FIT]
        needed = {name for step in steps for name in step.tools}
        needed.update(self._for_sharing())
        rows = [
            ("Tool", "Status", "Version, or how to get it"),
            ("edgebuild", "ok", __version__),
            ("python", "ok", platform.python_version()),
        ]
        for name in (
            *sorted({"doit", _OPTIONAL, riot.TOOL, *needed} - tools.PROGRAMS.keys()),
            *tools.PROGRAMS,
        ):
            version, remedy = _look_for(name)
            if version:
                rows.append((name, "ok", version))
            elif name == _OPTIONAL:
                rows.append(
                    (name, "absent", "published for Linux x86-64 only; LiteRT stands in, layer by layer")
                )
            else:
                rows.append((name, "missing" if name in needed else "missing, not needed here", remedy))
        for name, (is_found, text) in self._outside_compilers().items():
            rows.append((f"the compiler of {name}", "ok" if is_found else "missing", text))
        lacking = [name for name, status, _ in rows if status == "missing"]
        verdict = (
            f"The cases need {', '.join(lacking)}." if lacking else "The cases have every tool they need."
        )
        print(*align(rows, "<<<"), "", *_WAYS, "", verdict, sep="\n", file=self.outstream)
        return FAILED if lacking else 0

    def _for_sharing(self) -> list[str]:
        location = self.build.cache.location if self.build.cache else ""
        is_remote = is_url(location) and not location.startswith("file:")
        needs = {"distributed": self.build.cluster, "fsspec": is_remote, "s3fs": location.startswith("s3://")}
        return [package for package, is_needed in needs.items() if is_needed]

    def _outside_compilers(self) -> dict[str, tuple[bool, str]]:
        """Returns, for each platform in use that has one, whether it is there, and where or why not."""
        names = {
            layout.split_task_name(step.name)[2]
            for step in self.build.plan.steps.values()
            if step.stage is OUTSIDE
        }
        found = {}
        for name in sorted(names):
            try:
                if files := Targets(read_config()).installation(name).files:
                    found[name] = True, ", ".join(files.values())
            except ToolError as error:
                found[name] = False, str(error)
        return found


def _look_for(name: str) -> tuple[str | None, str]:
    """Returns a tool's version, and how to get it."""
    if name == riot.TOOL:
        return riot.checkout(), riot.HOW_TO_GET
    if name.startswith(tools.MODULE):
        spec = importlib.util.find_spec(name.removeprefix(tools.MODULE))
        return "installed" if spec else None, "install the package that has it, with pip"
    if tools.is_program(name):
        program = tools.program_named(name)
        return program.version(), program.install_command
    return tools.package_version(name), f"pip install {name}"
