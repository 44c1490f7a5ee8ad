"""Stage `parts`: for each host, its part of the model, samples that reach that part, and its layers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.compiler.reference.samples import Samples
from edgebuild.cutting.parts import ModelFile, Part
from edgebuild.errors import InputError
from edgebuild.files import read_json, write_json
from edgebuild.profiles import cuts
from edgebuild.stages.model import open_model, read_model
from edgebuild.step import Job


def run(job: Job) -> None:
    given, graph, schedule = job.settings, read_model(job), read_json(job.inputs["schedule"])
    layers = cuts.cut(cuts.prepared(graph))
    _check_schedule(given["model_path"], schedule, len(layers), cuts.batch_size(graph))
    file = open_model(job)
    places = [stage["layers"][1] for stage in schedule["stages"][:-1]]
    parts = file.split([layer.nodes for layer in layers], places)
    by_host = {stage["host"]: part for stage, part in zip(schedule["stages"], parts, strict=True)}
    probes = Samples.load(job.inputs["probes"])
    for host, stem in given["stems"].items():
        model, samples = job.out / f"{stem}.{graph.format}", job.out / f"{stem}.npz"
        if host not in by_host:
            model.touch()
            samples.touch()
            continue
        model.write_bytes(file.written(by_host[host]))
        inputs = (
            probes.inputs if by_host[host] is parts[0] else _arriving(file, by_host[host], probes, job.work)
        )
        own = _samples(model, load_model(model), inputs, probes)
        own.save(samples)
        if by_host[host] is parts[-1] and not (graph.is_quantized and graph.format == "onnx"):
            # ONNX Runtime rounds a quantised model by what it can fuse, which a cut changes.
            probes.verify(range(len(probes)), own.outputs, given["tolerance"], "probe")
    crossing = {host: [file.describe(key) for key in part.inputs] for host, part in by_host.items()}
    write_json(job.out / "parts.json", {"format": 1, "receives": crossing})


def _check_schedule(model: str, schedule: Mapping[str, Any], layers: int, batch_size: int) -> None:
    scheduled = schedule["stages"][-1]["layers"][1], schedule["batch_size"]
    if scheduled != (layers, batch_size):
        raise InputError(
            f"{model} has {layers} layers and the batch size {batch_size}, but was scheduled by a profile "
            f"with {scheduled[0]} and {scheduled[1]}; remove that profile from the case, and have edgebuild "
            "measure one by giving the device type a `profile_on`"
        )


def _arriving(file: ModelFile, part: Part, probes: Samples, work: Path) -> list[Array]:
    """Returns a part's inputs as all layers before it make them, so that no earlier cut changes them."""
    path = work / f"before{Path(file.path).suffix}"
    path.write_bytes(file.written(file.up_to(part.inputs)))
    graph = load_model(path)
    resets = np.array([probes.starts_anew(row) for row in range(len(probes))])
    return Runtime(str(path), graph).run(probes.inputs, ~resets if graph.states else True).values


def _samples(model: Path, graph: Graph, inputs: Sequence[Array], probes: Samples) -> Samples:
    return Samples.compute(graph, Runtime(str(model), graph), list(inputs), probes.is_sequence, probes.resets)
