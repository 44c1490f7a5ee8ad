"""Inside a worker process: runs one stage at a time and answers with plain data."""

import importlib
import json
import os
import select
import shutil
import signal
import sys
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from edgebuild import progress, quiet
from edgebuild.errors import EdgebuildError, MismatchError, MissingFilesError, describe_os_error, first_line
from edgebuild.project.layout import INTERMEDIATE
from edgebuild.step import Job


@dataclass(frozen=True)
class Order:
    function: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    outputs: tuple[str, ...]
    staging: str
    log: str
    scratch: str
    explain: str | None
    hints: dict[str, Any]
    writes_more: bool
    progress: str
    keeps_files: bool
    may_pause: bool = True  # for another step's timing; a physical board would not wait
    root: str = "."  # where its relative paths start

    @property
    def out(self) -> str:
        return f"{self.staging}/out"

    @property
    def kept(self) -> str:
        return f"{self.scratch}/{INTERMEDIATE}"


@dataclass(frozen=True)
class Answer:
    error: str | None = None
    discovered: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    read_since_ns: int | None = None
    wanted: list[str] = field(default_factory=list)  # after an error: files that might have averted it


@dataclass(frozen=True)
class Started:
    """A worker's first words."""

    watchdog: int  # the process that ends it with doit, and must therefore never be paused


@dataclass(frozen=True)
class Quiet:
    """Asks that the other workers be paused, or go on. The worker waits for a reply."""

    is_wanted: bool


def serve(orders: int, lifeline: int) -> None:
    """Carries out orders for ever, leading a process group that cannot outlive it or doit."""
    # There is a worker for each core, so threads inside numerical libraries would only compete.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    _redirect_output(os.devnull)
    os.set_inheritable(orders, False)
    worker_alive, held_by_worker = os.pipe()
    if (watchdog := os.fork()) == 0:
        # A process, not a thread: it acts after a SIGKILL, and while native code holds the interpreter.
        try:
            os.close(held_by_worker)
            os.close(orders)
            select.select([worker_alive, lifeline], [], [])
        finally:
            os.killpg(0, signal.SIGKILL)
    os.close(worker_alive)
    os.close(lifeline)
    connection: Connection[Any, Any] = Connection(orders)

    def ask_for_quiet(is_wanted: bool) -> None:
        connection.send(Quiet(is_wanted))
        connection.recv()

    quiet.ask_through(ask_for_quiet)
    connection.send(Started(watchdog))
    while True:
        connection.send(execute(connection.recv()))


def _redirect_output(path: str) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def execute(order: Order) -> Answer:
    wanted = []
    try:
        os.chdir(order.root)
        os.makedirs(os.path.dirname(order.log), exist_ok=True)
        _redirect_output(order.log)
        progress.report_to(order.progress)
        try:
            return _run_stage(order)
        finally:
            _keep_files(order)
    except EdgebuildError as error:
        message = str(error)
        if isinstance(error, MissingFilesError):
            wanted = error.paths
    except MemoryError:
        message = "ran out of memory; run fewer tasks at once with -n, or use a smaller model"
    except OSError as error:
        message = describe_os_error(error)
    except BaseException as error:  # sys.exit() in a library must not pass for success
        _log(traceback.format_exc())
        message = (
            f"internal error: {type(error).__name__}: {first_line(error)}; "
            f"this is a fault in edgebuild, please report it with {order.log}"
        )
    _log(f"failed: {message}\n")
    return Answer(error=message, wanted=wanted)


def forget_kept_files(order: Order) -> None:
    """Deletes the intermediate files of an earlier run, which would mislead."""
    shutil.rmtree(order.kept, ignore_errors=True)


def _keep_files(order: Order) -> None:
    """Keeps the intermediate files if asked to; also after a failure, when they are of most use."""
    forget_kept_files(order)
    kept = Path(order.kept)
    if order.keeps_files and (work := Path(order.staging, "work")).is_dir():
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(work, kept)


def _log(text: str) -> None:
    try:
        sys.stdout.flush()
        os.write(2, text.encode(errors="backslashreplace"))
    except OSError:  # a full disk must not hide the message that says so
        _discard_output()


def _discard_output() -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)


def _run_stage(order: Order) -> Answer:
    inputs = {role: Path(path) for role, path in order.inputs.items()}
    job = Job(order.settings, inputs, Path(order.out), Path(order.staging, "work"), Path(order.scratch))
    job.out.mkdir()
    job.work.mkdir()
    try:
        _function(order.function)(job)
    except MismatchError as mismatch:
        if not order.explain or mismatch.inputs is None:
            raise
        job.settings = {**order.settings, **order.hints}
        raise MismatchError(f"{mismatch}\n{_explain(order.explain, job, mismatch.inputs)}") from None
    written = sorted(os.listdir(job.out))
    lacks_some = not set(order.outputs) <= set(written)
    has_strays = len(written) > len(order.outputs) and not order.writes_more
    if lacks_some or has_strays:
        raise EdgebuildError(f"the stage wrote {written}, not its declared outputs {sorted(order.outputs)}")
    sys.stdout.flush()
    # By way of JSON, so that what the state could not store fails this task and not the run.
    facts = {
        "discovered": job.discovered,
        "warnings": job.warnings,
        "figures": job.figures,
        "read_since_ns": job.read_since_ns,
    }
    return Answer(**json.loads(json.dumps(facts)))


def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def _explain(function: str, job: Job, inputs: object) -> str:
    try:
        return _function(function)(job, inputs)
    except Exception as error:  # whatever it is, the mismatch is the news
        _log(traceback.format_exc())
        return f"the first layer that differs could not be found: {first_line(error)}"
