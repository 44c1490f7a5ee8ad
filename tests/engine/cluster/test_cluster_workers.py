"""Workers that die, do not fit, come late, or serve a board."""

import re
import shutil
import signal

import psutil
import pytest

from edgebuild.plan.stages import CODEGEN, LAYERS
from tests.support.project import REPOSITORY, small_tflite, wait_until
from tests.support.services import HOST, Dask, free_ports, tls_variables
from tests.support.toolchain import installed_board

STALL = "open(os.environ['EDGEBUILD_TEST_PROJECT'] + '/stalled', 'w').close()\ntime.sleep(600)"


@pytest.fixture
def cluster(project, tmp_path):
    dask = Dask(tmp_path / "cluster")
    project.write("edgebuild.yml", f"cluster: {dask.address}\n")
    yield dask
    dask.stop()


def wait_briefly(project, cluster, more=""):
    project.write("edgebuild.yml", f"cluster: {{address: '{cluster.address}', wait: 1 s}}\n{more}")


@pytest.mark.long
def test_a_worker_is_killed_in_mid_build(project, cluster):
    installed_board("qemu-m4")
    for seed in range(4):
        project.add_model(f"m{seed}", "boards: [qemu-m4]\nplatforms: []\ntrials: 2", small_tflite(seed))
    doomed = cluster.machine("doomed")
    doomed.replace_stage(CODEGEN, STALL)
    for name in ("doomed", "spared"):
        cluster.add_worker(name)
    cluster.wait_for("doomed", "spared")
    build = project.start()
    wait_until((doomed / "stalled").exists)
    doomed.process.kill()
    result = project.finish(build, 0)

    local = project.clone("local")
    assert result.built == local.doit("cluster=off").built and project.outputs() == local.outputs()
    assert {project.worker_of(name) for name in result.built if name.startswith("codegen")} == {"spared"}
    assert result.warnings == []
    wait_until(lambda: not doomed.processes(), 10)


def runs_stages(process):
    try:
        return "serve(" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # it has ended since it was listed
        return False


@pytest.mark.long
def test_losing_doit_the_last_worker_and_the_scheduler(project, cluster):
    project.add_profile("a")
    cluster.machine("only").replace_stage(LAYERS, STALL)
    worker = cluster.add_worker("only")  # doit does not wait for it to be there

    def stalled_build():
        (worker / "stalled").unlink(missing_ok=True)
        build = project.start("layers")
        wait_until((worker / "stalled").exists)
        return build

    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        (build := stalled_build()).send_signal(number)
        project.finish(build, status)
        wait_until(lambda: not any(map(runs_stages, worker.processes())), 20)

    wait_briefly(project, cluster)
    build = stalled_build()
    worker.process.kill()
    assert "has no workers" in project.finish(build, 1).reason("layers:a")

    cluster.add_worker("only")
    cluster.wait_for("only")
    build = stalled_build()
    cluster.machine("scheduler").process.kill()
    assert re.search("was lost|has no workers", project.finish(build, 1).reason("layers:a"))


@pytest.mark.long
def test_a_step_that_kills_its_workers_is_given_up(project, cluster):
    project.add_profile("a")
    cluster.machine("w").replace_stage(LAYERS, "os.kill(os.getppid(), signal.SIGKILL)\ntime.sleep(60)")
    cluster.add_worker("w", "--nanny")
    result = project.doit(status=1)
    assert "its worker failed 4 times" in result.reason("layers:a")
    assert result.built == {"models", "device_types"}


@pytest.mark.long
def test_only_a_worker_with_the_same_tools_gets_a_step(project, cluster):
    for seed in range(3):
        project.add_model(f"m{seed}", "platforms: []", small_tflite(seed))
    cluster.machine("other-cc").wrap_tool("cc", 'exec $REAL "$@"')
    edited = cluster.machine("other-code")
    shutil.copytree(REPOSITORY / "edgebuild", edited / "lib/edgebuild")
    edited.write("lib/edgebuild/table.py", (REPOSITORY / "edgebuild/table.py").read_text() + "#\n")
    edited.import_first_from("lib")
    bare = cluster.machine("bare")
    bare.write("lib/sitecustomize.py", "import sys\nsys.modules['edgebuild'] = None\n")
    bare.import_first_from("lib")
    for name in (names := ("other-cc", "other-code", "bare")):
        cluster.add_worker(name)
    cluster.wait_for(*names)
    wait_briefly(project, cluster)

    result = project.doit("firmware", status=1)
    assert result.failed == {f"firmware:m{seed}@host" for seed in range(3)}
    assert {project.worker_of(name) for name in result.built} == {"other-cc"}
    for reason in (
        "other-cc has another build of cc",
        "other-code has another build of edgebuild",
        "not run this edgebuild",
    ):
        assert reason in result.reason("firmware:m0@host")

    shutil.copy(REPOSITORY / "edgebuild/table.py", edited / "lib/edgebuild")
    assert "changed since the worker started" in project.doit("firmware", status=1).reason("firmware:m0@host")
    (cluster.machine("other-cc") / "bin/cc").unlink()
    assert project.doit("firmware").built == result.failed


