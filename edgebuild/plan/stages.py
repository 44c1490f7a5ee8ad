"""The stages, and how a case's step is made of one."""

from collections.abc import Mapping
from typing import Any

from edgebuild.project import layout
from edgebuild.project.discovery import Case
from edgebuild.step import Stage, Step

CONVERT = Stage("convert", "edgebuild.stages.convert:run", "Export each PyTorch model to ONNX")
CUT = Stage("cut", "edgebuild.stages.cut:run", "Cut each model that asks for it to what is deployed")
INSPECT = Stage("inspect", "edgebuild.stages.inspect:run", "Read and describe each model")
QUANTIZE = Stage(
    "quantize",
    "edgebuild.stages.quantize:run",
    "Quantise each model that asks for it",
    shows="quantize.txt",
    quotes_paths=True,
)
REFERENCE = Stage(
    "reference",
    "edgebuild.stages.reference:run",
    "Run each model on its reference runtime",
)
COMPILE = Stage(
    "compile",
    "edgebuild.stages.compile:run",
    "Compile each model to a verified binary",
    writes_more=True,
    explain="edgebuild.stages.compile:explain",
)
OUTSIDE = Stage(
    COMPILE.name,
    "edgebuild.stages.outside:run",
    COMPILE.doc,
    writes_more=True,
)
CODEGEN = Stage("codegen", "edgebuild.stages.codegen:run", "Generate C for each board")
FIRMWARE = Stage("firmware", "edgebuild.stages.firmware:run", "Link the C into firmware", shows="memory.txt")
EVALUATE = Stage(
    "evaluate",
    "edgebuild.stages.evaluate:run",
    "Run, verify and measure each firmware and binary",
    explain="edgebuild.stages.operators:explain",
)
BINARY_EVALUATE = Stage(EVALUATE.name, "edgebuild.stages.evaluate_binary:run", EVALUATE.doc)
CHECK = Stage("check", "edgebuild.stages.check:run", "Judge the figures by budgets and the baseline")
OPERATORS = Stage(
    "operators",
    "edgebuild.stages.operators:run",
    "Measure each operator on each board and platform; only when named",
    optional=True,
    shows="operators.txt",
    explain="edgebuild.stages.operators:explain",
)
BINARY_OPERATORS = OPERATORS._replace(function="edgebuild.stages.binary_operators:run", explain=None)
FIT = Stage("fit", "edgebuild.stages.fit:fit", "Try each model on each chip; only when named", optional=True)
CHIPS = Stage(
    "chips",
    "edgebuild.stages.fit:chips",
    "Show which chips each model fits, and how fast it is there; only when named",
    optional=True,
    shows="chips.txt",
)
PROFILE = Stage(
    "profile",
    "edgebuild.stages.measure:run",
    "Measure each layer for a scheduler; only when named or configured",
    optional=True,
    shows="profile.txt",
)
CONFIGURED_PROFILE = PROFILE._replace(optional=False)
METIS = Stage(
    "metis",
    "edgebuild.stages.profiles:metis",
    "Read each case's Metis profiles",
    quotes_paths=True,
)
LAYERS = Stage(
    "layers",
    "edgebuild.stages.profiles:layers",
    "Check each case's profiles",
    quotes_paths=True,
)
MODELS = Stage(
    "models",
    "edgebuild.stages.profiles:models",
    "Merge all profiles into build/models.yml",
    tolerant=True,
)
DEVICE_TYPES = Stage(
    "device_types",
    "edgebuild.stages.profiles:device_types",
    "Merge all profiles' times into build/device_types.yml",
    tolerant=True,
)
SCHEDULE = Stage(
    "schedule",
    "edgebuild.stages.schedule:run",
    "Split each model over the hosts",
    shows="schedule.txt",
)
PARTS = Stage("parts", "edgebuild.stages.parts:run", "Cut each model where its schedule says", optional=True)
SPLIT = Stage(
    "split",
    "edgebuild.stages.split:gather",
    "Write and build each host's stage of a schedule; only when named",
    optional=True,
    shows="split.txt",
)
STAGE = Stage(SPLIT.name, "edgebuild.stages.split:build", SPLIT.doc, writes_more=True, optional=True)
PIPELINE = Stage(
    "pipeline",
    "edgebuild.stages.pipeline:run",
    "Run, verify and measure the stages together; only when named",
    optional=True,
    shows="pipeline.txt",
)
MERGING = (MODELS, DEVICE_TYPES)
STAGES = (
    CONVERT,
    CUT,
    INSPECT,
    QUANTIZE,
    REFERENCE,
    COMPILE,
    CODEGEN,
    FIRMWARE,
    EVALUATE,
    CHECK,
    OPERATORS,
    FIT,
    CHIPS,
    PROFILE,
    METIS,
    LAYERS,
    *MERGING,
    SCHEDULE,
    PARTS,
    SPLIT,
    PIPELINE,
)


def make_step(
    stage: Stage,
    case: Case,
    target: str | None,
    settings: Mapping[str, Any],
    inputs: Mapping[str, str],
    tools: tuple[str, ...],
    outputs: tuple[str, ...],
    *after: str,
    device: str | None = None,
    hints: Mapping[str, Any] | None = None,
    measures_host: bool = False,
) -> Step:
    name = layout.task_name(stage.name, case.name, target)
    folder = layout.task_folder(stage.name, case.name, target)
    timeout = case.settings.timeout
    return Step(
        name,
        stage,
        settings,
        inputs,
        tools,
        folder,
        outputs,
        after,
        timeout,
        device,
        hints,
        measures_host=measures_host,
        family=case.family,
    )
