"""Lets the variants of a case share a step: one runs it, and the others get copies of its outputs.

Two steps are twins if all that `Staleness` compares is the same, but for the case's name in build paths.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgebuild.engine.build import Build
from edgebuild.engine.staleness import Record
from edgebuild.engine.work import Work
from edgebuild.engine.workers.worker import Answer, forget_kept_files
from edgebuild.errors import describe_os_error
from edgebuild.project import layout
from edgebuild.step import Step

_TEXT = (".json", ".txt", ".yaml", ".yml")  # the outputs that may quote a build path


class Twins:
    def __init__(self, build: Build, may_reuse: bool) -> None:
        """Unless it `may_reuse` what earlier runs have left, only this run's results are shared."""
        self._build, self._may_reuse = build, may_reuse
        self._leaders: dict[str, Work] = {}  # under way, by name
        self._followers: dict[Work, list[Work]] = {}
        self._ended: set[str] = set()

    def follow(self, work: Work) -> bool:
        """Has a step wait for a twin that is under way, and says whether there is one."""
        for step in self._alike(work):
            leader = self._leaders.get(step.name)
            if leader and _by_role(step, leader.before.digests) == _by_role(work.step, work.before.digests):
                self._followers[leader].append(work)
                return True
        return False

    def lead(self, work: Work) -> None:
        if work.step.family:
            self._leaders[work.step.name] = work
            self._followers[work] = []

    def end(self, work: Work) -> list[Work]:
        """Returns the steps that waited for this one. They can be copied once its outputs are in place."""
        self._ended.add(work.step.name)
        self._leaders.pop(work.step.name, None)
        return self._followers.pop(work, [])

    def copy(self, work: Work) -> Answer | None:
        """Leaves a twin's outputs where a worker would, if one is up to date."""
        for step in self._alike(work):
            record = self._build.record(step.name)
            if not record or step.name in self._leaders or not (self._may_reuse or step.name in self._ended):
                continue
            is_fresh = not any(self._build.staleness.reasons(step, record))
            if is_fresh and _by_role(step, record["inputs"]) == _by_role(work.step, work.before.digests):
                discovered = list(self._build.staleness.discovered(record))
                if not any(path.startswith(f"{layout.BUILD}/") for path in discovered):
                    try:
                        return _copied(step, record, discovered, work)
                    except OSError as error:
                        return Answer(describe_os_error(error))
        return None

    def _alike(self, work: Work) -> Iterator[Step]:
        """Yields the other variants' steps that differ from this one at most in their inputs' content."""
        own = work.step
        if own.device or work.order.keeps_files:
            return
        stage, case, target = layout.split_task_name(own.name)
        for other in own.family:
            step = self._build.plan.steps.get(layout.task_name(stage, other, target))
            if (
                not step
                or other == case
                or (step.stage, step.tools, step.outputs) != (own.stage, own.tools, own.outputs)
            ):
                continue
            # The project's own files must be the same ones, since results and warnings name them.
            if _as_if_of(own, step, [step.settings, step.inputs]) == [own.settings, own.inputs]:
                yield step


def _by_role(step: Step, digests: Mapping[str, str]) -> list[str | None]:
    return [digests.get(path) for path in step.inputs.values()]


def _renamed(text: bytes, old: str, new: str) -> bytes:
    """Changes the case in the build paths of a text, where it may be spelled as in JSON."""
    for spell in (os.fsencode, lambda name: json.dumps(name)[1:-1].encode()):
        pattern = rb"(%b/\w+/)%b(?![^/\s\"'])" % (layout.BUILD.encode(), re.escape(spell(old)))
        text = re.sub(pattern, rb"\g<1>" + spell(new).replace(b"\\", rb"\\"), text)
    return text


def _cases(*steps: Step) -> list[str]:
    return [layout.split_task_name(step.name)[1] for step in steps]


def _as_if_of(step: Step, twin: Step, value: Any) -> Any:
    """Returns plain data of the `twin` as the step would have it."""
    return json.loads(_renamed(json.dumps(value).encode(), *_cases(twin, step)))


def _copied(twin: Step, record: Record, discovered: list[str], work: Work) -> Answer:
    since = time.time_ns()
    for name in record["outputs"]:
        source, target = Path(twin.folder, name), Path(work.order.out, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        if name.endswith(_TEXT):
            target.write_bytes(_renamed(source.read_bytes(), *_cases(twin, work.step)))
    forget_kept_files(work.order)
    log = Path(work.order.log)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(os.fsencode(f"copied from {twin.name}, which is the same\n"))
    warnings, figures = _as_if_of(work.step, twin, [record.get("warnings", []), record.get("figures", {})])
    return Answer(discovered=discovered, warnings=warnings, figures=figures, read_since_ns=since)
