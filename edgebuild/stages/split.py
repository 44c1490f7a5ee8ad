"""Stage `split`: builds one host's part for its target, and gathers all hosts' in split.json."""

import hashlib
import shutil
from typing import Any

from edgebuild.boards import evaluation
from edgebuild.boards.firmware import build_firmware
from edgebuild.boards.harness_files import ModelCode
from edgebuild.compiler.codegen import manifest
from edgebuild.compiler.description import describe_tensor
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.reference.samples import Samples
from edgebuild.files import read_json, write_json
from edgebuild.platforms.library import KEYS_IN_A_MODULE
from edgebuild.stages import compile as compiling
from edgebuild.stages.codegen import program_for
from edgebuild.stages.model import read_model
from edgebuild.step import Job
from edgebuild.table import align
from edgebuild.targets.boards import board_of
from edgebuild.units import format_bytes, format_shape

_OF_THE_SCHEDULE = (
    *("model_name", "batch_size", "buffers_in", "buffers_out", "transfer"),
    *("bottleneck_s", "throughput", "idle_hosts"),
)


def build(job: Job) -> None:
    source = job.inputs["model"]
    if not source.stat().st_size:  # the host is idle
        write_json(job.out / "stage.json", {"format": 1})
        return
    graph = read_model(job)
    shutil.copy(source, job.out / f"model.{graph.format}")
    building = _binary if "machine" in job.settings else _firmware if "board" in job.settings else _nothing
    record = {
        "format": 1,
        "model": f"model.{graph.format}",
        "model_bytes": source.stat().st_size,
        "inputs": [describe_tensor(tensor) for tensor in graph.inputs],
        "outputs": [describe_tensor(tensor) for tensor in graph.outputs],
        "has_state": bool(graph.states),
        "target": job.settings["target"],
        **building(job, graph),
    }
    contents = b"".join((job.out / name).read_bytes() for name in record["files"])
    write_json(job.out / "stage.json", {**record, "digest": hashlib.sha256(contents).hexdigest()})


def _not_verified(reason: str) -> dict[str, Any]:
    return {"status": "not verified", "reason": reason, "passed": None}


def _nothing(job: Job, _: Graph) -> dict[str, Any]:
    reason = f"the device type {job.settings['device_type']} names no target; give it a `profile_on`"
    job.warnings.append(f"only the model is written for the host {job.settings['host']}: {reason}")
    return {"files": [], "timing": None, "cannot_run": reason, "verification": _not_verified(reason)}


def _binary(job: Job, _: Graph) -> dict[str, Any]:
    compiling.run(job)
    compiled = read_json(job.out / "compile.json")
    library = f"{compiled['name']}.so"
    is_linked = (job.out / library).exists()
    return {
        "files": [library] if is_linked else [],
        "binary": {key: compiled[key] for key in KEYS_IN_A_MODULE},
        "timing": "measured",
        "cannot_run": None
        if is_linked
        else f"{library} was not linked; `edgebuild doctor` says what that takes",
        "verification": compiled["verification"],
    }


def _firmware(job: Job, graph: Graph) -> dict[str, Any]:
    given, board, program = job.settings, board_of(job.settings), program_for(job, graph)
    program.write(job.out)
    code = ModelCode(program.name, program.header, program.source, manifest=manifest.describe(program))
    firmware = build_firmware(board, code, job.out, job.work, job.scratch)
    job.discovered += firmware.read
    job.read_since_ns = firmware.read_since_ns
    if given["is_physical"]:
        reason = f"{board.name} is a physical board, which only `evaluate` and `profile` flash"
        job.warnings.append(f"the firmware for the host {given['host']} is not verified: {reason}")
        return {"files": [], "timing": None, "cannot_run": reason, "verification": _not_verified(reason)}
    probes = Samples.load(job.inputs["probes"])
    result = evaluation.run_trials(board, job.out, probes, len(probes), 0, given["tolerance"])
    return {
        "files": ["firmware.elf", "memory.json", "Makefile"],
        "board": {key: given[key] for key in ("board", "chip", "riot", "connection") if key in given},
        "timing": board.timing,
        "cannot_run": None,
        "verification": {"status": "verified", **result.verification},
    }


def gather(job: Job) -> None:
    schedule, receives = read_json(job.inputs["schedule"]), read_json(job.inputs["parts"])["receives"]
    stages = []
    for scheduled in schedule["stages"]:
        host = scheduled["host"]
        built = read_json(job.inputs[f"stage of {host}"])
        del built["format"]
        stages.append(
            {**scheduled, "folder": job.settings["stems"][host], "receives": receives[host], **built}
        )
    record = {"format": 1, **{key: schedule[key] for key in _OF_THE_SCHEDULE}, "stages": stages}
    write_json(job.out / "split.json", record)
    (job.out / "split.txt").write_text("\n".join(_table(stages)) + "\n", encoding="utf-8")


def _table(stages: list[dict[str, Any]]) -> list[str]:
    rows = [["Host", "Layers", "Model", "Built for", "Verified against", "Receives"]]
    for stage in stages:
        rows.append(
            [
                stage["host"],
                "{}-{}".format(*stage["layers"]),
                format_bytes(stage["model_bytes"]),
                stage["target"] or "-",
                stage["verification"].get("reference", "not verified"),
                ", ".join(
                    f"{tensor['name']} {format_shape(tensor['shape'])}" for tensor in stage["receives"]
                ),
            ]
        )
    return list(align(rows, "<>><<<"))
