"""Stage `schedule`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgebuild.errors import InputError
from edgebuild.files import read_json, write_json
from edgebuild.formats import pipeedge_files
from edgebuild.profiles.pipeedge import Profile, emulated_types, estimated_types, identity
from edgebuild.scheduling import result
from edgebuild.scheduling.request import Catalogue, Request
from edgebuild.step import Job


def run(job: Job) -> None:
    own = read_json(job.inputs["layers"]) if "layers" in job.inputs else {"profiles": []}
    name = job.settings["model_name"] or _only_model(own)
    hosts = job.settings["hosts"]
    models = pipeedge_files.read_models(str(job.inputs["models"]))
    types = pipeedge_files.read_device_types(str(job.inputs["device_types"]))
    catalogue = Catalogue(models, {kind: given for kind, given in types.items() if hosts.get(kind)}, hosts)
    request = _request(job, catalogue, name, own)
    notes: list[str] = []
    problem = catalogue.problem(request, notes)
    crossings = _crossings(job, request, problem.layers)
    if crossings and request.transfer == "int8":
        problem = replace(problem, sent_bytes=[problem.cut_bytes[0], *map(_bytes_in_8_bits, crossings)])
    profiles = [Profile(**profile) for profile in own["profiles"]]
    record = result.schedule(problem, request, emulated_types(profiles), estimated_types(profiles))
    for stage in record["stages"]:
        stage["tensors"] = (
            [tensor["name"] for tensor in crossings[stage["layers"][1] - 1]] if crossings else None
        )
    write_json(job.out / "schedule.json", record)
    (job.out / "schedule.yml").write_text(result.pipeedge_schedule(record), encoding="utf-8")
    (job.out / "schedule.txt").write_text("\n".join(result.table(record)) + "\n", encoding="utf-8")
    job.warnings += [f"{name}: {note}" for note in notes]
    if caveat := result.caveat(record):
        job.warnings.append(caveat)
    job.figures.update(stages=len(record["stages"]), headline=result.headline(record))


def _crossings(job: Job, request: Request, layers: int) -> list[list[dict[str, Any]]]:
    """Returns the tensors after each layer, if the profile in use was measured from the case's model."""
    if "measured" not in job.inputs:
        return []
    measured = read_json(job.inputs["measured"])
    wanted = (request.model_name, request.dtype, request.batch_size, layers)
    is_in_use = tuple(measured[key] for key in ("model_name", "dtype", "batch_size", "layers")) == wanted
    return [entry["tensors"] for entry in measured["profile_data"]] if is_in_use else []


def _bytes_in_8_bits(tensors: list[dict[str, Any]]) -> int:
    return sum(
        math.prod(tensor["shape"])
        * (1 if tensor["dtype"] == "float32" else np.dtype(tensor["dtype"]).itemsize)
        for tensor in tensors
    )


def _only_model(own: Mapping[str, Any]) -> str:
    names = sorted({profile["model_name"] for profile in own["profiles"]})
    if len(names) > 1:
        raise InputError(f"the case has profiles of {', '.join(names)}; choose with `model_name` in case.yml")
    if not names and own.get("metis_lacks"):
        raise InputError(f"the Metis profiles lack {own['metis_lacks']}; add that, or set `schedule: false`")
    if not names:
        raise InputError(
            "the case has no profile to schedule; add one, or measure with `profile_on` in case.yml"
        )
    return names[0]


def _request(job: Job, catalogue: Catalogue, name: str, own: Mapping[str, Any]) -> Request:
    """Fills in what the case leaves open from its own profiles, and then from PipeEdge's defaults."""
    options = job.settings["options"]
    usual = (Request.dtype, Request.batch_size)
    choices = {
        (dtype, size)
        for dtype, size in catalogue.identities(name)
        if (options.get("dtype", dtype), options.get("batch_size", size)) == (dtype, size)
    }
    of_case = {identity(profile) for profile in own["profiles"]}
    if choices & of_case:
        choices &= of_case
    dtype, size = usual if usual in choices else min(choices, default=usual)
    if len(choices) > 1:
        job.warnings.append(
            f"{name} has several profiles, and is scheduled as {dtype} with batch size {size}; "
            "choose with `schedule: {batch_size: N}` in case.yml"
        )
    return Request(name, **{"dtype": dtype, "batch_size": size, **options})
