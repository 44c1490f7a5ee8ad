"""The steps that start from a case's model."""

import os
from collections.abc import Iterator
from typing import Any

from edgebuild.errors import EdgebuildError
from edgebuild.formats.declarations import defaults_of
from edgebuild.plan.binaries import BinarySteps
from edgebuild.plan.places import place_of
from edgebuild.plan.samples import Needs, data_needs, scoring_needs
from edgebuild.plan.stages import (
    CHIPS,
    CODEGEN,
    CONVERT,
    CUT,
    EVALUATE,
    FIRMWARE,
    FIT,
    INSPECT,
    OPERATORS,
    OUTSIDE,
    PROFILE,
    QUANTIZE,
    REFERENCE,
    make_step,
)
from edgebuild.plan.targets import Targets
from edgebuild.project import layout, search
from edgebuild.project.discovery import Case
from edgebuild.project.keys.budgets import limits_for
from edgebuild.project.keys.quantizing import DUMP_KEYS
from edgebuild.step import Stage, Step
from edgebuild.targets.platforms import OutsideCompiler

_Tools = dict[bool, tuple[str, ...]]  # by "is it TFLite?"
_READERS: _Tools = {False: ("numpy", "onnx"), True: ("numpy", "ai-edge-litert")}
_RUNTIMES: _Tools = {False: ("onnxruntime",), True: ("tflite-micro",)}
_PYTORCH = (".pt2", ".pt", ".pth", ".torchscript")
_GENERATORS = ("apache-tvm", "apache-tvm-ffi", "jinja2")


