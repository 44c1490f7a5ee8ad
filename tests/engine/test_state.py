"""Finished work survives signals, other runs and damage to the state."""

import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from edgebuild.plan.stages import LAYERS
from tests.support.project import wait_until

STATE = "build/.edgebuild/state.sqlite"
WAIT_IN_B = """
if 'cases/b/profiler_results.yml' in job.inputs:
    open('waiting', 'w').close()
    while not os.path.exists('go'):
        time.sleep(0.02)
real(job)
"""


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_signal_keeps_what_was_finished(project, number, status):
    for name in "abc":
        project.add_profile(name)
    project.replace_stage(LAYERS, WAIT_IN_B)
    process = project.start("-n", "1")
    wait_until((project / "waiting").exists)
    os.killpg(process.pid, number)  # as a terminal or a CI runner does
    stopped = project.finish(process, status)
    if number != signal.SIGKILL:
        assert (stopped.built, stopped.reason("layers:b")) == ({"layers:a"}, "interrupted")
        assert project.json("build/report.json")["succeeded"] is False
    project.restore_stage()
    assert project.doit().built == {"layers:b", "layers:c", "models", "device_types"}


def test_a_kill_in_the_middle_of_a_write(project):
    project.add_profile("a")
    project.doit()
    dying = (
        f"import os, sqlite3; db = sqlite3.connect('{STATE}'); db.execute('PRAGMA cache_size = 1');"
        "db.execute('UPDATE tasks SET value = zeroblob(1000000)'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", dying], cwd=project.folder).returncode == -9
    assert project.doit().built == set()


def test_a_second_run_waits_for_the_first(project):
    project.add_profile("b")
    project.write("cases/bad/profiler_results.yml", "[")
    project.replace_stage(LAYERS, WAIT_IN_B)
    first = project.start()
    wait_until((project / "waiting").exists)
    second = project.start()
    assert "waiting for it" in second.stdout.readline()
    assert "layers:b will run" in project.doit("why").output  # looking needs no lock
    project.write("go", "")
    assert "Tasks: 3 built, 1 failed" in project.finish(first, 1).output
    assert "Tasks: 0 built, 3 fresh, 1 failed" in project.finish(second, 1).output


def run_sql(statement):
    def damage(file):
        with sqlite3.connect(file) as database:
            database.execute(statement)
        database.close()

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: os.truncate(file, file.stat().st_size // 2),
        lambda file: os.truncate(file, 0),
        lambda file: file.write_bytes(os.urandom(9000)),
        run_sql("UPDATE tasks SET value = '{broken'"),
        run_sql("UPDATE tasks SET value = '[]'"),
        run_sql("DROP TABLE digests"),
        run_sql("PRAGMA user_version = 99"),
    ],
    ids=["truncated", "empty", "noise", "not JSON", "not a record", "no table", "other format"],
)
@pytest.mark.long
def test_unreadable_state_is_discarded_with_a_notice(project, damage):
    project.add_profile("a")
    project.doit()
    damage(project / STATE)
    result = project.doit()
    assert result.output.count("notice: discarding") == 1
    assert result.built == {"layers:a", "models", "device_types"}
    assert "notice" not in (again := project.doit()).output
    assert again.built == set()


def test_a_record_of_the_wrong_shape_rebuilds_its_task(project):
    project.add_profile("a")
    project.doit()
    run_sql("""UPDATE tasks SET value = '{"_values_:": {"inputs": 3}}' WHERE key = 'layers:a'""")(
        project / STATE
    )
    assert project.doit().built == {"layers:a"}


def test_remembered_settings_follow_their_file(project):
    project.add_model("a", "trials: 5")
    project.doit("inspect")
    file = project / "cases/a/case.yml"
    before = file.stat()
    file.write_text(file.read_text().replace("trials: 5", "trials: x"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    error = project.doit(status=1).reason("inspect:a")
    assert error.startswith("cases/a/case.yml:1: trials must be")
    assert project.doit(status=1).reason("inspect:a") == error
    run_sql("UPDATE digests SET value = value || ']' WHERE key = 'derived from cases/a/case.yml'")(
        project / STATE
    )
    assert project.doit(status=1).reason("inspect:a") == error


def test_a_value_that_cannot_be_stored_fails_one_task(project):
    for name in "ab":
        project.add_profile(name)
    project.extend_dodo("def task_mine():\n    return {'actions': [lambda: {'value': object()}]}\n")
    project.replace_stage(
        LAYERS, "real(job)\nif 'cases/a/profiler_results.yml' in job.inputs:\n    job.figures['x'] = {1j}"
    )
    result = project.doit(status=1)
    assert result.failed == {"mine", "layers:a"}
    assert project.doit(status=1).having("fresh") == {"layers:b", "models", "device_types"}


def test_a_typo_in_the_settings_hides_outputs_but_costs_no_work(project):
    project.add_model("a", "trials: 2")
    project.doit()
    before = project.outputs()
    project.write("cases/a/case.yml", "trails: 2")
    assert project.doit(status=1).failed == {"inspect:a"}
    assert sorted(project.outputs()) == ["device_types.yml", "models.yml"]
    project.write("cases/a/case.yml", "trials: 2")
    assert project.doit().built == set()
    assert project.outputs() == before
