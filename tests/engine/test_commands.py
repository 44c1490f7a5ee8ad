"""Selecting tasks, and doit's commands other than a plain run."""

import os
import shutil
import signal
import sys

import pexpect
import pytest

from tests.support.project import profile, small_tflite, wait_until


def test_selectors(project):
    for case in ("g/a", "g/[b]", "lr=1"):
        project.add_profile(case)
    assert project.doit("layers:g/[b]*").built == {"layers:g/[b]"}
    assert project.doit("layers:lr%3D1").built == {"layers:lr%3D1"}
    assert project.doit("layers").built == {"layers:g/a"}
    assert project.doit("build/models.yml").built == {"models"}
    assert project.doit("-a", "layers:g/*").built == {"layers:g/a", "layers:g/[b]"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["*@hots"], "no task matches '*@hots'; did you mean '*@host'?"),
        (["evaluate:kws"], "did you mean 'evaluate:kws@*'?"),
        (["evalute"], "did you mean 'evaluate'?"),
        (["kws"], "did you mean '*:kws*'?"),
        (["trials=3"], "unknown variable 'trials'"),
        (["inspect:a=b"], "inspect:a%3Db"),
        (["evaluate", "-n", "2"], "must come before"),
        (["why", "inspect:kw"], "did you mean 'inspect:kws'?"),
        (["info", "inspect:kw"], "did you mean 'inspect:kws'?"),
        (["clean", "*@hots"], "did you mean '*@host'?"),
        (["forget", "*@hots"], "did you mean '*@host'?"),
        (["watch", "*@hots"], "did you mean '*@host'?"),
        ([""], "an argument is empty"),
    ],
)
def test_a_mistake_on_the_command_line_runs_nothing(project, arguments, message):
    project.add_model("kws")
    result = project.doit(*arguments, status=None)
    assert result.status != 0
    assert message in result.output
    assert project.outputs() == {}


def test_a_variable_that_dodo_reads_is_known(project):
    project.extend_dodo("import doit\nassert doit.get_var('colour', 'red') in ('red', 'blue')\n")
    project.doit("colour=blue")
    assert "did you mean 'colour'?" in project.doit("color=blue", status=3).output
    assert "color" in project.json("build/report.json")["error"]


@pytest.mark.parametrize("selector", ["evaluate", "evaluate:a@host", "*@qemu-m4", "compile:*"])
def test_no_selection_passes_over_a_broken_case(project, selector):
    project.add_model("a", "trails: 1")
    assert "unknown key 'trails'" in project.doit(selector, status=1).reason("inspect:a")


def test_why_names_causes_and_runs_nothing(project):
    project.add_model("a")
    project.add_profile("p")
    assert "inspect:a will run\n  no earlier result" in project.doit("why").output
    assert not (project / "build").exists()
    project.doit()
    assert project.doit("why").output == "Tasks: 0 will run, 0 may run, 9 up to date\n"

    before = project.outputs()
    project.add_model("a", content=small_tflite(1))
    output = project.doit("why", "evaluate:a@host").output
    assert "codegen:a@host will run\n  cases/a/model.tflite changed" in output
    assert (
        "evaluate:a@host may run\n  if firmware:a@host gives a new result (cases/a/model.tflite changed)"
        in output
    )
    assert "compile" not in output
    assert "model.tflite changed" in project.doit("info", "evaluate:a@host", status=1).output
    listed = {line.split()[1]: line[0] for line in project.doit("list", "--all", "-s").output.splitlines()}
    assert (listed["evaluate:a@host"], listed["layers:p"]) == ("R", "U")
    assert project.outputs() == before


def test_forget_and_ignore(project):
    for name in "ab":
        project.add_profile(name)
    project.doit()
    project.doit("forget", "*:a")
    assert project.doit().built == {"layers:a"}
    project.doit("ignore", "layers:b")
    assert project.doit(status=1).having("skipped") == {"layers:b", "models", "device_types"}
    project.doit("forget")
    assert len(project.doit().built) == 4


