"""Figures by operator, and what fills the memories."""

import pytest

from tests.support.project import REPOSITORY, small_tflite
from tests.support.random_onnx import OnnxModel
from tests.support.random_tflite import RandomModel
from tests.support.toolchain import installed_board

DIGITS = REPOSITORY / "cases/digits"


@pytest.mark.long
@pytest.mark.parametrize("model", ["float/digits.onnx", "int8/digits.tflite"])
def test_operators_and_parts_add_up(project, model):
    installed_board("qemu-m4")
    project.add_model("a", "boards: [host, qemu-m4]", (DIGITS / model).read_bytes())
    output = project.doit("operators", "evaluate", "firmware:a@qemu-m4").output
    record = project.json("build/operators/a/qemu-m4/operators.json")
    whole = project.json("build/evaluate/a/qemu-m4/evaluation.json")["instructions"]
    operators, described = record["ops_record"], project.json("build/inspect/a/model.json")
    assert list(record)[:6] == ["board", "datetime", "model_path", "mode", "ops_record", "params_info"]
    assert sum(each["instructions"] for each in operators.values()) == pytest.approx(whole, rel=0.02)
    assert [name for each in operators.values() for name in each["layers"]] == [
        each["name"] for each in described["operators"]
    ]
    assert sum(each["bytes"] for each in record["params_info"].values()) == described["parameter_bytes"]
    assert max(operators, key=lambda name: operators[name]["time_us"]) == "conv2"
    assert operators["conv1.pool"]["memory"] == (512 + 128) * (4 if "float" in model else 1)
    on_host = project.json("build/operators/a/host/operators.json")["ops_record"].values()
    assert sum(each["time_percent"] for each in on_host) == pytest.approx(100, abs=0.1)
    assert "Times are emulated at 80 MHz" in output and "Largest in RAM" in output

    memory = project.json("build/firmware/a/qemu-m4/memory.json")
    flash, ram = memory["flash"], memory["ram"]
    # The compiler may put a small table into the code that reads it.
    assert flash["parts"]["weights"] == pytest.approx(memory["constants"], abs=64)
    assert ram["parts"]["arena"] == memory["arena"]
    assert 0 <= flash["parts"]["os"] < 200 and 0 <= ram["parts"]["os"] < 64  # there is none, only padding
    assert flash["headroom"] == 4 * 1024**2 - memory["storage"]
    assert next(each for each in flash["largest"] if each["part"] == "weights")["layer"] == "conv2"


def test_layers_with_one_name_stay_apart(project):
    model = OnnxModel()
    project.add_model(
        "a", content=model.serialize(model.op("Softmax", model.input([2, 3, 4]), name="s\x1b", axis=1))
    )
    model = RandomModel(0)
    x = model.reshape(model.reshape(model.input((1, 6)), (2, 3)), (6,))
    project.add_model("b", content=model.serialize(x).replace(b"t3\0", b"t2\0"))
    assert "s\\x1b" in project.doit("operators").output
    assert list(project.json("build/operators/b/host/operators.json")["ops_record"]) == ["t2", "t2 #2"]


@pytest.mark.long
def test_operators_run_only_when_named_and_are_never_stale(project):
    project.add_model("a")
    task, path = "operators:a@host", project / "build/operators/a/host/operators.json"
    assert task not in {*project.doit().tasks, *project.doit("*@host").tasks}
    assert task in project.doit("list", "--all").output
    assert project.doit(task).built == {task}
    assert project.doit().tasks[task]["status"] == "fresh"
    project.add_model("a", content=small_tflite(1))
    assert task not in project.doit().tasks and not path.exists()
    assert "warning" not in project.doit().output and not path.exists()
    assert project.doit("operators").built == {task} and path.exists()
    project.doit("clean")
    assert not path.exists()