class ModelSteps:
    def __init__(self, case: Case, targets: Targets) -> None:
        self._case, self._targets, self._given = case, targets, case.settings
        self._model = model = str(case.settings.model)
        self._is_tflite = model.lower().endswith(".tflite")
        self._readers = _READERS[self._is_tflite]
        self._source = {"model": model}
        self._reading: dict[str, Any] = {}
        if case.settings.dims:
            self._reading["dims"] = dict(case.settings.dims)
        if case.settings.shapes:
            self._reading["shapes"] = {key: list(shape) for key, shape in case.settings.shapes.items()}
        if case.settings.signature:
            self._reading["signature"] = case.settings.signature
        self._reference = layout.task_name(REFERENCE.name, case.name)
        self._samples = layout.task_folder(REFERENCE.name, case.name)
        self.suffix = "tflite" if self._is_tflite else "onnx"
        self._preparing: list[Step] = []  # each writes the model that the next reads
        if model.lower().endswith(_PYTORCH):
            self._go_on_from(self._convert())
        if case.settings.model and (case.settings.outputs or case.settings.constants or case.settings.state):
            self._go_on_from(self._cut())
        self._original_source = self._source  # before quantisation
        self._original_reading = self._reading
        self._is_quantized = case.settings.quantize is not False and bool(case.settings.model)
        if self._is_quantized:
            folder = layout.task_folder(QUANTIZE.name, case.name)
            self._model = f"{folder}/{case.settings.name}.{self.suffix}"
            self._source, self._reading = {"model": self._model}, {}
        self._is_made = self._model != model  # by an earlier task
        self._scoring = scoring_needs(case.settings, targets)
        self._binaries = BinarySteps(
            case,
            targets,
            self._source,
            self._reading,
            self._trying(),
            self._readers + _GENERATORS,
            self._scoring,
        )

    def _go_on_from(self, step: Step) -> None:
        """Makes the file that a step writes the model of the later ones. It has no open sizes."""
        self._preparing.append(step)
        self._model = f"{step.folder}/{step.outputs[0]}"
        self._source, self._reading = {"model": self._model}, {}

    def is_read(self) -> bool:
        """Says whether we read the model. An outside compiler may take models that we cannot."""
        given = self._given
        if given.boards or given.profile_on or self._is_made or not given.platforms:
            return bool(given.model)
        return bool(given.model) and not all(map(self._targets.compiler, given.platforms))

    def usual(self) -> Iterator[Step]:
        """Yields the steps that run without being named."""
        given = self._given
        outside = {name: compiler for name in given.platforms if (compiler := self._targets.compiler(name))}
        reading = self._reading_steps() if self.is_read() else []
        yield from reading
        for platform, compiler in outside.items():
            if given.model or compiler.model:
                step = self._outside(platform, compiler)
                yield step._replace(after=(reading[-1].name,)) if reading and self._is_made else step
        if not reading:
            return
        # All wait for this one, so that a model that cannot be read gives a single error.
        before = reading[-1].name
        yield self._run_reference(before)
        for platform in given.platforms:
            if platform not in outside:
                yield self._binaries.compile(platform)
        yield from map(self._binaries.evaluate, self._case.binaries)
        for board in given.boards:
            yield from self._board(board, before)

    def _reading_steps(self) -> list[Step]:
        """Returns the steps that convert, cut, read and quantise the model, as far as it needs them."""
        steps = list(self._preparing)
        inspect = make_step(
            INSPECT,
            self._case,
            None,
            self._original_reading,
            self._original_source,
            self._readers,
            ("model.json",),
            *[step.name for step in steps],
        )
        steps.append(inspect)
        if self._is_quantized:
            steps.append(self._quantize(inspect.name))
        return steps

    def _run_reference(self, before: str) -> Step:
        given = self._given
        tools = self._readers + _RUNTIMES[self._is_tflite]
        if given.data:
            data = self._data()
            settings = {**self._reading, "data": data.settings}
            inputs = {**self._source, **data.files}
            tools += data.tools
            if self._is_quantized and (given.quantize or {}).get("io", "float") != "float":
                inputs["quantize"] = f"{os.path.dirname(self._model)}/quantize.json"
        else:
            settings = {**self._reading, "trials": given.trials, "seed": given.seed}
            inputs = self._source
        outputs = ("samples.npz", "probes.npz")
        return make_step(REFERENCE, self._case, None, settings, inputs, tools, outputs, before)

    def _convert(self) -> Step:
        tools, output = ("torch", "onnxscript", "onnx", "onnxruntime"), f"{self._given.name}.onnx"
        step = make_step(
            CONVERT, self._case, None, {**self._reading, "file": output}, self._source, tools, (output,)
        )
        problem = (
            f"{self._model}: loading a PyTorch file can run any code in it; if you trust the project's "
            "models, add `allow_pytorch: true` to edgebuild.yml, or else export the model to ONNX"
        )
        return step if self._targets.config.allow_pytorch else step._replace(problem=problem)

    def _cut(self) -> Step:
        given, output = self._given, f"{self._given.name}.{self.suffix}"
        settings = {
            **self._reading,
            "outputs": list(given.outputs),
            "constants": dict(given.constants),
            "state": dict(given.state),
            "file": output,
        }
        before = [step.name for step in self._preparing]
        return make_step(CUT, self._case, None, settings, self._source, self._readers, (output,), *before)

    def _data(self) -> Needs:
        return data_needs(self._given.data, self._targets, has_metrics=bool(self._given.metrics))

    def _quantize(self, inspect: str) -> Step:
        given = self._given
        wishes: dict[str, Any] = {**defaults_of(DUMP_KEYS), **(given.quantize or {})}
        dump = f"{wishes['prefix']}{given.name}{wishes['postfix']}"
        dumps = () if self._is_tflite else (f"{dump}.yaml", f"{dump}.npz")
        settings = {
            **self._original_reading,
            **wishes,
            "name": given.name,
            "folder": os.path.dirname(self._model),
        }
        calibration, data = data_needs(wishes.get("calibration"), self._targets), self._data()
        settings |= {
            key: needs.settings
            for key, needs in (("calibration", calibration), ("data", data))
            if needs.settings
        }
        inputs = {**self._original_source, **calibration.files, **data.files}
        return make_step(
            QUANTIZE,
            self._case,
            None,
            settings,
            {**inputs, "config": given.config} if given.config else inputs,
            tuple(dict.fromkeys((*self._readers, "onnxruntime", *calibration.tools, *data.tools, "pyyaml"))),
            (os.path.basename(self._model), "quantize.json", "quantize.txt", f"{given.name}.yaml", *dumps),
            inspect,
        )

    def optional(self) -> Iterator[Step]:
        """Yields the steps that run only when they are named."""
        if not self._given.model:
            return
        for board in self._given.boards:
            yield self._build_and_run(OPERATORS, board, ("operators.json", "operators.txt"))
        if not self.is_read():
            return
        yield from map(self._binaries.operators, self._case.binaries)
        for name in dict.fromkeys(("host", *self._given.boards)):
            yield self.profile(PROFILE, name)
        fits = [self._build_and_run(FIT, chip, ("fit.json",)) for chip in self._targets.chips]
        yield from fits
        inputs = {step.name: f"{step.folder}/fit.json" for step in fits}
        yield make_step(CHIPS, self._case, None, {}, inputs, (), ("chips.json", "chips.txt"), *inputs)

    def _build_and_run(self, stage: Stage, board: str, outputs: tuple[str, ...]) -> Step:
        """Returns a step that makes firmware of its own, and runs the trials on it."""
        target = self._targets.board(board)
        return make_step(
            stage,
            self._case,
            board,
            {**self._generating(board), **self._trying(), **target.run},
            {**self._source, "samples": f"{self._samples}/samples.npz"},
            self._readers + _GENERATORS + target.builders + target.runners,
            outputs,
            self._reference,
            device=target.device,
            measures_host=target.measures_host,
        )

    def profile(self, stage: Stage, name: str) -> Step:
        """Returns the step that measures the compiled binary on a platform, or the firmware on a board."""
        place = place_of(name, self._targets, self._given, self._reading)
        settings = {**place.settings, **self._trying(), **place.remote, "target": name}
        step = make_step(
            stage,
            self._case,
            name,
            {**settings, "model_name": self._given.model_name or layout.decode(self._case.name)},
            {**self._source, "samples": f"{self._samples}/samples.npz"},
            (*self._readers, *_GENERATORS, *place.tools, "pyyaml"),
            ("profiler_results.yml", "profile.json", "profile.txt"),
            self._reference,
            device=place.device,
            measures_host=place.measures_host,
        )
        return step._replace(problem=place.problem)

    def running_reference(self) -> Needs:
        """Returns what a step needs to read the model and run it on its reference runtime."""
        settings = {**self._reading, "model_path": self._model}
        return Needs(settings, self._source, self._readers + _RUNTIMES[self._is_tflite] + _GENERATORS)

    def building_part(self, name: str | None) -> Needs:
        """Returns what a step needs to build a part of the model, which has no open sizes, for a target."""
        if name is None or (name in self._targets.config.platforms and self._targets.compiler(name)):
            return Needs({"target": None}, {}, self._readers)
        place = place_of(name, self._targets, self._given, {})
        settings = {**place.settings, "target": name, "platform": name, "tolerance": self._given.tolerance}
        return Needs(
            {**settings, "is_physical": bool(place.device)}, {}, self._readers + _GENERATORS + place.tools
        )

    def _generating(self, board: str) -> dict[str, Any]:
        given = self._given
        settings = {**self._reading, "name": given.name, "optimize": given.optimize}
        if given.optimize == "fit":
            limits = limits_for(given.require or {}, board)
            settings["limits"] = {key: limits[key] for key in ("flash", "ram") if key in limits}
        return settings

    def _trying(self) -> dict[str, Any]:
        given = self._given
        return {
            "model_path": self._model,
            "trials": given.trials,
            "seed": given.seed,
            "tolerance": given.tolerance,
        }

    def _outside(self, platform: str, compiler: OutsideCompiler) -> Step:
        step = make_step(OUTSIDE, self._case, platform, {}, {}, (), ("compile.json",))
        folder = self._case.folder
        try:
            inputs = {
                "model": search.find(folder, compiler.model, "model") if compiler.model else self._model
            }
            if compiler.config:
                inputs["config"] = search.find(folder, compiler.config, "compiler config")
            found = self._targets.installation(platform)
        except EdgebuildError as error:
            return step._replace(problem=str(error), problem_code=error.code)
        settings = {
            "platform": platform,
            "name": self._given.name,
            "folder_name": os.path.basename(folder),
            "project": self._targets.config.folder if "{project}" in str((found.words, found.env)) else "",
            "kind": compiler.kind,
            "command": found.words,
            "env": found.env,
            "outputs": list(compiler.outputs),
        }
        return step._replace(
            settings=settings,
            inputs={**inputs, **found.files},
            tools=found.packages,
            installed=tuple(filter(os.path.isabs, found.files.values())),
            timeout=compiler.timeout or step.timeout,
        )

    def _board(self, board: str, before: str) -> Iterator[Step]:
        case, name = self._case, self._given.name
        target = self._targets.board(board)
        generating = self._generating(board)
        tools = target.builders if self._given.optimize == "fit" else target.codegen_tools
        if self._targets.oversize:
            generating["oversize"] = True
        codegen = make_step(
            CODEGEN,
            case,
            board,
            {**generating, **target.build},
            self._source,
            self._readers + _GENERATORS + tools,
            (f"{name}.h", f"{name}.c", "layers.json", "manifest.json"),
            before,
        )
        firmware = make_step(
            FIRMWARE,
            case,
            board,
            {"name": name, **target.build},
            {
                "header": f"{codegen.folder}/{name}.h",
                "source": f"{codegen.folder}/{name}.c",
                "manifest": f"{codegen.folder}/manifest.json",
            },
            target.builders,
            ("firmware.elf", "firmware.map", "memory.json", "memory.txt", "Makefile", *target.flashed),
            codegen.name,
        )
        yield from (codegen, firmware)
        yield make_step(
            EVALUATE,
            case,
            board,
            {**self._trying(), **target.run, **self._scoring.settings},
            {
                **self._scoring.files,
                "firmware": f"{firmware.folder}/firmware.elf",
                "makefile": f"{firmware.folder}/Makefile",
                "memory": f"{firmware.folder}/memory.json",
                **{file: f"{firmware.folder}/{file}" for file in target.flashed},
                "samples": f"{self._samples}/samples.npz",
                "probes": f"{self._samples}/probes.npz",
            },
            target.runners + self._scoring.tools,
            ("evaluation.json", "outputs.npz"),
            firmware.name,
            self._reference,
            device=target.device,
            hints=generating,
            measures_host=target.measures_host,
        )
