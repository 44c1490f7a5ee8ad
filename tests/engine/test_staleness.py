"""Every way in which stock doit takes a wrong output for up to date, against the real doit."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

from edgebuild.plan.stages import LAYERS
from tests.support.project import profile, small_tflite, wait_until

LAYERS_JSON = "build/layers/a/layers.json"
WRITE_HALF_AND_WAIT = (
    "(job.out / 'layers.json').write_text('{')\nopen('waiting', 'w').close()\ntime.sleep(600)"
)


def memory(project):
    return yaml.safe_load((project / "build/models.yml").read_text())["a"]["mem_MB"][0]


def stages(names):
    return {name.partition(":")[0] for name in names}


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: text.replace("1.5", "9.5")], ids=["cut", "edit"]
)
def test_a_damaged_output_is_rebuilt_and_never_used(project, damage):
    project.add_profile("a")
    project.doit()
    project.write(LAYERS_JSON, damage((project / LAYERS_JSON).read_text()))
    result = project.doit()
    assert result.built == {"layers:a"}
    assert result.reason("layers:a") == "output layers.json was changed"
    assert memory(project) == 1.5


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_rebuild_leaves_no_half_written_output(project, number):
    project.add_profile("a")
    project.doit()
    before = project.outputs()
    (project / LAYERS_JSON).unlink()
    project.replace_stage(LAYERS, WRITE_HALF_AND_WAIT)
    process = project.start()
    wait_until((project / "waiting").exists)
    process.send_signal(number)
    project.finish(process)
    assert not (project / LAYERS_JSON).exists()
    project.restore_stage()
    assert project.doit().built == {"layers:a"}
    assert project.outputs() == before


def test_an_edit_that_is_built_killed_and_reverted(project):
    project.add_profile("a")
    project.doit()
    before = project.outputs()
    state = shutil.copy(project / "build/.edgebuild/state.sqlite", project / "saved")
    project.add_profile("a", memory=7.5)
    project.doit()
    shutil.copy(state, project / "build/.edgebuild/state.sqlite")  # as if killed just before each commit
    project.add_profile("a")
    project.doit()
    assert project.outputs() == before


@pytest.mark.parametrize("reverted", [False, True])
def test_an_input_edited_while_its_task_runs(project, reverted):
    project.add_profile("a")
    edit = "open('cases/a/profiler_results.yml', 'w').write({!r})".format
    lines = (
        [edit(profile("a", 7.5)), "real(job)", edit(profile("a"))]
        if reverted
        else ["real(job)", edit(profile("a", 7.5))]
    )
    project.replace_stage(LAYERS, "\n".join(lines))
    assert "changed while layers:a ran" in project.doit().output
    project.restore_stage()
    project.doit()
    assert memory(project) == (1.5 if reverted else 7.5)


@pytest.mark.parametrize("value", [7.5, 7.625], ids=["same size", "other size"])
def test_a_change_with_the_modification_time_restored(project, value):
    file = project.add_profile("a")
    project.doit()
    before = file.stat()
    project.add_profile("a", memory=value)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.doit()
    assert memory(project) == value


def test_a_stage_that_does_not_write_its_output_fails(project):
    project.add_profile("a")
    project.replace_stage(LAYERS, "pass")
    assert "not its declared outputs" in project.doit(status=1).reason("layers:a")


def test_an_unchanged_output_stops_the_rebuild(project):
    project.add_model("a")
    project.doit()
    project.add_model("a", content=small_tflite() + bytes(16))
    assert stages(project.doit().built) == {"inspect", "reference", "compile", "codegen"}


@pytest.mark.long
def test_another_compiler_rebuilds_what_it_compiles(project):
    project.add_model("a")
    project.write("version", "cc 1")
    project.wrap_tool(
        "cc", f'if [ "$1" = --version ]; then cat "{project / "version"}"; else exec $REAL "$@"; fi'
    )
    project.doit()
    project.write("version", "cc 2")
    result = project.doit()
    assert result.reason("compile:a@host") == result.reason("firmware:a@host") == "tool cc changed"
    assert not stages(result.built) & {"inspect", "reference", "codegen"}


def test_external_weights_are_inputs(project):
    project.add_model_with_weights("a", "")
    project.doit("reference")
    before = np.load(project / "build/reference/a/samples.npz")["output_0"]
    project.write("cases/a/w.bin", np.full(16, 2, np.float32).tobytes())
    assert project.doit("reference").reason("reference:a") == "cases/a/w.bin changed"
    np.testing.assert_allclose(np.load(project / "build/reference/a/samples.npz")["output_0"], 2 * before)
    (project / "cases/a/w.bin").unlink()
    assert "w.bin" in project.doit("reference", status=1).reason("inspect:a")


def test_checking_imports_nothing_heavy(project):
    project.add_model("a")
    project.doit()
    for command in ([], ["list"], ["why"]):
        trace = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "doit", *command],
            cwd=project.folder,
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
        assert "edgebuild.plan" in imported
        assert not imported & {
            "numpy",
            "onnx",
            "tvm",
            "rich",
            "jinja2",
            "edgebuild.engine.workers",
            "fsspec",
            "distributed",
        }
