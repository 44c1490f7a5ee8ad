"""What goes wrong inside a worker costs one task, and no process outlives the build."""

import contextlib
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from edgebuild.plan.stages import LAYERS
from tests.support.project import wait_until
from tests.support.toolchain import installed_board


def in_a(code):
    return f"if 'cases/a/profiler_results.yml' in job.inputs:\n    {code}\nreal(job)"


@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "lack of memory"),
        ("bytearray(2**60)", "ran out of memory"),
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(0)", "worker"),
        ("job.figures['f'] = lambda: 0", "internal error"),
        ("raise KeyError('x')", "internal error: KeyError"),
        (
            "from edgebuild import process; process.run(['sh', '-c', 'kill -SEGV $$'], job.work)",
            "sh was ended by signal 11",
        ),
    ],
)
def test_a_mishap_fails_one_task(project, code, message, workers):
    for name in "abc":
        project.add_profile(name)
    project.replace_stage(LAYERS, in_a(code))
    result = project.doit("-n", workers, status=1)
    assert message in result.reason("layers:a")
    assert result.built == {"layers:b", "layers:c", "models", "device_types"}


def test_the_time_limit_ends_a_task_and_its_children(project):
    for name in "ab":
        project.add_profile(name)
    project.write("cases/a/case.yml", "timeout: 1 s")
    project.replace_stage(LAYERS, in_a("os.system('trap \"\" TERM HUP INT; sleep 600')"))
    result = project.doit(status=1)
    assert "time limit of 1 s" in result.reason("layers:a")
    assert result.built == {"layers:b", "models", "device_types"}
    wait_until(lambda: not project.processes(), 10)


def test_output_stays_with_its_task(project):
    for name in "abcd":
        project.add_profile(name)
    project.replace_stage(
        LAYERS,
        "for _ in range(20):\n    print(*job.inputs); os.system('echo child'); time.sleep(0.005)\nreal(job)",
    )
    assert "child" not in project.doit("-n", "2").output
    for name in "abcd":
        lines = (project / f"build/logs/layers/{name}/layers.log").read_text().splitlines()
        assert sorted(lines) == [f"cases/{name}/profiler_results.yml"] * 20 + ["child"] * 20


def test_workers_are_warm_and_side_by_side(project):
    for name in "abcdef":
        project.add_profile(name)
    meet = (
        "open(f'pid{os.getpid()}', 'w').close()\n"
        "while len([n for n in os.listdir() if n.startswith('pid')]) < 2:\n    time.sleep(0.01)"
    )
    project.replace_stage(LAYERS, f"{meet}\nreal(job)")
    project.doit("-n", "2")
    assert len(list(project.folder.glob("pid*"))) == 2


def emulator(project):
    with contextlib.suppress(psutil.NoSuchProcess):
        return next((process for process in project.processes() if "mps2-an386" in process.cmdline()), None)


def as_nohup_does():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


@pytest.mark.long
@pytest.mark.parametrize(
    ("number", "prepare"),
    [(signal.SIGINT, None), (signal.SIGTERM, None), (signal.SIGKILL, None), (signal.SIGTERM, as_nohup_does)],
)
def test_a_signal_to_doit_alone_ends_the_emulator(project, number, prepare):
    installed_board("qemu-m4")
    project.add_model("a", "boards: [qemu-m4]\nplatforms: []")
    project.wrap_tool(
        "qemu-system-arm", '[ "$1" = --version ] || set -- -S "$@"\nexec $REAL "$@"'
    )  # never starts
    process = project.start(preexec_fn=prepare)
    wait_until(lambda: emulator(project))
    process.send_signal(number)
    wait_until(lambda: not project.processes(), 10)
    assert project.finish(process).status != 0


def test_a_killed_worker_takes_its_emulator_along(project):
    installed_board("qemu-m4")
    project.add_model("a", "boards: [qemu-m4]\nplatforms: []")
    project.wrap_tool("qemu-system-arm", '[ "$1" = --version ] || set -- -S "$@"\nexec $REAL "$@"')
    process = project.start()
    ancestors = wait_until(lambda: emulator(project)).parents()
    next(parent for parent in ancestors if parent.ppid() == process.pid).kill()
    assert project.finish(process, 1).failed == {"evaluate:a@qemu-m4"}
    wait_until(lambda: not project.processes(), 10)


def test_tasks_of_the_users_own(project):
    project.add_profile("a")
    project.extend_dodo(
        "import sys\n"
        "def task_quit():\n    return {'actions': [lambda: sys.exit(0)]}\n"
        "def task_idle():\n    return {'actions': [lambda: True], 'targets': ['never']}\n"
        "def task_copy():\n"
        "    text = lambda: open('build/models.yml').read()\n"
        "    return {'actions': [lambda: open('copy', 'w').write(text()) > 0], 'meta': {'f': text},\n"
        "            'file_dep': ['build/models.yml'], 'targets': ['copy']}\n"
    )
    result = project.doit("-n", "2", status=1)
    assert (result.failed, result.built) == ({"quit", "idle"}, {"layers:a", "models", "device_types", "copy"})
    assert (project / "copy").read_text().startswith("a:")
    assert project.doit("copy").built == set()


@pytest.mark.parametrize("kilobytes", [4, 40, 160, 230, 300])
@pytest.mark.long
def test_a_full_disk_is_a_clear_error(project, kilobytes):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, "mount -t tmpfs none /mnt"], capture_output=True).returncode
    ):
        pytest.skip("cannot mount a small file system here")
    project.add_model("a", "trials: 20000")
    (project / "build").mkdir()
    script = f"""
        mount -t tmpfs -o size={kilobytes}k none build
        "$0" -m doit -n 1 && exit 9
        echo GROWN
        mount -o remount,size=50m build
        "$0" -m doit compile firmware
    """
    run = subprocess.run(
        [*private, script, sys.executable],
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    assert "the disk is full" in run.stdout.partition("GROWN")[0]
    assert "Traceback" not in run.stdout
