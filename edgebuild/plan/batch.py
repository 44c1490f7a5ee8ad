"""The plan behind `edgebuild batch-compile`: one platform, and outputs in a folder of the user's."""

import os
from dataclasses import replace
from typing import NamedTuple

from edgebuild.errors import InputError
from edgebuild.files import read_json
from edgebuild.plan import Plan, make_plan
from edgebuild.plan.stages import COMPILE, CONVERT, INSPECT, QUANTIZE, REFERENCE
from edgebuild.project import layout
from edgebuild.project.config import read_config
from edgebuild.project.discovery import discover_flat

REQUEST = "request.json"
# Whatever the platform: a case has one output folder, and so one task.
_TARGET = "batch"


class Request(NamedTuple):
    """Paths are absolute."""

    platform: str
    source: str
    output: str
    project: str  # where to look for an edgebuild.yml
    debug: bool
    compiler: str | None
    timeout: float | None


def batch_plan() -> Plan:
    request = Request(**read_json(REQUEST))
    config = read_config(request.project)
    fields = dict(config.platforms[request.platform])
    if "command" in fields:
        first = request.compiler or fields["command"][0]
        # One program takes the place of `python -m module`.
        skipped = 3 if request.compiler and list(fields["command"][:2]) == ["{python}", "-m"] else 1
        fields.update(
            command=[first, *fields["command"][skipped:]], debug=request.debug or fields.get("debug", False)
        )
        fields.update({"timeout": request.timeout} if request.timeout else {})
    elif request.compiler:
        fields["cc"] = request.compiler
    config = replace(config, platforms={**config.platforms, request.platform: fields})
    forced = {
        "platforms": (request.platform,),
        "boards": (),
        **({"timeout": request.timeout} if request.timeout else {}),
    }
    found = discover_flat(request.source, config, forced, leave_out=request.output)
    if not found.cases and not found.broken:
        raise InputError(f"{request.source} has no subfolders; give each model one of its own")

    plan = make_plan(found)
    steps = {}
    for step in plan.steps.values():
        stage, case, _ = layout.split_task_name(step.name)
        if stage == COMPILE.name:
            name, folder = (
                layout.task_name(stage, case, _TARGET),
                os.path.join(os.pardir, layout.decode(case)),
            )
            steps[name] = step._replace(name=name, folder=folder)
        elif stage in (CONVERT.name, INSPECT.name, QUANTIZE.name, REFERENCE.name):
            steps[step.name] = step
    return replace(plan, steps=steps, warns_of_removed=False)
