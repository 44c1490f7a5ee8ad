"""The steps of a case for a platform that LLVM serves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgebuild.plan.samples import Needs
from edgebuild.plan.stages import BINARY_EVALUATE, BINARY_OPERATORS, COMPILE, REFERENCE, make_step
from edgebuild.plan.targets import Targets
from edgebuild.project import layout
from edgebuild.project.discovery import Case
from edgebuild.step import Step
from edgebuild.targets.platforms import Machine


@dataclass(frozen=True)
class BinarySteps:
    case: Case
    targets: Targets
    source: Mapping[str, str]  # the input that is the model
    reading: Mapping[str, Any]  # the settings with which it is read
    trying: Mapping[str, Any]  # those for the trials
    tools: tuple[str, ...]  # that read the model and generate its code
    scoring: Needs

    def building(self, platform: str) -> dict[str, Any]:
        """Returns the settings that decide the code."""
        given = self.case.settings
        settings = {**self.reading, "name": given.name, "machine": self.targets.machine(platform)[0]}
        return {**settings, "threads": given.threads} if given.threads > 1 else settings

    def compile(self, platform: str) -> Step:
        given = self.case.settings
        machine, tools = self.targets.machine(platform)
        # For another machine, the last two are written only if its linker is there.
        endings = ("h", "o") if "triple" in machine else ("h", "o", "so", "py")
        return make_step(
            COMPILE,
            self.case,
            platform,
            {**self.building(platform), "tolerance": given.tolerance, "platform": platform},
            {**self.source, "probes": self._of_reference("probes.npz")},
            self.tools + tools,
            (*(f"{given.name}.{ending}" for ending in endings), "compile.json", "layers.json"),
            layout.task_name(REFERENCE.name, self.case.name),
        )

    def evaluate(self, platform: str) -> Step:
        name, folder = self.case.settings.name, layout.task_folder(COMPILE.name, self.case.name, platform)
        machine, tools = self.targets.machine(platform)
        return make_step(
            BINARY_EVALUATE,
            self.case,
            platform,
            {**self.trying, "machine": machine, **self.scoring.settings},
            {
                **self.scoring.files,
                "header": f"{folder}/{name}.h",
                "object": f"{folder}/{name}.o",
                "record": f"{folder}/compile.json",
                "samples": self._of_reference("samples.npz"),
            },
            tuple(dict.fromkeys(("numpy", "scipy", "jinja2", "cc", *tools, *self.scoring.tools))),
            ("evaluation.json", "outputs.npz"),
            layout.task_name(COMPILE.name, self.case.name, platform),
            layout.task_name(REFERENCE.name, self.case.name),
            measures_host=Machine.of(machine).is_native,
        )

    def operators(self, platform: str) -> Step:
        machine, tools = self.targets.machine(platform)
        return make_step(
            BINARY_OPERATORS,
            self.case,
            platform,
            {**self.building(platform), **self.trying, "platform": platform},
            {**self.source, "samples": self._of_reference("samples.npz")},
            tuple(dict.fromkeys((*self.tools, "cc", *tools))),
            ("operators.json", "operators.txt"),
            layout.task_name(REFERENCE.name, self.case.name),
            measures_host=Machine.of(machine).is_native,
        )

    def _of_reference(self, file: str) -> str:
        return f"{layout.task_folder(REFERENCE.name, self.case.name)}/{file}"
