"""Stage `reference`."""

import os

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.compiler.reference.coverage import gaps
from edgebuild.compiler.reference.exercise import make_probes
from edgebuild.compiler.reference.probes import seeded_inputs
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.compiler.reference.samples import Samples
from edgebuild.datasets.reading import open_dataset, read_data, read_targets
from edgebuild.datasets.scoring import find_scoring
from edgebuild.files import read_json
from edgebuild.stages.model import read_model
from edgebuild.step import Job

_ADVICE = "if that is not meant, give `data` that exercises the model"


def run(job: Job) -> None:
    graph, model = read_model(job), str(job.inputs["model"])
    runtime = Runtime(model, graph)
    probes = make_probes(graph, runtime)
    probes.gaps = gaps(graph, [probes])
    probes.save(job.out / "probes.npz")
    if "data" in job.settings:
        samples = _of_data(job, graph, runtime)
    else:
        inputs = seeded_inputs(graph, job.settings["trials"], job.settings["seed"])
        samples = Samples.compute(graph, runtime, inputs)
    samples.gaps = gaps(graph, [probes, samples]) if probes.gaps else []
    samples.save(job.out / "samples.npz")
    job.warnings += [f"{model}: {gap}; {_ADVICE}" for gap in samples.gaps]


def _of_data(job: Job, graph: Graph, runtime: Runtime) -> Samples:
    # Data is for the model that the user gave, which took floats if we have made its inputs integers.
    took_floats = "quantize" in job.inputs and not read_json(job.inputs["quantize"])["passed_through"]
    given = [
        Tensor(x.name, x.shape, alias=x.alias) if took_floats and x.quantization else x for x in graph.inputs
    ]
    dataset = open_dataset(job.settings["data"], given)
    inputs = [
        values if values.dtype == x.dtype else fixedpoint.quantize(values, x.q.scale, x.q.zero_point, x.dtype)
        for values, x in zip(read_data(dataset, given), graph.inputs, strict=True)
    ]
    count = len(inputs[0])
    resets = np.array([dataset.starts_anew(number) for number in range(count)])
    scoring = find_scoring(dataset, graph, count)
    samples = Samples.compute(graph, runtime, inputs, dataset.options.get("sequence", True), resets)
    samples.from_data = True
    # On a cluster's worker an absolute path is another one, and the result must not differ for that.
    samples.source = os.path.basename(dataset.name) if os.path.isabs(dataset.name) else dataset.name
    samples.scored_output, samples.labels, samples.no_labels = (
        scoring.position,
        scoring.labels,
        scoring.no_labels,
    )
    samples.class_names = dataset.class_names
    if dataset.files:
        samples.files, samples.file_names = np.array(dataset.files), dataset.file_names
    if "targets" in dataset.options:
        samples.truth, samples.has_targets = (
            read_targets(dataset, graph.outputs[scoring.position], count),
            True,
        )
    elif "has_metrics" in dataset.options:
        samples.truth = dataset.labels()
    job.warnings += dict.fromkeys(dataset.warnings)
    if graph.states and count > 1 and "sequence" not in dataset.options and not dataset.has_recordings:
        job.warnings.append(
            f"{dataset.name}: the model keeps state, which runs on from each sample to the next; beside "
            "`path`, set `sequence: false` if the samples are independent, or else `sequence: true`"
        )
    return samples
