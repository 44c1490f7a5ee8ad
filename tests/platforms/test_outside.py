"""Outside compilers: a project's own, Kneron's by way of a stand-in, and the real Vela."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from edgebuild.errors import InputError
from edgebuild.project.search import find
from edgebuild.targets.platforms import built_in
from tests.support.project import REPOSITORY, wait_until
from tests.support.random_onnx import small_onnx

INT8 = ["kws_ref_model", "vww_96_int8", "ad01_int8", "pretrainedResnet_quant"]


@pytest.fixture
def calls(project):
    """Installs the stand-in. Returns the cases that it was called for since the last time."""
    project.write("tools/compile", "version 1")
    shutil.copy(Path(__file__).parents[1] / "support/opt_compile.py", project / "tools")
    project.env.update(COMPILER_BIN_DIR="tools", CALLS=str(project / "calls"))

    def since():
        lines = (project / "calls").read_text().splitlines() if (project / "calls").exists() else []
        project.write("calls", "")
        return sorted(lines)

    return since


def add_cases(project, *names, root="src"):
    for name in names:
        project.write(f"{root}/{name}/net.kdp720.scaled.onnx", "")
        project.write(f"{root}/{name}/config_720.json", "")


def statuses(output):
    return {
        name.strip(): status.strip() for name, status in re.findall(r"(?m)^(.{60}): (.{30}) .{12}$", output)
    }


def test_knerons_tree(project, shared, calls):
    folder = shared / "formats/kneron"
    for line in (folder / "tree.txt").read_text().splitlines():
        project.write(f"src/{line}", "")
    expected = json.loads((folder / "expected.batch-720.json").read_text())
    output = project.edgebuild("batch-compile", "720", "src", "out", status=1)
    assert statuses(output) == expected["status"] | {
        "loose_match": "FAILED [no onnx model]",
        "with space": "SUCCESS",
    }
    assert expected["closing_line"] in output
    assert len(calls()) == 6
    assert statuses(project.edgebuild("batch-compile", "720", "src", "out", status=1)) == statuses(output)
    assert calls() == ["broken"]

    for platform, cases in json.loads((folder / "expected.discovery.json").read_text()).items():
        cases["loose_match"]["model"] = None
        for case, files in cases.items():
            for role, path in files.items():
                arguments = str(project / "src" / case), built_in()[platform][role], role
                if path:
                    assert find(*arguments) == str(project / "src" / path)
                else:
                    with pytest.raises(InputError, match="nothing in it"):
                        find(*arguments)


def test_a_batch_is_never_stale(project, calls):
    add_cases(project, "a", "b=$(x) {out}")
    project.write("out/a/notes.txt", "mine")
    words = ("batch-compile", "720", "src", "out")
    assert "=> [2] cases generated, [0] cases failed" in project.edgebuild(*words)
    binary = str(project / "tools/compile")
    assert project.json("out/a/reports/link.bin") == [
        "720",
        "net.kdp720.scaled.onnx",
        "config_720.json",
        [],
        binary,
    ]
    both = calls()
    for path, rebuilt in [
        ("src/a/config_720.json", ["a"]),
        ("src/a/unrelated.json", []),
        ("out/a/reports/link.bin", ["a"]),
        ("tools/compile", both),
    ]:
        project.write(path, "changed")
        project.edgebuild(*words)
        assert calls() == rebuilt, path
    project.edgebuild(*words, "-d")
    assert calls() == both and project.json("out/b=$(x) {out}/command.bin")[3] == ["-d"]
    assert sorted(path.name for path in (project / "out/a").iterdir()) == [
        "command.bin",
        "compile.json",
        "debug",
        "notes.txt",
    ]

    project.write("src/a/other.kdp720.scaled.onnx", "")
    output = project.edgebuild(*words, "-d", status=1)
    assert re.search("net.kdp720.scaled.onnx and .*other.kdp720.scaled.onnx match equally well", output)
    assert [path.name for path in (project / "out/a").iterdir()] == ["notes.txt"]
    assert "lies among the cases" in project.edgebuild("batch-compile", "720", "src", "src", status=1)
    assert "did you mean '720'" in project.edgebuild("batch-compile", "7200", "src", "out", status=1)
    del project.env["COMPILER_BIN_DIR"]
    assert "neither in COMPILER_BIN_DIR nor on PATH" in project.edgebuild(*words, status=1)
    (project / "src/a/other.kdp720.scaled.onnx").unlink()
    project.edgebuild(*words, "--compiler", "tools/opt_compile.py")


def test_a_misbehaving_compiler_fails_its_case_alone(project, calls):
    expected = {
        "hangs": "time limit of 5 s",
        "crashes": "signal 6",
        "shouts": "printed more than 256.0 MiB",
        "lazy": "status 0 without writing any file",
    }
    add_cases(project, "good", "detaches", *expected, root="cases")
    project.write("cases/defaults.yml", "platforms: [kneron-720]")
    project.write("edgebuild.yml", "platforms:\n  kneron-720: {timeout: 5 s}")
    result = project.doit(status=1)
    assert result.built == {
        "compile:good@kneron-720",
        "compile:detaches@kneron-720",
        "models",
        "device_types",
    }
    for case, message in expected.items():
        assert message in result.reason(f"compile:{case}@kneron-720")
        log = project / f"build/logs/compile/{case}/kneron-720.log"
        assert "compiling" in log.read_text() and log.stat().st_size < 5 * 2**20
    assert re.search("good +kneron-720 +not verified", result.output)
    wait_until(lambda: not project.processes(), 10)
    project.doit("clean")
    assert list(project.outputs_on_disk()) == []


def test_the_worked_example_in_the_docs(project):
    page = (REPOSITORY / "docs/platforms.md").read_text().partition("## Outside compilers")[2]
    config, script = re.findall(r"(?s)```(?:yaml|python)\n(.*?)```", page)[:2]
    project.write("edgebuild.yml", config)
    project.write("tools/pack.py", script)
    project.add_model("kws", "platforms: [host, packed]", small_onnx())
    task = "compile:kws@packed"
    assert "no compiler config: nothing in it is named like" in project.doit(task, status=1).reason(task)
    project.write("cases/kws/deep/pack.json", '{"level": 9}')
    assert project.doit(task).built == {task}
    assert project.json("build/compile/kws/packed/compile.json")["files"] == ["kws.z"]
    assert project.doit(task).built == set()
    project.write("tools/pack.py", script + "\n")
    assert project.doit(task).reason(task) == "tools/pack.py changed"
    assert re.search("the compiler of packed +ok", project.doit("doctor").output)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            "x: {command: [a, '{modle}'], outputs: b}",
            "edgebuild.yml:2: unknown placeholder {modle}; did you mean 'model'?",
        ),
        ("x: {command: [a, {out}], outputs: b}", "put a word that starts with `{` in quotes"),
        ("x: {command: a b, outputs: b}", "command must be a list"),
        ("x: {command: [a, '{out}']}", "needs `outputs`"),
        ("x: {command: [a], outputs: b}", "where to write"),
        ("x: {command: [a, '{out}', '{config}'], outputs: b}", "give the file's pattern"),
        ("x: {like: linux-arm}", "did you mean 'linux-arm"),
        ("x: {like: '720', cpu: a}", "`cpu` does not apply"),
        ("host: {features: [avx2]}", "after + or -"),
    ],
)
def test_a_bad_declaration(project, entry, message):
    project.write("edgebuild.yml", f"platforms:\n  {entry}\n")
    assert message in project.doit(status=3).output


def test_vela_gives_the_recorded_figures(project, shared):
    for model in [*INT8, "pretrainedResnet", "mnist_0.983_quantized"]:
        project.write(f"src/{model}/deep/{model}.tflite", (shared / f"models/{model}.tflite").read_bytes())
    project.write("src/onnx/m.onnx", small_onnx())
    output = project.edgebuild("batch-compile", "ethos-u55-128", "src", "out", status=1)
    assert "[5] cases generated, [2] cases failed" in output
    assert "operators reached the NPU" in output and "takes only TFLite" in output
    for model in INT8:
        record = project.json(f"out/{model}/compile.json")
        (summary,) = (shared / f"formats/vela/{model}.u55-128").glob("*_summary_*")
        (row,) = csv.DictReader(summary.read_text().splitlines())
        # Other versions than the recorded one estimate a little differently.
        near = {"rel": 0 if record["compiler"] == "Vela 5.2.0" else 0.25, "abs": 0}
        assert record["cycles"] == pytest.approx(int(row["cycles_total"]), **near)
        assert record["memory"]["sram"] == pytest.approx(float(row["sram_memory_used"]) * 1024, **near)
        assert (record["cpu_operators"], record["cpu_fallback"]) == (0, [])
    fallbacks = project.json("out/mnist_0.983_quantized/compile.json")["cpu_fallback"]
    assert [fallback["operator"] for fallback in fallbacks] == ["QUANTIZE", "DEQUANTIZE"]


def test_vela_in_a_project(project):
    project.write(
        "edgebuild.yml", "platforms:\n  small: {like: ethos-u65-256, arguments: [--optimise, Size]}"
    )
    project.add_model(
        "a", "platforms: [small]\nboards: []", (REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes()
    )
    assert re.search(r"a +small +not verified +about [\d,]+ cycles", project.doit().output)
    assert project.json("build/compile/a/small/compile.json")["accelerator"] == "Ethos_U65_256"
