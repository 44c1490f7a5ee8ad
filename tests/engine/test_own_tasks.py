"""Tasks in dodo.py whose inputs change under them, or that start edgebuild again."""

import sys

import pytest

from edgebuild.plan.stages import LAYERS
from tests.support.project import wait_until
from tests.support.services import PROGRAMS

DOIT = [sys.executable, "-m", "doit"]


def add_task(project, name, *actions, **more):
    project.extend_dodo(f"def task_{name}():\n    return {dict(actions=list(actions), **more)!r}\n")


@pytest.mark.parametrize(
    ("action", "kept"),
    [
        ("cp in out; [ -e once ] || echo new > in", "new\n"),
        ("[ -e once ] || echo new > in; cp in out; [ -e once ] || echo old > in", "old\n"),
    ],
    ids=["saved", "saved and reverted"],
)
def test_an_input_saved_while_the_task_runs_is_built_next_time(project, action, kept):
    project.write("in", "old\n")
    add_task(project, "copy", action, "touch once", file_dep=["in"], targets=["out"])
    assert project.doit("copy").warnings == ["in changed while copy ran; run doit again"]
    assert project.doit("copy").built == {"copy"}
    assert (project / "out").read_text() == kept
    assert project.doit("copy").built == set()


def test_linking_an_input_is_no_change(project):
    project.write("in", "old\n")
    add_task(project, "link", "ln in out", file_dep=["in"], targets=["out"])
    assert project.doit("link").warnings == []
    assert project.doit("link").built == set()


def test_a_task_can_export_a_case(project):
    project.add_model("a", "platforms: []")
    add_task(project, "ship", [str(PROGRAMS / "edgebuild"), "export", "a", "shipped"])
    result = project.doit("-n", "1", "ship", "firmware")
    assert (project / "shipped/a.c").read_text() == (project / "build/codegen/a/host/a.c").read_text()
    assert result.built == {"ship"}
    assert result.having("fresh") == {"inspect:a", "codegen:a@host", "firmware:a@host"}


def test_a_task_can_run_doit_while_steps_are_under_way(project):
    for name in "ab":
        project.add_profile(name)
    project.replace_stage(LAYERS, "print(*job.inputs, file=open('ran', 'a'))\ntime.sleep(0.3)\nreal(job)")
    add_task(project, "inner", [*DOIT, "models"], "test ! -e build/report.json -a ! -e build/junit.xml")
    add_task(project, "outer", [*DOIT, "inner"])
    assert project.doit("-n", "2", "layers:a", "outer", "models").built == {"layers:a", "outer"}
    assert len((project / "ran").read_text().splitlines()) == 2
    assert project.doit("models").built == set()


def test_a_stranger_waits_while_the_folder_is_lent(project):
    project.add_profile("a")
    add_task(project, "slow", "touch waiting; until [ -e go ]; do sleep 0.02; done", [*DOIT, "layers"])
    first = project.start("slow")
    wait_until((project / "waiting").exists)
    second = project.start("layers")
    assert "waiting for it" in second.stdout.readline()
    project.write("go", "")
    project.finish(first, 0)
    assert "0 built, 1 fresh" in project.finish(second, 0).output


def test_a_task_that_would_start_itself_fails(project):
    add_task(project, "again", DOIT)
    assert "have it name the tasks that it needs" in project.doit(status=1).reason("again")


def test_a_doit_that_no_action_started_is_refused(project):
    project.extend_dodo(
        f"import subprocess\ndef task_early():\n    subprocess.run({DOIT!r})\n    return {{'actions': []}}\n"
    )
    assert "only the `actions` of a task in dodo.py can start another" in project.doit().output
