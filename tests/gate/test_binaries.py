"""Figures, budgets and baselines for binaries."""

import csv

import numpy as np

from tests.support.project import small_tflite
from tests.support.random_onnx import OnnxModel
from tests.support.toolchain import installed_platform


def classifier(depth=1):
    """Returns a model whose answer is the place of its greatest input."""
    m = OnnxModel()
    x = m.input([1, 4])
    for _ in range(depth):
        x = m.op("Tanh", m.op("Gemm", x, m.constant(np.eye(4))))
    return m.serialize(x)


def rows(project):
    return {row["target"]: row for row in project.json("build/report.json")["results"]}


def test_figures_budgets_and_the_baseline(project):
    pi = installed_platform("raspberry-pi-5")
    settings = f"platforms: [host, {pi}]\nboards: []\ndata: data.npz\nregression: {{latency: off}}\n"
    project.add_model("a", settings + "require: {accuracy: 75%}", classifier())
    np.savez(project / "cases/a/data.npz", x=np.eye(4, dtype="f"), y=[0, 1, 2, 0])
    assert {"check:a@host", f"check:a@{pi}"} <= project.doit("check", "operators").built

    host, emulated = (
        {key: x["value"] for key, x in rows(project)[name]["figures"].items()} for name in ("host", pi)
    )
    assert host["latency"] > 0 and host["instructions"] is None
    assert emulated["latency"] is None and 20 < emulated["instructions"] < 200
    assert host["accuracy"] == emulated["accuracy"] == 0.75
    assert host["flash"] == (project / "build/compile/a/host/a.o").stat().st_size
    assert host["ram"] == project.json("build/compile/a/host/compile.json")["arena"]
    with open(project / "build/report.csv", newline="") as file:
        assert [(row["kind"], row["timing"]) for row in csv.DictReader(file)] == [
            ("platform", "measured"),
            ("platform", "emulated"),
        ]
    table = project.json(f"build/operators/a/{pi}/operators.json")
    assert [(layer["op"], layer["time_us"]) for layer in table["ops_record"].values()] == [
        ("dense + tanh", None)
    ]
    assert abs(table["instructions"] - emulated["instructions"]) < 8  # those of the caller
    assert project.json("build/operators/a/host/operators.json")["time_us"] > 0

    project.doit("baseline")
    limits = f"require: {{host: {{accuracy: 80%}}, {pi}: {{latency: 1 s}}}}"
    project.add_model("a", settings + limits, classifier(3))
    result = project.doit(status=1)
    assert result.failed == {"check:a@host", f"check:a@{pi}"}
    assert "accuracy is 75%, under its budget of 80%" in result.reason("check:a@host")
    for words in ("instructions regressed", "timed only on a machine that runs it without an emulator", "n2"):
        assert words in result.reason(f"check:a@{pi}")
    assert rows(project)[pi]["status"] == "failed"


def test_limits_for_boards_leave_binaries_alone(project):
    project.write("cases/defaults.yml", "require: {instructions: 1 M}")
    project.add_model("both", "boards: [qemu-m4]")
    project.add_model("binary", "boards: []")
    project.add_model("named", "boards: [qemu-m4]\nrequire: {instructions: 1 M, host: {ram: 1 MiB}}")
    listed = project.doit("list", "--all").output
    assert sorted(word for word in listed.split() if word.startswith("check:")) == [
        "check:both@qemu-m4",
        "check:named@host",
        "check:named@qemu-m4",
    ]
    assert "does not judge the binaries of 'binary'" in project.doit("inspect:binary").output


def test_a_new_case_gets_no_board_that_it_does_not_fit(project):
    heavy, wide = OnnxModel(), OnnxModel()
    project.write(
        "heavy.onnx", heavy.serialize(heavy.op("Gemm", heavy.input([1, 1100]), heavy.weights(1100, 1100)))
    )
    project.write("wide.onnx", wide.serialize(wide.op("Erf", wide.input([1, 2_000_000]))))
    project.write("small.tflite", small_tflite())
    assert "do not fit the flash of qemu-m4" in project.edgebuild("new", "heavy.onnx")
    assert "does not fit the RAM of qemu-m4" in project.edgebuild("new", "wide.onnx")
    project.edgebuild("new", "small.tflite")
    for case, boards in (("heavy", "[]"), ("wide", "[]"), ("small", "[host, qemu-m4]")):
        assert f"boards: {boards}\n" in (project / f"cases/{case}/case.yml").read_text()


def test_a_model_quicker_than_the_clock_is_never_measured_as_zero(project):
    m = OnnxModel()
    project.add_model("a", "boards: []\ntrials: 200", m.serialize(m.op("Neg", m.input([1, 1]))))
    project.doit()
    times = project.json("build/evaluate/a/host/evaluation.json")["trials_record"]["usec"]
    assert len(times) == 200
    assert min(times) > 0
