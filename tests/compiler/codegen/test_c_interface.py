"""The generated C as someone else's build sees it."""

import re
import subprocess

import numpy as np
import pytest

from edgebuild.boards.elf import section_sizes
from edgebuild.boards.protocol import Device
from edgebuild.boards.terminal import Controller, open_terminal
from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from edgebuild.targets.boards import boards
from tests.support.project import REPOSITORY, small_tflite
from tests.support.random_onnx import OnnxModel
from tests.support.random_tflite import RandomModel, random_graph
from tests.support.results import assert_board_is_right, assert_library_is_right
from tests.support.toolchain import STRICT, Subject, installed_board, link

DIGITS = REPOSITORY / "cases/digits"


def test_two_models_link_into_one_image_and_share_an_arena(tmp_path):
    """The outer "model" runs the float network and then the int8 one in the same memory."""
    board = installed_board("qemu-m4")
    subjects = {}
    for name, file in (("real", "float/digits.onnx"), ("whole", "int8/digits.tflite")):
        subjects[name] = Subject(tmp_path, (DIGITS / file).read_bytes())
        generate(subjects[name].graph, name, board.core).write(tmp_path)
        subprocess.run([board.compiler, *board.flags, "-O2", "-c", f"{name}.c"], cwd=tmp_path, check=True)
    arena = max(
        int(re.search(r"ARENA_BYTES (\d+)", (tmp_path / f"{name}.h").read_text())[1]) for name in subjects
    )
    (tmp_path / "model.h").write_text(
        f"#define MODEL_ARENA_BYTES {arena + 320}\n#define MODEL_CONSTANT_BYTES 0\n"
        "#define MODEL_INPUT_COUNT 1\n#define MODEL_INPUT_0_BYTES 320\n"
        "#define MODEL_OUTPUT_COUNT 1\n#define MODEL_OUTPUT_0_BYTES 50\n"
        "#define model_input_0(arena) arena\n#define model_output_0(arena) arena\n"
        "int model_run(void *arena);\n"
    )
    (tmp_path / "model.c").write_text(
        f'#include <string.h>\n#include "{tmp_path}/real.h"\n#include "{tmp_path}/whole.h"\n'
        """int model_run(char *data) {
            void *shared = data + 320;
            memcpy(real_input_0(shared), data, REAL_INPUT_0_BYTES);
            int status = real_run(shared);
            memcpy(data, real_output_0(shared), REAL_OUTPUT_0_BYTES);
            memcpy(whole_input_0(shared), data + 256, WHOLE_INPUT_0_BYTES);
            status |= whole_run(shared);
            memcpy(data + 40, whole_output_0(shared), WHOLE_OUTPUT_0_BYTES);
            return status;
        }"""
    )
    folder = link(board, tmp_path, flags=[f"-Wl,{tmp_path}/{name}.o" for name in subjects])
    real, whole = (subject.samples for subject in subjects.values())
    with open_terminal(Controller(board, folder)) as terminal:
        device = Device(terminal, folder / "firmware.elf")
        for row in range(len(real)):
            device.write_inputs([real.inputs[0][row].tobytes() + whole.inputs[0][row].tobytes()])
            device.run(row, 30)
            floats, integers = device.read_outputs([40, 10])
            np.testing.assert_allclose(np.frombuffer(floats, np.float32), real.outputs[0][row, 0], atol=1e-5)
            assert integers == whole.outputs[0][row].tobytes()


@pytest.mark.parametrize("name", boards())
@pytest.mark.parametrize(
    "level", ["-O0", *(pytest.param(one, marks=pytest.mark.long) for one in ("-Os", "-O3"))]
)
def test_any_optimisation_level_gives_the_same_bits(tmp_path, monkeypatch, name, level):
    monkeypatch.setattr(
        "edgebuild.boards.linking._FLAGS", (level, "-Wall", "-Wextra", "-fno-omit-frame-pointer")
    )
    Subject(tmp_path, random_graph(7)).on_board(name, exact=True)


