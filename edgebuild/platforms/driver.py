"""Links an object into a program, and runs and times that: here if it can, or else under qemu-user."""

import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import jinja2
import numpy as np

from edgebuild import process, zig
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.errors import EdgebuildError
from edgebuild.targets.platforms import Machine
from edgebuild.tools import PROGRAMS

_HERE = Path(__file__).parent
_LACKING_STATUS = 3  # of the program, on a processor without a feature that the code needs
_MARK = 2027  # no system call has this number
_FIRST_QEMU_WITH_PLUGINS_2 = 9
_EMULATED_OPERATIONS = 10**9


class CannotRunError(EdgebuildError):
    """This machine lacks what it takes. The binary itself may be fine."""


class Run(NamedTuple):
    """One inference."""

    row: int
    resets: bool = False  # the state, before it
    is_in_steps: bool = False
    keeps_outputs: bool = True


@dataclass(frozen=True)
class Outcome:
    """`costs` has, for each run, the nanoseconds or the instructions of the whole, or of each step."""

    outputs: list[Array]  # a row for each run that keeps them
    costs: list[Array]


class Elsewhere(Protocol):
    """Another machine, which runs the program in place of this one."""

    @property
    def name(self) -> str: ...

    def run(self, program: Path, reads: Sequence[Path], writes: Sequence[Path]) -> int: ...


