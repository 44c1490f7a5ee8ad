"""Throw-away projects for the benchmarks."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgebuild.scaffold import init_project

REPOSITORY = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("EDGEBUILD_TEST_DATA", REPOSITORY.parent / "shared" / "data")).resolve()
DOIT = [sys.executable, "-m", "doit"]

# A cold build must not find the developer's cache. A clone needs bytecode, as its installed peers have.
for _name in ("EDGEBUILD_CACHE", "EDGEBUILD_CACHE_READ_ONLY", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(_name, None)


@contextlib.contextmanager
def empty_project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="edgebuild-benchmark-") as folder:
        init_project(Path(folder), samples=False)
        yield Path(folder)


def timed(command: Sequence[str], folder: Path) -> tuple[float, int]:
    """Runs a command that must succeed, and returns its wall seconds and peak resident bytes."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read().decode(errors='replace')[-4000:]}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def verdict(value: float, target: float, at_most: bool = True) -> str:
    is_met = value <= target if at_most else value >= target
    return (
        f"{value:.2f} ({'at most' if at_most else 'at least'} {target:.2f}: {'met' if is_met else 'MISSED'})"
    )
