"""Every task name and build path. Paths are relative to the project and spelled one way only."""

import os
import re
import zlib

CASES = "cases"
BUILD = "build"
REPORT = f"{BUILD}/report.json"
MARKDOWN = f"{BUILD}/report.md"
CSV = f"{BUILD}/report.csv"
PAGE = f"{BUILD}/report.html"
JUNIT = f"{BUILD}/junit.xml"
DOCUMENTS = (MARKDOWN, CSV, PAGE, JUNIT)
SCRATCH = f"{BUILD}/scratch"
INTERMEDIATE = "intermediate"  # in a task's scratch folder
PRIVATE = f"{BUILD}/.edgebuild"
STATE = f"{PRIVATE}/state.sqlite"
LOCK = f"{PRIVATE}/lock"
INNER_REPORT = f"{PRIVATE}/inner-report.json"  # of a doit that a task started
STAGING = f"{PRIVATE}/staging"
PARKED = f"{PRIVATE}/parked"

# doit's own syntax, control characters, and bytes of a file name that are not UTF-8.
_RESERVED = re.compile("[=@:*%\x00-\x1f\x7f\udc80-\udcff]")


def encode(name: str) -> str:
    """Writes a folder's name as it appears in task names and build paths."""
    return _RESERVED.sub(lambda match: f"%{os.fsencode(match[0])[0]:02X}", name)


def encode_host(name: str) -> str:
    """Writes a host's name so that it is a single folder's, and none of the files beside that."""
    encoded = encode(name).replace("/", "%2F")
    return re.sub(r"^\.|(?<=^split)\.", "%2E", encoded)


def decode(name: str) -> str:
    return re.sub("%([0-9A-F]{2})", lambda match: os.fsdecode(bytes.fromhex(match[1])), name)


def variant_name(case: str, variant: str) -> str:
    return f"{case}+{variant}"


def is_of_case(name: str, case: str) -> bool:
    """Says whether a name is that of the case, or may be that of one of its variants."""
    return name == case or name.startswith(variant_name(case, ""))


def task_name(stage: str, case: str | None = None, target: str | None = None) -> str:
    return stage + (f":{case}" if case else "") + (f"@{target}" if target else "")


def split_task_name(name: str) -> tuple[str, str, str]:
    """Returns stage, case and target; the last two may be empty."""
    stage, _, rest = name.partition(":")
    case, _, target = rest.partition("@")
    return stage, case, target


def task_folder(stage: str, case: str | None = None, target: str | None = None) -> str:
    """Returns the folder that a task owns. One without a case writes straight into the build folder."""
    if not case:
        return BUILD
    return f"{BUILD}/{stage}/{case}/{target}" if target else f"{BUILD}/{stage}/{case}"


def log_path(task: str) -> str:
    stage, case, target = split_task_name(task)
    if not case:
        return f"{BUILD}/logs/{stage}.log"
    return f"{BUILD}/logs/{stage}/{case}/{target or stage}.log"


def progress_path(task: str) -> str:
    return f"{STAGING}/{zlib.crc32(task.encode()):08x}.progress"


def scratch_folder(task: str) -> str:
    """Returns where a task may keep files between its runs to be quicker. Deleting them loses nothing."""
    stage, case, target = split_task_name(task)
    return f"{SCRATCH}/{stage}/{case}/{target or stage}" if case else f"{SCRATCH}/{stage}"
