"""Stage `evaluate`, for a binary."""

from edgebuild import figures
from edgebuild.boards.evaluation import trial_rows
from edgebuild.compiler.reference.samples import Samples, save_outputs
from edgebuild.files import read_json, write_json
from edgebuild.metrics.scoring import score
from edgebuild.platforms import evaluation
from edgebuild.step import Job
from edgebuild.targets.platforms import Machine


def run(job: Job) -> None:
    given, samples = job.settings, Samples.load(job.inputs["samples"])
    compiled, binary = read_json(job.inputs["record"]), job.inputs["object"]
    trials = trial_rows(samples, given["trials"], given["seed"])
    machine = Machine.of(given["machine"])
    result = evaluation.evaluate(
        compiled["name"], machine, binary.parent, job.work, samples, trials, given["tolerance"]
    )
    record = evaluation.record(result, compiled, binary.stat().st_size, given["model_path"], given["seed"])
    record |= score(samples, result.outputs, given, job.warnings)
    write_json(job.out / "evaluation.json", record)
    save_outputs(job.out / "outputs.npz", result.outputs)
    job.figures.update(
        figures.summarize(record), reference=samples.reference if result.verification else None
    )
    if result.gap and result.verification:  # otherwise `compile` has said why
        job.warnings.append(f"the instructions on {compiled['platform']} are not counted: {result.gap}")
