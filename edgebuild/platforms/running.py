"""Runs a freshly built object: as a library on the host, else linked into a program, under qemu-user."""

import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from edgebuild import process
from edgebuild.compiler.description import describe_tensor
from edgebuild.compiler.ir.graph import Array, Graph
from edgebuild.errors import EdgebuildError
from edgebuild.platforms.binary import link_library
from edgebuild.platforms.library import Model
from edgebuild.targets.platforms import Machine


class CannotRunError(EdgebuildError):
    """This machine lacks what it takes. The binary itself may be fine."""


def open_library(
    graph: Graph, name: str, arena_bytes: int, machine: Machine, folder: Path, *more: str
) -> Model:
    """Links NAME.so beside NAME.o, with `more` arguments for the compiler."""
    link_library(name, machine, folder, *more)
    tensors = {role: list(map(describe_tensor, getattr(graph, role))) for role in ("inputs", "outputs")}
    return Model(folder / f"{name}.so", {"name": name, "arena": arena_bytes, **tensors})


def run_program(
    graph: Graph, name: str, machine: Machine, folder: Path, work: Path, inputs: Sequence[Array]
) -> list[Array]:
    emulator = machine.emulator
    lacking = [
        tool for tool in (machine.compiler, *([] if machine.is_native else [emulator])) if not tool.find()
    ]
    if lacking:
        raise CannotRunError(
            "; ".join(f"{tool.name} is missing ({tool.install_command})" for tool in lacking)
        )
    count, template = len(inputs[0]), Path(__file__).with_name("driver.c.j2").read_text(encoding="ascii")
    sizes = {"samples": count, "inputs": len(graph.inputs), "outputs": len(graph.outputs)}
    (work / "model").mkdir()
    for suffix in "ho":
        shutil.copy(folder / f"{name}.{suffix}", work / "model")
    (work / "eb-driver.c").write_text(jinja2.Template(template, trim_blocks=True).render(name=name, **sizes))
    (work / "inputs").write_bytes(b"".join(array[row].tobytes() for row in range(count) for array in inputs))
    linking = ["-O2", "eb-driver.c", f"model/{name}.o", "-lm", "-static", "-o", "driver"]
    try:
        process.run([*machine.compiler.command(), *linking], work)
    except process.CommandError as error:
        if "No such file" in error.output or "cannot find" in error.output:
            raise CannotRunError(
                f"{machine.compiler.name} has no static C library ({machine.compiler.install_command})"
            ) from None
        raise

    starters: list[list[str]] = [[]] * machine.is_native + (
        [[*found, "-cpu", machine.emulated_cpu]] if (found := emulator.find()) else []
    )
    if not any(_has_run([*starter, "./driver"], work) for starter in starters):
        raise CannotRunError(
            f"neither this machine nor {emulator.name} runs all instructions of {machine.cpu}"
        )
    rows = np.fromfile(
        work / "outputs", [(f"f{at}", each.dtype, each.shape) for at, each in enumerate(graph.outputs)]
    )
    return [rows[f"f{at}"] for at in range(len(graph.outputs))]


def _has_run(command: list[str], work: Path) -> bool:
    try:
        process.run(command, work)
    except process.CommandError as error:
        if error.status == -signal.SIGILL:
            return False
        raise
    return True
