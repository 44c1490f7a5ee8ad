"""What the subcommands share: typed arguments, and running doit for them."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edgebuild.errors import EdgebuildError, InputError
from edgebuild.files import read_json
from edgebuild.formats.schema import Type
from edgebuild.formats.yamlfile import Node
from edgebuild.project import layout
from edgebuild.project.keys import sharing


def argument(kind: Type) -> Callable[[str], Any]:
    """Reads an option as the same value in a settings file would be."""

    def read(text: str) -> Any:
        try:
            return kind.read(Node("", 0, text), "it")
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error).partition(": ")[2]) from None

    return read


def run_doit(
    project: Path, words: Sequence[str], progress: bool = False, use_cache: bool = True
) -> dict[str, Any]:
    """The run's report. Of its output only notices are shown and, with `progress`, a line for each task."""
    env = {**os.environ, "GITHUB_STEP_SUMMARY": ""}  # the command says what became of its own job
    if cache := env.get(sharing.CACHE_VARIABLE, "").strip() if use_cache else "off":
        env[sharing.CACHE_VARIABLE] = sharing.anchored(cache, os.getcwd())
    child = subprocess.Popen(
        [sys.executable, "-m", "doit", "run", *words],
        cwd=project,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    complaints: list[str] = []
    try:
        for line in child.stdout or ():
            if complaints or line.startswith(("ERROR: ", "Traceback")):
                complaints.append(line)
            elif line.startswith("notice: ") or (
                progress and line.startswith(("built  ", "cached  ", "failed  "))
            ):
                print(line, end="", file=sys.stderr)
        child.wait()
    finally:
        child.terminate()
        child.wait()
    if child.returncode not in (0, 1) or not (project / layout.REPORT).exists():
        message = "".join(complaints).strip().removeprefix("ERROR: ")
        raise EdgebuildError(message or f"doit ended with status {child.returncode}")
    return read_json(project / layout.REPORT)


def failures(report: dict[str, Any]) -> dict[str, str]:
    """Each task that did not succeed, with the reason; those that only followed from another come last."""
    return {
        task["name"]: task["reason"]
        for status in ("failed", "skipped")
        for task in report["tasks"]
        if task["status"] == status
    }
