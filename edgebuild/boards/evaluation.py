"""Runs samples on a board, verifies what comes back, and makes the record."""

import contextlib
import functools
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgebuild import __version__, quiet
from edgebuild.boards.devices import connect
from edgebuild.boards.protocol import Device, Trial
from edgebuild.boards.statistics import trial_statistics
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.targets.boards import Board
from edgebuild.units import plural

T = TypeVar("T")

# An inference that takes longer than this counts as a hang. The allowance for each operation
# covers float arithmetic in software: on a busy emulator; and on a microcontroller at 16 MHz, or a chip
# whose trace is priced.
BASE_SECONDS = 10.0
SECONDS_PER_OPERATION = 3e-6
SLOW_SECONDS_PER_OPERATION = 20e-6
PROBE_BYTES_ON_A_LINE = 2**17  # a serial line takes about half a minute for them
_OPERATIONS_PER_EMULATOR = 2 * 10**8  # about a second's work, which is worth starting another for
_MOST_EMULATORS = 4


@dataclass(frozen=True)
class Evaluation:
    trials: list[Trial]
    outputs: list[Array]  # one row per sample
    stack: int | None
    verification: dict[str, Any]
    mishaps: list[str]  # disturbances on the line, after each of which the work was done again


def evaluate(
    board: Board,
    folder: Path,
    samples: Samples,
    trials: int,
    seed: int,
    tolerance: float,
    probes: Samples | None = None,
) -> Evaluation:
    """Runs every sample. With a data set, the timed trials are further runs. The probes are only verified."""
    rows = list(range(len(samples))) if samples.from_data else []
    rows += trial_rows(samples, trials, seed)
    with _connect_all(board, folder, samples, len(rows) + len(probes or ())) as devices:
        runs, outputs = _run_with_trials(board, devices, samples, rows, trials)
        verification = samples.verify(rows, outputs, tolerance)
        if probes:
            probe_rows = range(_probe_count(board, probes))
            _, answers = _run_with_trials(board, devices, probes, probe_rows, trials=0)
            verification["probes"] = probes.verify(probe_rows, answers, tolerance, "probe")["samples"]
    outputs = [array[: len(samples)] for array in outputs]
    return Evaluation(runs[-trials:], outputs, _deepest_stack(runs), verification, devices[0].mishaps)


def run_trials(
    board: Board, folder: Path, samples: Samples, trials: int, seed: int, tolerance: float
) -> Evaluation:
    """Runs and verifies only the timed trials of an evaluation. The outputs are theirs."""
    rows = trial_rows(samples, trials, seed)
    with connect(board, folder) as device:
        runs, outputs = _run_with_trials(board, [device], samples, rows, trials)
    verification = samples.verify(rows, outputs, tolerance)
    return Evaluation(runs, outputs, _deepest_stack(runs), verification, device.mishaps)


@contextlib.contextmanager
def _connect_all(board: Board, folder: Path, samples: Samples, runs: int) -> Iterator[list[Device]]:
    """Connects to the board. A chip's emulator has half the speed of QEMU, so several share much work."""
    count = 1
    if board.chip and not samples.is_sequence:
        wanted = 1 + runs * samples.operations // _OPERATIONS_PER_EMULATOR
        count = min(wanted, runs, os.cpu_count() or 1, _MOST_EMULATORS)
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(connect(board, folder)) for _ in range(count)]


