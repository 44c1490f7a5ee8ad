"""Whatever of a tool decides a result makes it stale, and keeps the cache from serving the old one."""

import os
import shutil
import sys

import numpy as np
import pytest

from edgebuild.engine.digests import Digests
from edgebuild.engine.file_lists import FileLists
from edgebuild.engine.state import State
from edgebuild.engine.versions import Versions
from edgebuild.targets.compilers import locate
from edgebuild.targets.platforms import OutsideCompiler
from tests.support.random_onnx import OnnxModel

FIRMWARE, BINARY = "firmware:a@host", "compile:a@host"


@pytest.fixture(autouse=True)
def cache(project, tmp_path):
    project.env["EDGEBUILD_CACHE"] = str(tmp_path / "cache")


@pytest.mark.long
def test_each_part_of_the_c_toolchain(project):
    def write_wrapper(flags):
        project.write("wrapper", f'exec cc {flags} "$@"')

    def write_header(value):
        header = f"#pragma GCC system_header\n#include_next <math.h>\n#define EDITION {value}\n"
        project.write("my include/math.h", header)

    model = OnnxModel()
    determinant = model.op("Det", model.input([3, 3]))  # its kernel is C in a binary too, and reads headers
    project.add_model("a", content=model.serialize(determinant))
    write_wrapper("")
    write_header(1)
    project.write("flags", "-O2")
    project.env["CC"] = f"sh '{project / 'wrapper'}' '@{project / 'flags'}'"
    project.env["C_INCLUDE_PATH"] = str(project / "my include")
    project.doit(FIRMWARE, BINARY)
    for change, reason in [
        (lambda: write_wrapper("-g"), "tool cc changed"),
        (lambda: project.write("flags", "-O1"), "tool cc changed"),
        (lambda: write_header(2), f"{project / 'my include/math.h'} changed"),
        (lambda: project.wrap_tool("as", 'exec $REAL "$@"'), "tool cc changed"),
        (lambda: project.wrap_tool("ld", 'exec $REAL "$@"'), "tool cc changed"),
    ]:
        change()
        result = project.doit(FIRMWARE, BINARY)
        assert (result.built, result.cached) == ({FIRMWARE, BINARY}, set())
        assert result.reason(FIRMWARE) == result.reason(BINARY) == reason
    assert project.doit(FIRMWARE, BINARY).built == set()


def test_equal_wrappers_in_other_places_share_results(project):
    project.add_model("a")
    project.write("wrapper", 'exec cc "$@"')
    project.write("flags", "-g0")
    project.env["CC"] = "sh wrapper @flags"
    project.doit(FIRMWARE)
    other = project.clone("other")
    other.env["CC"] = f"sh {other / 'wrapper'} @{other / 'flags'}"
    assert FIRMWARE in other.doit(FIRMWARE).cached


@pytest.mark.parametrize("command", ["cc @outer", "cc -specs=inner", "cc -include inner", "env inner"])
def test_a_file_behind_the_compilers_arguments(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", command)
    (tmp_path / "outer").write_text(f"@{tmp_path / 'inner'} @outer")
    fingerprints = []
    for content in ("-O1", "-O2", "-O1"):
        (tmp_path / "inner").write_text(content)
        fingerprints.append(Versions(Digests(None)).tool("cc"))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


def test_a_compiler_that_python_runs_as_a_module(project):
    def install(version, text):
        project.write("lib/packer/__init__.py", "")
        project.write("lib/packer/__main__.py", f"import sys\nopen(sys.argv[1], 'w').write({text!r})")
        project.write("lib/model_packer.dist-info/METADATA", f"Name: model-packer\nVersion: {version}\n")
        project.write("lib/model_packer.dist-info/RECORD", "packer/__init__.py,,\n")

    command = "['{python}', -m, packer, '{out}/result', '@{project}/flags']"
    project.write("edgebuild.yml", f"platforms:\n  packed: {{command: {command}, outputs: [result]}}")
    project.add_model("a", "platforms: [packed]\nboards: []")
    project.write("flags", "")
    install(1, "first")
    other = project.clone("other")
    for clone in (project, other):
        clone.import_first_from("lib")
    project.doit()
    assert "compile:a@packed" in other.doit().cached
    for change, reason in [
        (lambda: install(2, "first"), "tool module packer changed"),
        (lambda: install(2, "second edition"), "tool module packer changed"),
        (lambda: project.write("flags", "--small"), "flags changed"),
    ]:
        change()
        result = project.doit()
        assert (result.built, result.reason("compile:a@packed")) == ({"compile:a@packed"}, reason)
    assert (project / "build/compile/a/packed/result").read_text() == "second edition"


def test_other_ways_to_run_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    for command in (["doit"], ["python", "-X", "utf8", "-m", "doit.api"], ["{python}", "-B", "-mdoit"]):
        assert locate(OutsideCompiler(command, ["*"])).packages == ("module doit",), command
    assert locate(OutsideCompiler(["{python}", "pack.py", "-m", "small"], ["*"])).packages == ()
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/pack.py").touch()
    own = OutsideCompiler(["{python}", "-m", "pack"], ["*"], env={"PYTHONPATH": "{project}/tools"})
    assert list(locate(own).files.values()) == ["tools/pack.py"]


def test_hard_linked_weights_are_read_like_any_others(project, tmp_path):
    project.add_model_with_weights("a", "boards: []\nplatforms: []")
    os.link(project / "cases/a/w.bin", tmp_path / "second name")
    project.doit()
    samples = np.load(project / "build/reference/a/samples.npz")
    sums = samples["input_0"].sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(samples["output_0"], np.repeat(sums, 4, axis=-1), atol=1e-5)


def test_weights_that_become_a_symbolic_link_fail_as_in_a_clean_build(project, tmp_path):
    project.add_model_with_weights("a", "boards: []\nplatforms: []")
    project.doit("inspect")
    moved = shutil.move(project / "cases/a/w.bin", tmp_path)
    (project / "cases/a/w.bin").symlink_to(moved)
    assert "regular file inside the model's folder" in project.doit("inspect", status=1).reason("inspect:a")


def test_a_list_of_installed_files_is_stored_once_and_while_it_is_used(tmp_path):
    state = State(str(tmp_path / "state"))
    lists = FileLists(state)
    used = lists.add({"/math.h": "1"})
    state.set("task", "_values_:", {"installed": used})
    assert lists.add({"/math.h": "1"}) == used
    lists.add({"/math.h": "2"})
    newest = lists.add({"/math.h": "3"})
    assert state.records().keys() == {"task", used, newest}
    state.dump()
