"""A new clone with a warm cache, beside a cold build: 40 different models, evaluated on `qemu-m4`."""

import os
import sys
import tempfile
from statistics import mean, median

from benchmarks.cold_compile import MODELS, add_small_networks
from benchmarks.projects import DOIT, empty_project, timed, verdict
from edgebuild.files import read_json
from edgebuild.project import layout

RUNS = 3


def main() -> int:
    """Compares the builds. An argument names the cache, which should be empty; by default a folder."""
    with tempfile.TemporaryDirectory(prefix="edgebuild-cache-") as folder:
        cold, filling, warm = [], [], []
        for number in range(RUNS):
            location = f"{sys.argv[1] if sys.argv[1:] else folder}/{number}"
            cold.append(_build("off", "built"))
            filling.append(_build(location, "built"))
            warm.append(_build(location, "cached"))
    without, first, second = (median(seconds for seconds, _ in runs) for runs in (cold, filling, warm))
    print(f"{MODELS} cases; no cache: {without:.2f} s, filling it: {first:.2f} s, from it: {second:.2f} s")
    print(f"a step takes {median(seconds for _, seconds in cold):.2f} s on average")
    line = f"warm over cold: {verdict(without / second, 10, at_most=False)}"
    print(line)
    return int("MISSED" in line)


def _build(cache: str, status: str) -> tuple[float, float]:
    """Builds in a new folder, and returns the seconds of the build and of its mean step."""
    os.environ["EDGEBUILD_CACHE"] = cache
    with empty_project() as project:
        add_small_networks(project)
        (project / "cases/defaults.yml").write_text("boards: [qemu-m4]\nplatforms: []\n")
        seconds, _ = timed(DOIT, project)
        report = read_json(project / layout.REPORT)
    if report["warnings"] or any(task["status"] != status for task in report["tasks"]):
        sys.exit(f"not every task was {status}: {report['warnings']}")
    return seconds, mean(task["seconds"] for task in report["tasks"])


if __name__ == "__main__":
    sys.exit(main())