class Driver:
    """`outputs` has the type and shape of each. An object with NAME_steps has that many `steps`."""

    def __init__(
        self,
        name: str,
        machine: Machine,
        folder: Path,
        work: Path,
        inputs: Sequence[Array],
        outputs: Sequence[tuple[str, Shape]],
        steps: int = 0,
        elsewhere: Elsewhere | None = None,
    ) -> None:
        _check_tools(machine, is_run_here=not elsewhere)
        self._elsewhere = elsewhere
        self._name, self._machine, self._steps = name, machine, steps
        self._work = Path(tempfile.mkdtemp(dir=work))
        self._fields = [(f"f{number}", *output) for number, output in enumerate(outputs)]
        self._input_count = len(inputs)
        self._sample_bytes = sum(array[0].nbytes for array in inputs)
        (self._work / "model").mkdir()
        for file in (f"{name}.h", f"{name}.o"):
            shutil.copy(folder / file, self._work / "model")
        with (self._work / "inputs").open("wb") as samples:
            samples.writelines(array[row].tobytes() for row in range(len(inputs[0])) for array in inputs)
        self._link("driver")
        self._emulator = [] if elsewhere else self._way_to_run()

    @property
    def is_emulated(self) -> bool:
        return bool(self._emulator)

    def run(self, runs: Sequence[Run]) -> Outcome:
        """Returns the outputs, and times that mean nothing if it `is_emulated`."""
        return self._outcome([*self._emulator, "./driver"], runs, "times")

    def count(self, runs: Sequence[Run]) -> Outcome:
        """Returns the outputs and the emulator's counts of instructions, on one thread."""
        emulator = self._machine.emulator
        if "-plugin" not in process.run([*self._emulator[:1], "-h"], self._work):
            raise CannotRunError(f"this {emulator.name} was built without plugins, which count instructions")
        major = re.search(r"\d+(?=\.)", emulator.version() or "")
        version = 1 if major and int(major[0]) < _FIRST_QEMU_WITH_PLUGINS_2 else 2
        compiler = PROGRAMS["cc"]
        if not compiler.find():
            raise CannotRunError(f"counting instructions takes {compiler.name} ({compiler.install_command})")
        flags = ["-O2", "-shared", "-fPIC", f"-DMARK={_MARK}", f"-DPLUGIN_VERSION={version}"]
        process.run([*compiler.command(), *flags, str(_HERE / "counter.c"), "-o", "counter.so"], self._work)
        self._link("counted", _MARK)
        return self._outcome([*self._emulator, "-plugin", "./counter.so", "./counted"], runs, "counts")

    def _link(self, program: str, mark: int = 0) -> None:
        template = jinja2.Template((_HERE / "driver.c.j2").read_text(encoding="ascii"), trim_blocks=True)
        counts = {"inputs": self._input_count, "outputs": len(self._fields), "steps": self._steps}
        source = template.render(name=self._name, mark=mark, lacking_status=_LACKING_STATUS, **counts)
        (self._work / "eb-driver.c").write_text(source)
        compiler = self._machine.compiler
        flags = ["-O2", "-D_FILE_OFFSET_BITS=64", "-pthread"]
        command = compiler.command()
        if self._machine.triple:
            command = zig.statically_linking(command) if zig.is_zig(command) else [*command, "-static"]
        flags += ["-Wl,--wrap=pthread_create"] if mark else []
        try:
            process.run(
                [*command, *flags, "eb-driver.c", f"model/{self._name}.o", "-lm", "-o", program],
                self._work,
            )
        except process.CommandError as error:
            if lacks_c_library(error):
                raise CannotRunError(
                    f"{compiler.name} has no static C library ({compiler.install_command})"
                ) from None
            raise

    def _way_to_run(self) -> list[str]:
        """Returns the emulator's command, or nothing if this machine runs the program itself."""
        machine = self._machine
        ways: list[list[str]] = [[]] if machine.is_native else []
        if machine.qemu and (emulator := machine.emulator.find()):
            ways.append([*emulator, "-cpu", machine.emulated_cpu])
        (self._work / "plan").write_bytes(b"")
        for way in ways:
            try:
                process.run([*way, "./driver"], self._work)
                return way
            except process.CommandError as error:
                if error.status not in (_LACKING_STATUS, -signal.SIGILL):
                    raise
        raise self._beyond_this_machine()

    def _beyond_this_machine(self) -> CannotRunError:
        machine = self._machine
        tried = (
            f"neither this machine nor {machine.emulator.name} runs"
            if machine.qemu
            else "this machine does not run"
        )
        return CannotRunError(f"{tried} all instructions of {machine.cpu}")

    def _run_here(self, command: list[str]) -> None:
        try:
            process.run(command, self._work)
        except process.CommandError as error:
            if error.status == -signal.SIGILL:
                raise self._beyond_this_machine() from None
            raise

    def _run_on(self, host: Elsewhere, file: str) -> None:
        reads = [self._work / "inputs", self._work / "plan"]
        status = host.run(self._work / "driver", reads, [self._work / "outputs", self._work / file])
        if status in (_LACKING_STATUS, -signal.SIGILL):
            raise CannotRunError(
                f"the host {host.name} does not run all instructions of {self._machine.cpu}; "
                "give its device type a `profile_on` that suits it"
            )
        if status:
            raise process.CommandError(f"the model's program on the host {host.name}", status, "")

    def _outcome(self, command: list[str], runs: Sequence[Run], file: str) -> Outcome:
        plan = [
            (run.row * self._sample_bytes, run.resets, run.is_in_steps, run.keeps_outputs) for run in runs
        ]
        np.array(plan, np.int64).tofile(self._work / "plan")
        if self._elsewhere:
            self._run_on(self._elsewhere, file)
        else:
            self._run_here(command)
        kept = sum(run.keeps_outputs for run in runs)
        rows = np.ndarray(kept, self._fields, bytearray((self._work / "outputs").read_bytes()))
        marks = np.fromfile(self._work / file, np.int64)
        least = _least_step(marks) if file == "times" else 0
        return Outcome([rows[field] for field, _, _ in self._fields], self._costs(runs, marks, least))

    def _costs(self, runs: Sequence[Run], marks: Array, least: int) -> list[Array]:
        """Returns the spans between marks, less what a mark takes. A whole run costs `least` or more."""
        lengths = [2 + (self._steps if run.is_in_steps else 1) for run in runs]
        spans = [np.diff(own) for own in np.split(marks, np.cumsum(lengths)[:-1])]
        overhead = int(np.median([own[0] for own in spans]))
        return [
            np.maximum(own[1:] - overhead, 0 if run.is_in_steps else least)
            for run, own in zip(runs, spans, strict=True)
        ]


def _least_step(times: Array) -> int:
    """Returns the shortest time between two readings that differ. The clock cannot show a shorter one."""
    return int(min(np.diff(np.unique(times)), default=1))


def most_emulated(operations: int) -> int:
    """Returns how many probes or trials an emulator gets, if each takes this many operations."""
    return _EMULATED_OPERATIONS // (operations + 1) or 1


def lacks_c_library(error: Exception) -> bool:
    """Says whether a compiler failed for want of its headers or libraries."""
    output = error.output if isinstance(error, process.CommandError) else ""
    return "No such file" in output or "cannot find" in output


def _check_tools(machine: Machine, is_run_here: bool) -> None:
    tools = (
        [machine.compiler] if machine.is_native or not is_run_here else [machine.compiler, machine.emulator]
    )
    lacking = [f"{tool.name} is missing ({tool.install_command})" for tool in tools if not tool.find()]
    if lacking:
        raise CannotRunError("; ".join(lacking))