def _run_with_trials(
    board: Board, devices: Sequence[Device], samples: Samples, rows: Sequence[int], trials: int
) -> tuple[list[Trial], list[Array]]:
    """Runs rows of which the last are the trials. A chip prices only those."""
    limit, count = time_limit(board, samples), 1 if samples.is_sequence else len(devices)

    def run_share(first: int) -> tuple[list[Trial], list[Array]]:
        """Runs every `count`th row."""
        device, numbers = devices[first], range(first, len(rows), count)
        timing = contextlib.ExitStack()

        def infer(position: int) -> Trial:
            is_trial = numbers[position] >= len(rows) - trials
            if numbers[position] == len(rows) - trials:
                timing.close()  # in case the exchange is being repeated
                timing.enter_context(quiet.alone(board.is_timed_here))
            with pricing(board, device) if is_trial else contextlib.nullcontext():
                return device.run(numbers[position], limit)

        with timing:
            return run_rows(device, samples, rows[first::count], infer)

    if count == 1:
        return run_share(0)
    with ThreadPoolExecutor(count) as pool:
        shares = list(pool.map(run_share, range(count)))
    runs = [shares[number % count][0][number // count] for number in range(len(rows))]
    outputs = [np.empty((len(rows), *array.shape[1:]), array.dtype) for array in samples.outputs]
    for first, (_, arrays) in enumerate(shares):
        for whole, array in zip(outputs, arrays, strict=True):
            whole[first::count] = array
    return runs, outputs


def _deepest_stack(runs: Sequence[Trial]) -> int | None:
    return max((run.stack for run in runs if run.stack is not None), default=None)


@contextlib.contextmanager
def pricing(board: Board, device: Device) -> Iterator[None]:
    """Has a chip estimate the cycles of what it runs meanwhile, starting with empty caches."""
    if board.chip:
        device.price(True)
    yield
    if board.chip:
        device.price(False)


def _probe_count(board: Board, probes: Samples) -> int:
    if not board.connection:
        return len(probes)
    size = sum(array[0].nbytes for array in (*probes.inputs, *probes.outputs))
    return min(len(probes), PROBE_BYTES_ON_A_LINE // size)


def trial_rows(samples: Samples, trials: int, seed: int) -> list[int]:
    if not samples.from_data:
        return list(range(len(samples)))
    if samples.is_sequence:
        return [trial % len(samples) for trial in range(trials)]
    return np.random.default_rng(seed).integers(len(samples), size=trials).tolist()


def time_limit(board: Board, samples: Samples) -> float:
    base = board.connection.answer_timeout if board.connection else BASE_SECONDS
    is_slow = board.riot or board.chip
    return base + samples.operations * (SLOW_SECONDS_PER_OPERATION if is_slow else SECONDS_PER_OPERATION)


def run_rows(
    device: Device, samples: Samples, rows: Sequence[int], infer: Callable[[int], T]
) -> tuple[list[T], list[Array]]:
    """Sends each row's inputs and calls `infer`. Returns its results, and the outputs that followed."""

    def exchange(number: int) -> tuple[T, list[bytes]]:
        if samples.starts_anew(rows[number]):
            device.reset_state()
        device.write_inputs([array[rows[number]].tobytes() for array in samples.inputs])
        return infer(number), device.read_outputs([array[0].nbytes for array in samples.outputs])

    runs = []
    outputs = [np.empty((len(rows), *array.shape[1:]), array.dtype) for array in samples.outputs]
    if samples.is_sequence:  # a run that is repeated alone would find the wrong state
        answers = device.persist(lambda: list(map(exchange, range(len(rows)))))
    else:
        answers = [device.persist(functools.partial(exchange, number)) for number in range(len(rows))]
    for number, (run, contents) in enumerate(answers):
        runs.append(run)
        for array, content in zip(outputs, contents, strict=True):
            array[number] = np.frombuffer(content, array.dtype).reshape(array.shape[1:])
    return runs, outputs


def describe_mishaps(board: Board, mishaps: Sequence[str]) -> list[str]:
    if not mishaps:
        return []
    return [
        f"the exchange with {board.name} was disturbed {plural(len(mishaps), 'time')} and repeated; "
        f"nothing of it is in the figures; first: {mishaps[0]}"
    ]


def record(
    board: Board, result: Evaluation, memory: Mapping[str, Any], model_path: str, seed: int
) -> dict[str, Any]:
    """Returns the content of evaluation.json: U-TOE's keys in U-TOE's order, then ours, as yet unscored."""
    usec = [trial.usec for trial in result.trials]
    counts = [trial.instructions for trial in result.trials if trial.instructions is not None]
    slowest = max(result.trials, key=lambda trial: trial.cycles or 0)
    return {
        "board": board.name,
        "datetime": time.strftime("%Y%m%d-%H%M%S"),
        "memory": memory["memory"],
        "storage": memory["storage"],
        "trials_record": {
            "trial": list(range(len(usec))),
            "usec": usec,
            "ret": [trial.status for trial in result.trials],
        },
        "trials_stats": None,
        "model_path": model_path,
        "random_seed": seed,
        "mode": "per-model",
        "trials_stats_in_usec": trial_statistics(usec),
        "format": 1,
        "timing": board.timing,
        "clock_hz": board.clock_hz,
        "instructions": max(counts, default=None),
        "cycles": slowest.cycles,
        "waiting_cycles": slowest.waiting,
        "validation": board.chip.validation if board.chip else None,
        "arena": memory["arena"],
        "stack": result.stack,
        "accuracy": None,
        "verification": result.verification,
        "retries": len(result.mishaps),
        "stack_in_memory": bool(board.riot),
        "toolchain": {"edgebuild": __version__, "compiler": memory["compiler"]},
        "machine": processor_name() if board.is_timed_here else None,
    }


def processor_name() -> str:
    """Names this machine's processor, on which `host` and RIOT's `native` are timed."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
