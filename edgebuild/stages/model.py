"""What the stages that read a model share."""

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.load import load_model
from edgebuild.step import Job


def read_model(job: Job) -> Graph:
    graph = load_model(job.inputs["model"], job.settings.get("dims"), job.settings.get("shapes"))
    job.discovered += graph.files
    return graph
