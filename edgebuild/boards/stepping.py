"""Firmware that runs a model one layer at a time: to measure each, or to look at what each gives."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from edgebuild import quiet
from edgebuild.boards.devices import connect
from edgebuild.boards.evaluation import pricing, run_rows, time_limit
from edgebuild.boards.firmware import Firmware, build_firmware
from edgebuild.boards.harness_files import ModelCode
from edgebuild.boards.protocol import Trial
from edgebuild.compiler.codegen import manifest
from edgebuild.compiler.codegen.program import Program
from edgebuild.compiler.ir.graph import Node
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.samples import Samples
from edgebuild.targets.boards import Board


@dataclass(frozen=True)
class Timings:
    steps: list[list[Trial]]  # for each of the program's calls, one for each row
    whole: list[Trial]
    verification: dict[str, Any]
    mishaps: list[str]


def microseconds(board: Board, trials: Sequence[Trial]) -> float:
    """Returns the mean, finer than the whole microseconds that a trial reports."""
    if trials and board.chip:
        return fmean(trial.cycles or 0 for trial in trials) * 1e6 / board.chip.clock_hz
    if trials and trials[0].instructions is not None and board.clock_hz:
        return fmean(trial.instructions or 0 for trial in trials) * 1e6 / board.clock_hz
    return fmean([(trial.nsec or 0) / 1000 for trial in trials] or [0])


class SteppingFirmware:
    def __init__(self, board: Board, program: Program, work: Path, scratch: Path | None = None) -> None:
        self._board, self._calls = board, program.calls
        self._folder, sources = (Path(tempfile.mkdtemp(dir=work)) for _ in range(2))
        source = program.instrumented().source
        code = ModelCode(program.name, program.header, source, len(program.calls), manifest.describe(program))
        self.firmware: Firmware = build_firmware(board, code, self._folder, sources, scratch)

    def measure(self, samples: Samples, rows: Sequence[int], tolerance: float) -> Timings:
        """Runs each row in steps and then as a whole, and verifies both."""
        limit, count = time_limit(self._board, samples), len(self._calls)

        def run_whole(number: int) -> Trial:
            with pricing(self._board, device):
                return device.run(number, limit)

        def run_steps(_: int) -> list[Trial]:
            with pricing(self._board, device):
                return [device.run_step(index, limit) for index in range(count)]

        with connect(self._board, self._folder) as device, quiet.alone(self._board.is_timed_here):
            whole, outputs = run_rows(device, samples, rows, run_whole)
            samples.verify(rows, outputs, tolerance)
            steps, outputs = run_rows(device, samples, rows, run_steps)
        verification = samples.verify(rows, outputs, tolerance)
        return Timings(
            [list(trials) for trials in zip(*steps, strict=True)], whole, verification, device.mishaps
        )

    def results(self, samples: Samples, inputs: Sequence[Array]) -> list[tuple[Sequence[Node], bytes]]:
        """Returns each call's layers, and their output for `inputs`, which are like one of the samples."""
        limit = time_limit(self._board, samples)

        def step_through(_: int) -> list[tuple[Sequence[Node], bytes]]:
            found = []
            for index, call in enumerate(self._calls):
                device.run_step(index, limit)
                found.append(
                    (call.group.nodes, device.read_arena(call.output_offset, call.group.output.nbytes))
                )
            return found

        alone = replace(samples, inputs=[array[None] for array in inputs])
        with connect(self._board, self._folder) as device:
            return run_rows(device, alone, [0], step_through)[0][0]
