"""Stage `evaluate`."""

from typing import Any

import numpy as np

from edgebuild.boards import evaluation
from edgebuild.compiler.reference.samples import Samples, numbered
from edgebuild.files import read_json, write_json
from edgebuild.gate import figures
from edgebuild.step import Job
from edgebuild.targets.boards import board_of

_SUMMARISED = ("clock_hz", "instructions", "storage", "memory", "stack", "accuracy")


def run(job: Job) -> None:
    given, board = job.settings, board_of(job.settings)
    samples, folder = Samples.load(job.inputs["samples"]), job.inputs["firmware"].parent
    result = evaluation.evaluate(board, folder, samples, given["trials"], given["seed"], given["tolerance"])
    record = evaluation.record(
        board, result, read_json(job.inputs["memory"]), given["model_path"], given["seed"]
    )
    record["confusion"] = samples.confusion(result.outputs[0])
    write_json(job.out / "evaluation.json", record)

    # The samples take the place of a batch dimension of 1.
    unbatched = [array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array for array in result.outputs]
    arrays: dict[str, Any] = numbered("output", unbatched)
    np.savez(job.out / "outputs.npz", **arrays)
    job.figures.update({key: record[key] for key in _SUMMARISED})
    job.figures.update(usec=record["trials_stats_in_usec"]["mean"], reference=samples.reference)
    job.figures["gate"] = figures.of_evaluation(record)
    job.warnings += evaluation.describe_mishaps(board, result.mishaps)
