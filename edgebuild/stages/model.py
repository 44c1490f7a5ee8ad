"""What the stages that read a model share."""

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.load import load_model
from edgebuild.cutting.files import open_model_file
from edgebuild.cutting.parts import ModelFile
from edgebuild.step import Job


def read_model(job: Job) -> Graph:
    given = job.settings
    graph = load_model(job.inputs["model"], given.get("dims"), given.get("shapes"), given.get("signature"))
    job.discovered += graph.files
    return graph


def open_model(job: Job) -> ModelFile:
    given = job.settings
    return open_model_file(
        job.inputs["model"], given.get("dims"), given.get("shapes"), given.get("signature")
    )
