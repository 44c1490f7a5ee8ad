"""What a task is, apart from doit: the value that the plan makes and the job that a stage gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Stage(NamedTuple):
    name: str
    function: str  # "module:name", imported only by a worker
    doc: str
    tolerant: bool = False  # runs with the inputs that are left when a task before it fails
    writes_more: bool = False  # than the declared outputs; every file in its folder is an output
    optional: bool = False  # runs only when it is asked for
    shows: str | None = None  # an output that is printed when the task is asked for
    explain: str | None = None  # like `function`; looks into a mismatch and returns a sentence on it
    quotes_paths: bool = False  # of its inputs, in its outputs


class Step(NamedTuple):
    """Everything that decides a task's result. Staleness, `doit why` and the cache key derive from it."""

    name: str
    stage: Stage
    settings: Mapping[str, Any]  # as JSON would return it: lists, not tuples
    inputs: Mapping[str, str]  # role -> path
    tools: tuple[str, ...]  # programs and Python packages
    folder: str
    outputs: tuple[str, ...]  # file names in the folder
    after: tuple[str, ...]  # tasks that must end first
    timeout: float
    device: str | None = None  # the physical board that it holds while it runs
    hints: Mapping[str, Any] | None = None  # further settings for `explain`, on which no result depends
    problem: str | None = None  # why it cannot run; the task fails with this
    measures_host: bool = False  # its result holds times of the machine that runs it
    installed: tuple[str, ...] = ()  # inputs that are part of a tool, and only work where they lie
    problem_code: str | None = None  # that of the error behind `problem`
    family: tuple[str, ...] = ()  # its case and that one's other variants, which may have the same step


@dataclass
class Job:
    """A stage's view of its step. It fills `out`, which is published only if the stage succeeds."""

    settings: Mapping[str, Any]
    inputs: Mapping[str, Path]
    out: Path
    work: Path  # thrown away afterwards
    scratch: Path | None = None  # may be made, and is then there the next time
    discovered: list[str] = field(default_factory=list)  # further files that the stage read
    read_since_ns: int | None = None  # if the stage wrote some of those itself: when it last began to read
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # for the summary
