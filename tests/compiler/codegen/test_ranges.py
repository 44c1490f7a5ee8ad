"""A kernel computes a range of its output, whatever has been computed before, and nothing outside it."""

import ctypes
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edgebuild.compiler.codegen import ctext
from edgebuild.compiler.codegen.kernel import Ranges
from edgebuild.compiler.codegen.registry import Target
from edgebuild.compiler.codegen.selection import Selector
from edgebuild.targets.cores import CORES
from tests.support.random_onnx import random_onnx, wide_onnx
from tests.support.random_tflite import random_graph
from tests.support.toolchain import STRICT, Subject

MAKERS = [random_graph, random_graph, random_onnx, wide_onnx]
KERNEL_CORES = ["portable", "cortex-m4", "cortex-m55", "cortex-m0", "rv32"]


@pytest.mark.parametrize(("size", "step", "pieces"), [(10, 1, 3), (11, 4, 5), (8, 4, 2), (100, 7, 4)])
def test_pieces_cover_the_axis_in_whole_steps(size, step, pieces):
    spans = Ranges((size,), 0, step).split(pieces)
    assert [at for begin, end in spans for at in range(begin, end)] == list(range(size))
    assert 1 < len(spans) <= pieces
    assert all(begin % step == 0 and end - begin >= step for begin, end in spans)


def one_at_a_time(program, folder):
    """Compiles the program with a function for each range of each call. Returns them with their calls."""
    pieces = []
    for call in program.calls:
        is_split = all(getattr(statement, "span", None) for statement in call.statements)
        pieces += (
            [replace(call, statements=[one]) for one in reversed(call.statements)] if is_split else [call]
        )
    (folder / "model.c").write_text(program.source + ctext.render("steps.c.j2", name="model", calls=pieces))
    subprocess.run(
        ["cc", *STRICT, "-shared", "-fPIC", "model.c", "-lm", "-o", "model.so"], cwd=folder, check=True
    )
    table = (ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p) * len(pieces)).in_dll(
        ctypes.CDLL(str(folder / "model.so")), "model_steps"
    )
    return list(zip(pieces, table, strict=True))


def check_ranges(folder, seed):
    subject, core = Subject(folder, MAKERS[seed % 4](seed)), KERNEL_CORES[seed % 5]
    subject.pieces = 3
    program = subject.generate(core)
    steps, selector = one_at_a_time(program, folder), Selector(Target(CORES[core], in_ranges=True))
    assert re.search(r"int32_t begin, int32_t end", program.source)
    arena, rows = np.zeros(program.arena_bytes, np.uint8), []
    for row in range(len(subject.samples)):
        for offset, array in zip(program.inputs, subject.samples.inputs, strict=True):
            arena[offset : offset + array[row].nbytes] = np.frombuffer(array[row].tobytes(), np.uint8)
        for call, function in steps:
            result = arena[call.output_offset : call.output_offset + call.group.output.nbytes]
            before = result.copy()
            function(arena.ctypes.data)
            if span := getattr(call.statements[0], "span", None) if len(call.statements) == 1 else None:
                ranges = selector.kernel(call.group).ranges
                changed = (result != before).reshape(*ranges.shape, -1)
                assert not np.delete(changed, range(*span), ranges.axis).any(), call.group.anchor.label
        places = zip(program.outputs, subject.graph.outputs, strict=True)
        rows.append([arena[at : at + y.nbytes].copy().view(y.dtype).reshape(y.shape) for at, y in places])
    subject.compare([np.stack(column) for column in zip(*rows, strict=True)])
    subject.compiled() if seed % 4 >= 2 else subject.sanitized(core, ("speed", "ram", "flash")[seed % 3])


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_ranges_in_reverse_order(tmp_path, seed):
    check_ranges(tmp_path, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12, 200))
def test_more_ranges_in_reverse_order(tmp_path, seed):
    check_ranges(tmp_path, seed)
