"""The three chains on the samples, as a new user meets them."""

import shutil

import numpy as np
import onnxruntime
import pytest
import yaml
from scipy import stats

from edgebuild.scaffold import init_project
from tests.support.project import Project
from tests.support.results import assert_board_is_right, assert_library_is_right
from tests.support.toolchain import installed_board


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    installed_board("qemu-m4")
    project = Project(tmp_path_factory.mktemp("samples") / "with space, 'quotes' and $igns")
    init_project(project.folder)
    return project, project.doit()


def test_every_chain_is_built_and_shown(built):
    project, result = built
    assert {name.partition(":")[0] for name in result.built} == {
        *("inspect", "reference", "compile", "codegen", "firmware", "evaluate", "layers", "models"),
        "device_types",
    }
    assert "emulated at 80 MHz" in result.output
    assert "Tasks: 24 built, 2 cached" in result.output
    assert yaml.safe_load((project / "build/models.yml").read_text())["digits"]["parameters_out"] == [
        128,
        64,
        10,
    ]
    assert (
        project.json("build/compile/digits/float/host/compile.json")["verification"]["reference"]
        == "ONNX Runtime"
    )
    assert project.json("build/inspect/digits/int8/model.json")["macs"] == 64 * 8 * 9 + 16 * 16 * 72 + 640


@pytest.mark.parametrize("board", ["host", "qemu-m4"])
def test_accuracy_and_outputs_are_onnx_runtimes(built, board):
    project, _ = built
    data = np.load(project / "cases/digits/test.npz")
    session = onnxruntime.InferenceSession(project / "cases/digits/float/digits.onnx")
    (expected,) = session.run(None, {"image": data["x"][:, None]})
    outputs = np.load(project / f"build/evaluate/digits/float/{board}/outputs.npz")["output_0"]
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    record = project.json(f"build/evaluate/digits/float/{board}/evaluation.json")
    assert record["accuracy"] == np.mean(expected.argmax(1) == data["y"]) > 0.97
    assert record["verification"]["samples"] == 360


@pytest.mark.parametrize("board", ["host", "qemu-m4"])
def test_int8_outputs_are_tflite_micros(built, board):
    project, _ = built
    content = (project / "cases/digits/int8/digits.tflite").read_bytes()
    assert_board_is_right(project, "digits/int8", board, content)


@pytest.mark.parametrize(("kind", "file"), [("float", "digits.onnx"), ("int8", "digits.tflite")])
def test_the_libraries_give_their_runtimes_outputs(built, kind, file):
    project, _ = built
    assert_library_is_right(project, f"digits/{kind}", (project / "cases/digits" / kind / file).read_bytes())


def test_the_record_of_an_emulated_board(built):
    project, _ = built
    record = project.json("build/evaluate/digits/int8/qemu-m4/evaluation.json")
    assert list(record)[:10] == [
        *("board", "datetime", "memory", "storage", "trials_record", "trials_stats"),
        *("model_path", "random_seed", "mode", "trials_stats_in_usec"),
    ]
    assert (record["timing"], record["verification"]["reference"]) == ("emulated", "TFLite Micro")
    assert record["trials_stats_in_usec"]["max"] == round(record["instructions"] / 80)
    assert record["trials_record"]["trial"] == list(range(10))
    assert record["arena"] < record["memory"]
    assert project.json("build/evaluate/digits/int8/host/evaluation.json")["instructions"] is None


def test_the_interval_is_students(built):
    record = built[0].json("build/evaluate/digits/float/host/evaluation.json")
    usec = record["trials_record"]["usec"]
    margin = stats.t.ppf(0.975, 9) * stats.sem(usec)
    assert record["trials_stats_in_usec"]["95ci"] == pytest.approx(
        [np.mean(usec) - margin, np.mean(usec) + margin]
    )


@pytest.mark.long
def test_another_folder_gets_the_same_bytes(built, tmp_path):
    assert built[0].clean_build(tmp_path / "elsewhere").outputs() == built[0].outputs()


def test_only_what_a_change_affects_is_built(built, tmp_path):
    project = Project(tmp_path / "moved")
    shutil.copytree(built[0].folder, project.folder, dirs_exist_ok=True)
    second = project.doit()
    assert second.built == set()
    assert "98.9%" in second.output

    model = project / "cases/digits/float/digits.onnx"
    model.write_bytes(model.read_bytes().replace(b"conv1.relu", b"conv1.RELU"))
    changed = project.doit().built
    assert "compile:digits/float@host" in changed
    assert all("digits/float" in name for name in changed)

    data = np.load(project / "cases/digits/test.npz")
    np.savez(project / "cases/digits/test.npz", x=data["x"][:7], y=data["y"][:7])
    assert {name.partition(":")[0] for name in project.doit().built} == {"reference", "evaluate"}
    assert len(np.load(project / "build/evaluate/digits/int8/qemu-m4/outputs.npz")["output_0"]) == 7