def test_a_result_is_not_taken_from_a_tool_that_was_replaced_meanwhile(project, cluster):
    project.add_model("a", "platforms: []")
    script = 'case "$UPGRADE $*" in 1*harness.c*) echo "# newer" >> "$0" ;; esac\nexec $REAL "$@"'
    for machine in (project, cluster.machine("w")):
        machine.wrap_tool("cc", script)
    machine.env["UPGRADE"] = "1"
    cluster.add_worker("w")
    cluster.wait_for("w")
    wait_briefly(project, cluster)
    assert "w has another build of cc" in project.doit("firmware", status=1).reason("firmware:a@host")


@pytest.mark.long
def test_a_lab_machine_serves_its_board(project, cluster, riot, bench):
    boards = f"boards:\n  bench: {{port: {bench.port}}}\n"
    for seed in range(3):
        project.add_model(f"m{seed}", "boards: [bench]\nplatforms: []\ntrials: 2", small_tflite(seed))
    for name in ("desk", "lab"):
        machine = cluster.machine(name)
        machine.env["RIOTBASE"] = str(shutil.copytree(riot, machine / "RIOT"))
    cluster.machine("lab").wrap_tool("make", 'exec $REAL "$@"')  # as on another kind of processor
    cluster.add_worker("desk")
    cluster.wait_for("desk")
    wait_briefly(project, cluster, boards)
    result = project.doit("hardware=yes", status=1)
    assert "desk lacks the resource board:bench" in result.reason("evaluate:m0@bench") and not bench.commands

    cluster.add_worker("lab", "--resources", "board:bench=1", threads=3)
    cluster.wait_for("lab")
    assert project.doit("hardware=yes").built == result.failed and len(result.failed) == 3
    assert bench.commands == ["flash", "reset"] * 3
    for name in result.failed:
        assert project.worker_of(name) == "lab"
    assert not any("waiting for" in log.read_text() for log in project.folder.glob("build/logs/evaluate/*/*"))

    source = riot / "core/board.c"
    source.write_text(source.read_text().replace("USEC 25", "USEC 26"))
    reason = project.doit("firmware:m0@bench", status=1).reason("firmware:m0@bench")
    assert f"desk has another {source}" in reason and "lab has another build of make" in reason


def test_the_layer_behind_a_mismatch_is_found_on_a_worker(project, cluster):
    installed_board("qemu-m4")
    project.add_model(
        "a", "platforms: []\nboards: [qemu-m4]", (REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes()
    )
    spoil = r"s/^\(    eb_max_pool_[12](.*, \(EB_AT([0-9]*)\));\)/\1 memset(\2, 70, 8);/"
    for machine in (project, cluster.machine("w")):
        machine.wrap_tool("arm-none-eabi-gcc", f"sed -i '{spoil}' model/a.c 2>/dev/null\nexec $REAL \"$@\"")
    cluster.add_worker("w", threads=2)
    assert "the first layer that differs is 'conv1.pool'" in project.doit(status=1).reason(
        "evaluate:a@qemu-m4"
    )
    assert project.worker_of("evaluate:a@qemu-m4") == "w"


def test_without_a_scheduler_or_dask(project):
    project.add_profile("a")
    project.write("edgebuild.yml", f"cluster: {{address: '{HOST}:{free_ports(1)[0]}', wait: 1 s}}")
    result = project.doit(status=1)
    assert "cannot be reached" in result.reason("layers:a") and result.output.count("error in") == 1
    assert "must be a Dask scheduler's address" in project.doit("cluster=yes", status=3).output
    project.write("hooks/sitecustomize.py", "import sys\nsys.modules['distributed'] = None\n")
    project.import_first_from("hooks")
    assert "needs the extra `cluster`" in project.doit(status=1).reason("layers:a")
    project.doit("cluster=off")
    assert project.doit().built == set()


@pytest.mark.long
def test_tls_as_the_docs_set_it_up(project, tmp_path):
    env = tls_variables(tmp_path)
    dask = Dask(tmp_path / "cluster", "tls", env)
    try:
        dask.add_worker("w")
        dask.wait_for("w")
        project.add_profile("a")
        project.write("edgebuild.yml", f"cluster: {{address: '{dask.address}', wait: 2 s}}")
        project.env.update({name: value for name, value in env.items() if "CLIENT" not in name})
        assert "cannot be reached" in project.doit(status=1).reason("layers:a")
        project.env.update(env)
        assert "layers:a" in project.doit().built and project.worker_of("layers:a") == "w"
    finally:
        dask.stop()
