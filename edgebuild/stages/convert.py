"""Stage `convert`."""

from edgebuild.compiler import pytorch
from edgebuild.step import Job


def run(job: Job) -> None:
    given = job.settings
    pytorch.export(
        str(job.inputs["model"]), job.out / given["file"], given.get("dims", {}), given.get("shapes", {})
    )