@pytest.mark.parametrize("name", ["qemu-m4", "qemu-m55"])
@pytest.mark.parametrize("file", ["float/digits.onnx", "int8/digits.tflite"])
def test_the_object_has_no_writable_data_and_needs_no_heap(tmp_path, name, file):
    board = installed_board(name)
    generate(load_model(DIGITS / file), "digits", board.core).write(tmp_path)
    subprocess.run([board.compiler, *board.flags, *STRICT, "-O2", "-c", "digits.c"], cwd=tmp_path, check=True)
    listing = subprocess.run(
        ["arm-none-eabi-nm", "digits.o"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    symbols = [line.split()[-2:] for line in listing.stdout.splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")
    assert {symbol for kind, symbol in symbols if kind == "T"} == {
        "digits_input_0",
        "digits_output_0",
        "digits_run",
    }
    assert {symbol for kind, symbol in symbols if kind == "U"} <= {"expf", "memset", "memcpy"}


@pytest.mark.parametrize(("name", "instruction"), [("qemu-m4", "smlad"), ("qemu-m55", "vmladava.s8")])
def test_int8_uses_the_cores_own_instructions_and_no_float(tmp_path, name, instruction):
    board = installed_board(name)
    generate(load_model(DIGITS / "int8/digits.tflite"), "digits", board.core).write(tmp_path)
    command = [board.compiler, *board.flags, "-O2", "-S", "-o", "-", "digits.c"]
    assembly = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert instruction in assembly
    assert not re.search(r"\.f32|__aeabi_[fd]", assembly)


def test_the_headers_macros(tmp_path):
    model = RandomModel(0)
    x = model.input((1, 3, 2), scale=0.1, zero_point=-7)
    Subject(
        tmp_path, model.serialize(model.apply("DEQUANTIZE", [x], model.value(x.shape, dtype="float32")))
    ).generate()
    (tmp_path / "main.c").write_text(
        """#include "model.h"
        int main(void) {
            const int shape[MODEL_INPUT_0_RANK] = MODEL_INPUT_0_SHAPE;
            return !(shape[1] == 3 && shape[2] == 2 && MODEL_INPUT_0_SCALE == 0.1f
                && -MODEL_INPUT_0_ZERO_POINT == 7 && MODEL_INPUT_0_BYTES == 6 && MODEL_OUTPUT_0_BYTES == 24
                && MODEL_STATE_BYTES == 0 && model_run(0) == -1);
        }"""
    )
    subprocess.run(["cc", *STRICT, "main.c", "model.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_names_in_the_model_stay_text(tmp_path):
    model, name = OnnxModel(), '*/ #error "x" /* ??/\n\\ {{ 7 * 7 }} EB_THIS_FUNCTION é'
    subject = Subject(tmp_path, model.serialize(model.op("Relu", model.input([1, 4], name), name=name)))
    subject.sanitized()


@pytest.mark.long
def test_case_names_that_c_or_the_harness_also_use(project):
    names = ("math", "int", "harness", "binding", "model", "eb", "port")
    for name in names:
        project.add_model(name, "trials: 1")
    assert len([task for task in project.doit().built if task.startswith(("evaluate", "compile"))]) == 14
    for name in names:
        assert_board_is_right(project, name, "host", small_tflite())
        assert_library_is_right(project, name, small_tflite())


def test_each_goal_gets_what_it_asks_for(tmp_path):
    subject = Subject(tmp_path, (DIGITS / "int8/digits.tflite").read_bytes())
    board, figures = installed_board("qemu-m4"), {}
    for goal in ("speed", "ram", "flash"):
        instructions = subject.on_board(board.name, goal).trials[0].instructions
        arena = subject.generate(board.core, goal).arena_bytes
        figures[goal] = (instructions, arena, sum(section_sizes(link(board, tmp_path) / "firmware.elf")[:2]))
    assert [min(figures, key=lambda goal: figures[goal][column]) for column in range(3)] == [
        "speed",
        "ram",
        "flash",
    ]
