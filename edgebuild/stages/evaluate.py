"""Stage `evaluate`."""

from edgebuild import figures
from edgebuild.boards import evaluation
from edgebuild.compiler.reference.samples import Samples, save_outputs
from edgebuild.files import read_json, write_json
from edgebuild.metrics.scoring import score
from edgebuild.step import Job
from edgebuild.targets.boards import board_of


def run(job: Job) -> None:
    given = job.settings
    board = board_of(given)
    samples, probes = Samples.load(job.inputs["samples"]), Samples.load(job.inputs["probes"])
    folder = job.inputs["firmware"].parent
    result = evaluation.evaluate(
        board, folder, samples, given["trials"], given["seed"], given["tolerance"], probes
    )
    record = evaluation.record(
        board, result, read_json(job.inputs["memory"]), given["model_path"], given["seed"]
    )
    record |= score(samples, result.outputs, given, job.warnings)
    write_json(job.out / "evaluation.json", record)
    save_outputs(job.out / "outputs.npz", result.outputs)
    job.figures.update(figures.summarize(record), reference=samples.reference)
    job.warnings += evaluation.describe_mishaps(board, result.mishaps)