def test_clean_removes_what_edgebuild_wrote_and_nothing_else(project):
    for name in ("a", "old", "g/b"):
        project.add_profile(name)
    project.doit()
    mine = ["build/layers/a/mine.txt", "build/layers/old/mine.txt", "build/logs/mine.log", "build/mine.bin"]
    for path in mine:
        project.write(path, "mine")
    project.write("cases/a/profiler_results.yml", profile("a", 7.5))
    shutil.move(project / "cases/old", project / "cases/new")
    result = project.doit()
    assert "layers:old" not in result.tasks
    assert "doit clean --removed" in result.output

    before = project.outputs()
    project.doit("clean", "--dry-run")
    assert project.outputs() == before
    project.doit("clean", "--removed")
    assert before.keys() - project.outputs().keys() == {"layers/old/layers.json"}
    project.doit("clean", "layers:g/b")
    assert not (project / "build/layers/g").exists()
    shutil.rmtree(project / "cases/new")
    project.doit("clean")
    left = (
        file for file in (project / "build").rglob("*") if file.is_file() and ".edgebuild" not in file.parts
    )
    assert sorted(str(file.relative_to(project.folder)) for file in left) == mine


def test_watch_builds_after_each_save(project):
    def merged():
        file = project / "build/models.yml"
        return file.read_text() if file.exists() else ""

    project.write("outside/p.yml", profile("a"))
    project.write("cases/a/case.yml", "profiles: {../../outside/p.yml: }")
    process = project.start("watch", "-n", "1")
    wait_until(lambda: "1.5" in merged())
    project.write("outside/p.yml", profile("a", 7.5))
    wait_until(lambda: "7.5" in merged())
    project.write("cases/a/case.yml", "[")
    wait_until(lambda: merged() == "{}\n")
    project.add_profile("later")
    wait_until(lambda: "later" in merged())
    process.send_signal(signal.SIGTERM)
    project.finish(process, 143)
    wait_until(lambda: not project.processes(), 10)


def test_without_the_arm_tools_host_still_builds(project):
    (project / "bin").mkdir()
    for tool in ("cc", "as", "ld", "make", "sh", "test"):
        (project / "bin" / tool).symlink_to(shutil.which(tool))
    project.env["PATH"] = str(project / "bin")
    project.add_model("a")
    assert "every tool they need" in project.doit("doctor").output

    project.write("cases/a/case.yml", "boards: [host, qemu-m4]")
    doctor = project.doit("doctor", status=1).output
    assert "The cases need arm-none-eabi-gcc, qemu-system-arm." in doctor
    assert "install gcc-arm-none-eabi libnewlib-arm-none-eabi" in doctor
    result = project.doit(status=1)
    assert {"compile:a@host", "evaluate:a@host"} <= result.built
    assert "install gcc-arm-none-eabi" in result.reason("firmware:a@qemu-m4")
    assert result.reason("evaluate:a@qemu-m4") == "firmware:a@qemu-m4 failed"


def test_live_progress_at_a_terminal_and_plain_lines_elsewhere(project):
    project.add_profile("[red]a")
    env = {
        **{key: value for key, value in project.env.items() if key not in ("CI", "NO_COLOR")},
        "TERM": "xterm",
    }
    screen, status = pexpect.run(
        f"{sys.executable} -m doit", cwd=project.folder, env=env, withexitstatus=True, encoding="utf-8"
    )
    assert status == 0
    assert "\x1b[?25l" in screen
    assert "\x1b[?25h" in screen  # the cursor is back
    assert "3/3" in screen
    plain = project.doit("-a").output
    assert plain.startswith("built   layers:[red]a")
    assert "\x1b" not in plain


def test_doits_other_reporters(project):
    project.add_profile("a")
    result = project.doit("-r", "json")
    assert result.output.startswith('{"tasks"')
    assert result.built == {"layers:a", "models", "device_types"}


def test_missing_settings_are_named(project):
    os.unlink(project / "doit.cfg")
    assert "edgebuild init" in project.doit(status=3).output


def test_a_run_leaves_garbage_collection_on(project):
    project.add_profile("a")
    project.extend_dodo("import atexit, gc\natexit.register(lambda: print('collecting:', gc.isenabled()))\n")
    for built in ({"layers:a", "models", "device_types"}, set()):
        result = project.doit()
        assert result.built == built
        assert "collecting: True" in result.output
