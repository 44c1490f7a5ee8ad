"""The cost of a run with nothing to do, beside stock doit and GNU make on as many trivial tasks."""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import jinja2

from benchmarks.projects import DOIT, empty_project, timed, verdict
from edgebuild.files import read_json
from edgebuild.plan.stages import MERGING
from edgebuild.table import align
from edgebuild.units import format_bytes

TASKS_PER_CASE = 6
RUNS = 15


class Figures(NamedTuple):
    ours: float  # seconds
    memory: int
    stock: float
    make: float


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="the other sizes are 0.3 and 10 times this")
    usual = parser.parse_args().cases
    few, many = usual * 3 // 10, usual * 10
    found = {cases: _measure(cases) for cases in (few, usual, many)}
    rows = [["Cases", "Tasks", "edgebuild", "its memory", "stock doit", "GNU make"]]
    for cases, (ours, memory, stock, make) in found.items():
        times = [f"{seconds:.2f} s" for seconds in (ours, stock, make)]
        rows.append([f"{cases:,}", f"{cases * TASKS_PER_CASE:,}", times[0], format_bytes(memory), *times[1:]])
    verdicts = [
        f"{few:,} cases, over stock doit: {verdict(found[few].ours / found[few].stock, 1.4)}",
        f"{usual:,} cases, over stock doit: {verdict(found[usual].ours / found[usual].stock, 1.2)}",
        f"{many:,} cases, over {usual:,}: {verdict(found[many].ours / found[usual].ours, 11)}",
        f"{many:,} cases, GB of memory: {verdict(found[many].memory / 1e9, 1)}",
    ]
    print(*align(rows, ">" * 6), "", *verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def _measure(cases: int) -> Figures:
    with empty_project() as project:
        _fill_ours(project, cases)
        _fill_baselines(project / "stock", cases)
        time.sleep(0.1)
        commands = [(DOIT, project), (DOIT, project / "stock"), (["make"], project / "stock")]
        # In turns, so that a busy moment hits all alike. The first round warms the caches.
        rounds = [[timed(command, folder) for command, folder in commands] for _ in range(RUNS + 1)][1:]
        statuses = [task["status"] for task in read_json(project / "build/report.json")["tasks"]]
        assert statuses == ["fresh"] * (cases * TASKS_PER_CASE + len(MERGING))
    ours, stock, make = (median(seconds for seconds, _ in column) for column in zip(*rounds, strict=True))
    return Figures(ours, max(first[1] for first, *_ in rounds), stock, make)


def _fill_ours(project: Path, cases: int) -> None:
    """Builds cases with settings and a model, which have the six tasks of the default targets."""
    for case in range(cases):
        folder = project / "cases" / f"group{case // 100}" / f"case{case}"
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(os.urandom(1024))
        (folder / "case.yml").write_text(f"trials: 5\nseed: {case}\n")
    # In front of any PYTHONPATH, so that the same edgebuild builds the cases and is then timed on them.
    folders = [str(Path(__file__).with_name("stand_in")), os.environ.get("PYTHONPATH")]
    search_path = os.pathsep.join(filter(None, folders))
    timed(["env", f"PYTHONPATH={search_path}", *DOIT], project)


def _fill_baselines(folder: Path, cases: int) -> None:
    (folder / "files").mkdir(parents=True)
    for case in range(cases):
        (folder / "files" / f"{case}.0").write_bytes(os.urandom(1024))
    for name in ("Makefile", "dodo.py"):
        source = Path(__file__).with_name(f"stock_{name}.j2").read_text()
        template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
        (folder / name).write_text(template.render(cases=cases, steps=TASKS_PER_CASE))
    timed(DOIT, folder)


if __name__ == "__main__":
    sys.exit(main())
