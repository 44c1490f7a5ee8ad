"""Stage `firmware`."""

from edgebuild.boards.firmware import build_firmware
from edgebuild.boards.harness_files import ModelCode
from edgebuild.step import Job
from edgebuild.targets.boards import board_of


def run(job: Job) -> None:
    header, source = (job.inputs[role].read_text(encoding="ascii") for role in ("header", "source"))
    code = ModelCode(job.settings["name"], header, source)
    firmware = build_firmware(board_of(job.settings), code, job.out, job.work, job.scratch)
    job.discovered += firmware.read
    job.read_since_ns = firmware.read_since_ns
