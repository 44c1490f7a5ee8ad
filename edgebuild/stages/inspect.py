"""Stage `inspect`."""

from edgebuild.compiler.description import describe
from edgebuild.files import write_json
from edgebuild.stages.model import read_model
from edgebuild.step import Job


def run(job: Job) -> None:
    graph = read_model(job)
    job.warnings += graph.warnings
    write_json(job.out / "model.json", describe(graph))
