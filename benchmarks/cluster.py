"""What a step on a cluster costs doit and Dask's scheduler, beside a bare Dask task and a local step."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import psutil

from benchmarks.projects import DOIT, empty_project

HOST = "127.0.0.1"
FEW, MANY = 100, 1100
MEGABYTES = 256
THREADS, SECONDS, ROUNDS = 64, 3, 8
RUNS = 3

# Its own processor time alone: that of the workers which it started is not the coordinator's cost.
_TIMED_DOIT = (
    "import atexit, sys, time; from doit.__main__ import main; "
    "atexit.register(lambda: print(time.process_time())); main()"
)
_BARE = """
import sys, time; from distributed import Client
with Client(sys.argv[1]) as client:
    for number in range(int(sys.argv[2])):
        client.submit(abs, number, pure=False).result()
print(time.process_time())
"""


@contextlib.contextmanager
def _cluster(threads: int) -> Iterator[tuple[str, psutil.Process]]:
    """Starts a scheduler and two workers, which have `threads` between them."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    address, dask = f"tcp://{HOST}:{port}", Path(sys.executable).with_name("dask")
    worker = ["worker", address, "--nthreads", str(threads // 2), "--no-nanny", "--local-directory", "."]
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with contextlib.ExitStack() as stack:
        processes = []
        for words in (["scheduler", "--port", str(port)], worker, worker):
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            child = subprocess.Popen([dask, *words, *local], cwd=folder, stderr=subprocess.DEVNULL)
            processes.append(stack.enter_context(child))
            stack.callback(child.kill)
        yield address, psutil.Process(processes[0].pid)


def _fill(project: Path, count: int, size: int = 1024, seconds: int = 0) -> None:
    """Makes cases of one step each, in which a stand-in compiler copies the case's own input."""
    for folder in ("cases", "build"):
        shutil.rmtree(project / folder, ignore_errors=True)
    for number in range(count):
        (project / f"cases/c{number}").mkdir(parents=True)
        (project / f"cases/c{number}/m.tflite").write_bytes(os.urandom(size))
    (project / "cases/defaults.yml").write_text("boards: []\nplatforms: [copy]\n")
    script = f'cp "$0" "$1/copy"; exec sleep {seconds}'
    (project / "edgebuild.yml").write_text(
        f"platforms:\n  copy: {{command: [sh, -c, '{script}', '{{model}}', '{{out}}'], outputs: copy}}\n"
    )


def _spent(program: Sequence[str], project: Path, scheduler: psutil.Process) -> tuple[float, float]:
    """Returns the processor seconds of the program, and those of the scheduler meanwhile."""
    before = sum(scheduler.cpu_times()[:2])
    printed = subprocess.check_output([sys.executable, "-c", *program], cwd=project, text=True)
    return float(printed.split()[-1]), sum(scheduler.cpu_times()[:2]) - before


def _costs(project: Path) -> dict[str, list[float]]:
    """Returns each cost in milliseconds, as the difference between a large run and a small one."""
    found: dict[str, list[list[float]]] = {}
    with _cluster(4) as (address, scheduler):

        def build(count: int, size: int = 1024, where: str = address) -> tuple[float, float]:
            _fill(project, count, size)
            return _spent([_TIMED_DOIT, f"cluster={where}", "compile"], project, scheduler)

        def bare(count: int) -> tuple[float, float]:
            return _spent([_BARE, address, str(count)], project, scheduler)

        build(FEW)
        for _ in range(RUNS):
            for name, small, large, units in (
                ("a step on the cluster", build(FEW), build(MANY), MANY - FEW),
                ("a MiB there or back", build(16), build(16, MEGABYTES // 16 * 2**20), 2 * MEGABYTES),
                ("a bare Dask task", bare(FEW), bare(MANY), MANY - FEW),
                ("a step on this machine", build(FEW, where="off"), build(MANY, where="off"), MANY - FEW),
            ):
                costs = [(more - less) * 1000 / units for less, more in zip(small, large, strict=True)]
                found.setdefault(name, []).append(costs)
    return {name: list(map(median, zip(*runs, strict=True))) for name, runs in found.items()}


def _load(project: Path) -> float:
    """Returns the share of their time for which many threads work, on steps that only sleep."""
    with _cluster(THREADS) as (address, _):
        spans = []
        for rounds in (2, 1, 1 + ROUNDS):  # the first starts the workers' processes
            _fill(project, THREADS * rounds, seconds=SECONDS)
            started = time.perf_counter()
            subprocess.run(
                [*DOIT, f"cluster={address}", "compile"], cwd=project, check=True, capture_output=True
            )
            spans.append(time.perf_counter() - started)
    return ROUNDS * SECONDS / (spans[2] - spans[1])


def main() -> int:
    with empty_project() as project:
        costs = _costs(project)
        for name, (own, scheduler) in costs.items():
            print(f"{name}: {own:.1f} ms in the client, {scheduler:.1f} ms in the scheduler")
        print(f"steps each second, at most: {1000 / max(costs['a step on the cluster']):.0f}")
        print(f"{THREADS} threads with steps of {SECONDS} s were busy for {_load(project):.0%} of the time")
    return 0


if __name__ == "__main__":
    sys.exit(main())
