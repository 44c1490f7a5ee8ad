"""Stage `reference`."""

import numpy as np

from edgebuild.compiler.reference import probes as data
from edgebuild.compiler.reference.runtimes import reference_runtime
from edgebuild.compiler.reference.samples import Samples
from edgebuild.datasets.reading import class_labels, open_dataset, read_data
from edgebuild.stages.model import read_model
from edgebuild.step import Job

# Binaries are verified on inputs of their own, so that `trials`, `seed` and `data` recompile nothing.
PROBES = 8
PROBE_SEED = 0


def run(job: Job) -> None:
    graph, model = read_model(job), str(job.inputs["model"])
    runtime = reference_runtime(model, graph)
    if "data" in job.settings:
        dataset = open_dataset(job.settings["data"], graph.inputs)
        samples = Samples.compute(graph, runtime, read_data(dataset, graph.inputs))
        samples.from_data, samples.labels = True, class_labels(dataset, samples.outputs[0].shape)
        job.warnings += dataset.warnings
    else:
        inputs = data.seeded_inputs(graph, job.settings["trials"], job.settings["seed"])
        samples = Samples.compute(graph, runtime, inputs)
    for tensor, values in zip(graph.outputs, samples.outputs, strict=True):
        if not np.isfinite(values).any():
            job.warnings.append(
                f"{model}: output {tensor.name!r} is never a finite number, so checks on it say little"
            )
    samples.save(job.out / "samples.npz")
    Samples.compute(graph, runtime, data.seeded_inputs(graph, PROBES, PROBE_SEED)).save(
        job.out / "probes.npz"
    )
