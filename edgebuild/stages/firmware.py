"""Stage `firmware`."""

from edgebuild.boards.firmware import build_firmware
from edgebuild.boards.harness_files import ModelCode
from edgebuild.files import read_json
from edgebuild.step import Job
from edgebuild.targets.boards import board_of


def run(job: Job) -> None:
    code = ModelCode(
        job.settings["name"],
        header=job.inputs["header"].read_text(encoding="ascii"),
        source=job.inputs["source"].read_text(encoding="ascii"),
        manifest=read_json(job.inputs["manifest"]),
    )
    firmware = build_firmware(board_of(job.settings), code, job.out, job.work, job.scratch)
    job.discovered += firmware.read
    job.read_since_ns = firmware.read_since_ns
