"""`edgebuild export`."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from tests.cutting.test_parts import saved
from tests.support.project import small_tflite
from tests.support.random_onnx import OnnxModel


def test_an_export_builds_with_cmake(project):
    project.add_model("audio/kws", "boards: [host, qemu-m4, qemu-m0]")
    assert "name one of them with --board" in project.edgebuild("export", "audio/kws", "app/kws", status=1)
    assert "did you mean 'audio/kws'" in project.edgebuild("export", "audio/kw", "app/kws", status=1)
    words = ("export", "cases/audio/kws/", "--board", "qemu-m4")
    shutil.copytree(Path(__file__).with_name("app"), project / "app")
    assert "is not from an earlier export" in project.edgebuild(*words, "app", status=1)
    for _ in range(2):
        project.edgebuild(*words, "app/kws")
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    for command in (["cmake", "-S", "app", "-B", "out"], ["cmake", "--build", "out"]):
        subprocess.run(command, cwd=project.folder, check=True)
    assert subprocess.run([project / "out/app"]).returncode == 42


def compile_and_run(folder, *sources):
    subprocess.run(
        ["cc", "-Wall", "-Wextra", "-Werror", "-I.", *sources, "-lm", "-o", "app"], cwd=folder, check=True
    )
    return subprocess.run([folder / "app"], capture_output=True, text=True, check=True).stdout


def test_wrong_outputs_are_refused_and_the_rest_is_warned_of(project):
    for case in ("a/net", "b/net", "math"):
        project.add_model(case, "platforms: []\nrequire: {ram: 1}")
    assert "add `name: math_model`" in project.edgebuild("export", "math", "out", "--strict", status=1)
    said = project.edgebuild("export", "a/net", "out", "--strict", status=1)
    assert "over its budget" in said and "'cases/b/net' are named net_* too" in said
    assert not (project / "out").exists()

    assert "warning: check:a/net@host failed" in project.edgebuild("export", "a/net", "out", "--self-test")
    assert "thousandths" in compile_and_run(
        project / "out", "examples/plain/main.c", "net.c", "net_self_test.c"
    )
    assert json.loads((project / "out/library.json").read_text())["name"] == "net"
    assert yaml.safe_load((project / "out/zephyr/module.yml").read_text())["build"] == {"cmake": "zephyr"}

    project.env["CC"] = "no-such-compiler"
    assert "warning: the code for host is not verified" in project.edgebuild("export", "a/net", "out")
    assert not list((project / "out").glob("*self_test*"))

    spoiling = "s/^    return 0;/    *(char *)net_output_0(arena) ^= 1; return 0;/"
    project.wrap_tool("cc", f'sed -i "{spoiling}" model/net.c\nexec $REAL "$@"')
    del project.env["CC"]
    assert "nothing was written: output 0 differs" in project.edgebuild("export", "a/net", "wrong", status=1)
    assert not (project / "wrong").exists()


def test_a_new_case_avoids_a_name_that_is_taken(project, tmp_path):
    (tmp_path / "m.tflite").write_bytes(small_tflite())
    for case in ("string", "a/net", "b/net"):
        project.edgebuild("new", tmp_path / "m.tflite", case, "--board", "host")
    names = [
        yaml.safe_load((project / f"cases/{case}/case.yml").read_text()).get("name")
        for case in ("string", "a/net", "b/net")
    ]
    assert names == ["string_model", None, "b_net"]


@pytest.mark.parametrize("seed", range(6))
def test_an_output_can_be_fed_back_before_the_others_are_read(tmp_path, seed):
    m = OnnxModel(seed)
    width, hidden = (int(size) for size in m.random.integers(4, 60, 2))
    mixed = m.op("Concat", m.input([1, width], "x"), m.input([1, hidden], "state"), axis=1)
    state = m.op("Tanh", m.op("MatMul", mixed, m.weights(width + hidden, hidden)))
    content = m.serialize(m.op("MatMul", state, m.weights(hidden, width)), state)
    program = generate(load_model(saved(tmp_path, content)), "net")
    taken = np.zeros(program.arena_bytes, int)
    for place, size in zip((*program.inputs, *program.outputs), (width, hidden) * 2, strict=True):
        taken[place : place + 4 * size] += 1
    assert taken.max() == 1 and "NET_INPUTS_OVERLAP_OUTPUTS 0" in program.header


def test_the_header_says_when_an_output_lies_over_the_input(tmp_path):
    m = OnnxModel()
    program = generate(load_model(saved(tmp_path, m.serialize(m.op("Relu", m.input([1, 64]))))), "net")
    assert program.inputs == program.outputs and "NET_INPUTS_OVERLAP_OUTPUTS 1" in program.header


def test_the_headers_helpers_quantise_as_tflite_does(tmp_path):
    graph = load_model(saved(tmp_path, small_tflite()))
    generate(graph, "net").write(tmp_path)
    reals = np.array([*np.arange(-280, 280) * 0.05, 1e30, -1e30], np.float32)
    calls = "".join(f'printf("%d ", net_quantize_input_0({real!s}f));' for real in reals)
    calls += 'printf("%f", net_dequantize_output_0(8));'
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ {calls} }}')
    *stored, real = map(float, compile_and_run(tmp_path, "main.c").split())
    steps = (reals / np.float32(0.1)).astype(np.float64)
    assert stored == np.clip(np.sign(steps) * np.floor(np.abs(steps) + 0.5) + 3, -128, 127).tolist()
    assert real == pytest.approx(1.0)
