"""The way to a physical board, on QEMU behind a pseudo-terminal."""

import shutil
import signal
import time

import pytest

from tests.support.bench import on_occurrence
from tests.support.project import Project, small_tflite, wait_until
from tests.support.results import assert_board_is_right

TASK = "evaluate:a@bench"
RECORD = "build/evaluate/a/bench/evaluation.json"
ALWAYS = range(1, 10**6)


def attach(project, bench, more=""):
    project.write("edgebuild.yml", f"boards:\n  bench: {{port: {bench.port}, answer_timeout: 4 s, {more}}}\n")
    project.add_model("a", "boards: [bench]\nplatforms: []\ntrials: 4")


@pytest.fixture(autouse=True)
def nothing_is_left_running(project):
    yield
    wait_until(lambda: not project.processes(), 10)


@pytest.mark.long
def test_a_board_is_flashed_only_when_that_is_asked_for(project, bench):
    attach(project, bench)
    project.extend_dodo(f"def task_mine():\n    return dict(actions=['true'], task_dep=['{TASK}'])\n")
    assert project.doit(status=1).reason("mine") == f"{TASK} did not run"
    for words in (["evaluate"], ["*@bench"], ["-a", "evaluate:a*"], ["operators"]):
        assert "name its task or add hardware=yes" in project.doit(*words).output
    assert f"{TASK} will not run" in project.doit("why").output
    assert "must be yes or no" in project.doit("hardware=maybe", status=3).output
    assert bench.commands == []

    assert project.doit(TASK).built == {TASK}
    assert bench.commands == ["flash", "reset"]
    record = project.json(RECORD)
    assert (record["timing"], record["verification"]["samples"], record["retries"]) == ("measured", 4, 0)
    assert_board_is_right(project, "a", "bench", small_tflite())
    assert project.doit().tasks[TASK]["status"] == "fresh"

    project.add_model("a", content=small_tflite(1))
    assert "its result is set aside" in project.doit("evaluate").output
    assert not (project / RECORD).exists()
    project.add_model("a", content=small_tflite())
    project.doit()
    assert project.json(RECORD) == record
    assert project.doit("hardware=yes", "operators").built == {"operators:a@bench"}


@pytest.mark.long
def test_a_bad_line_is_survived_and_never_averaged_in(project, bench):
    attach(project, bench)
    project.write("cases/a/model.tflite", small_tflite(width=200))
    project.doit(TASK)
    clean, outputs = project.json(RECORD), (project / "build/evaluate/a/bench/outputs.npz").read_bytes()

    faults = [
        on_occurrence(b"trial", [1], lambda line: line.replace(b"usec: ", b"usec: 99")),
        on_occurrence(b"output", [2], lambda line: line[:9] + line[11:]),
        on_occurrence(b"hello", [1], lambda line: b""),
        lambda line: b"" if b"start >" in line or b"firmware" in line else line,
        lambda line: b"\xff\xfe radio: link up\r\n2026-01-02 03:04:05,678 # " + line.replace(b"\n", b"\r\n"),
    ]

    def to_host(line):
        for fault in faults:
            line = fault(line)
        return line

    resetting = on_occurrence(b"t 3", [1], lambda line: bench.reset() or line)
    garbling = on_occurrence(b"i", [3, 40], lambda line: line[:12] + line[14:])
    bench.to_host, bench.to_board = to_host, lambda line: resetting(garbling(line))
    failures = iter(["error: busy"])
    bench.programmer = lambda command: next(failures, None)
    result = project.doit("-a", "-s", TASK)

    record = project.json(RECORD)
    assert record["trials_record"]["usec"] == pytest.approx(clean["trials_record"]["usec"], abs=2)
    assert (project / "build/evaluate/a/bench/outputs.npz").read_bytes() == outputs
    assert record["retries"] == 5 and "was disturbed 5 times" in result.output
    assert bench.overruns == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("silent", "no answer within 4 s of starting"),
        ("resets", "restarted while running inference 0"),
        ("garbles", "an answer was garbled"),
        ("cannot flash", "flashing bench failed"),
        ("flasher hangs", "did not finish within 1 s"),
        ("flashes another", "runs other firmware"),
        ("returns 3", "inference 0 returned 3"),
    ],
)
@pytest.mark.long
def test_a_lasting_fault_is_reported(project, bench, fault, message):
    attach(project, bench, "retries: 0, flash_timeout: 1 s" if fault == "flasher hangs" else "retries: 1")
    if fault == "silent":
        bench.to_host = lambda line: b""
    elif fault == "resets":
        bench.to_board = on_occurrence(b"t", ALWAYS, lambda line: bench.reset())
    elif fault == "garbles":
        bench.to_host = on_occurrence(b"trial", ALWAYS, lambda line: line.replace(b"usec", b"us~c"))
    elif fault == "cannot flash":
        bench.programmer = lambda command: "error: no target found"
    elif fault == "flasher hangs":
        bench.programmer = lambda command: time.sleep(3)
    elif fault == "flashes another":
        project.add_model("b", "boards: [bench]", small_tflite(1))
        project.doit("firmware")
        bench.programmer = lambda command: bench.flash(other) or "ignored" if command == "reset" else None
        other = (project / "build/firmware/b/bench/firmware.elf").read_bytes()
    else:
        edit = "sed -i 's/^    return 0;/return 3;/' modules/*/a.c 2>/dev/null"
        project.wrap_tool("arm-none-eabi-gcc", f'{edit}\nexec $REAL "$@"')
    assert message in project.doit(TASK, status=1).reason(TASK)
    assert not (project / RECORD).exists()


@pytest.mark.long
def test_one_job_at_a_time_on_a_device_also_across_projects(project, bench, riot, tmp_path):
    other = Project(tmp_path / "other")
    other.env["RIOTBASE"] = str(riot)
    for seed, clone in enumerate((project, other)):
        attach(clone, bench, "retries: 0")
        for number, case in enumerate("ab"):
            clone.add_model(
                case, "boards: [bench]\nplatforms: []\ntrials: 20", small_tflite(2 * seed + number)
            )
        clone.doit()
    running = [(clone, clone.start("-n", "2", "hardware=yes")) for clone in (project, other)]
    for clone, process in running:
        assert clone.finish(process, 0).built == {TASK, "evaluate:b@bench"}
    assert bench.commands == ["flash", "reset"] * 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.long
def test_a_stop_in_mid_run_frees_the_device(project, bench, number):
    attach(project, bench)
    reached = []
    bench.to_board = on_occurrence(b"t", [2], reached.append)
    process = project.start(TASK)
    wait_until(lambda: reached)
    process.send_signal(number)
    project.finish(process)
    wait_until(lambda: not project.processes(), 10)
    assert project.doit(TASK).built == {TASK}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("bench: {port: '/dev/x; reboot'}", "edgebuild.yml:2: port must be one word"),
        ("bench: {portt: /dev/x}", "did you mean 'port'?"),
        ("host: {riot: bench}", "there is a board 'host' already"),
        ("lab: {riot: bench, emulate: yes, port: /dev/x}", "has both `emulate` and `port`"),
    ],
)
def test_a_bad_declaration(project, riot, entry, message):
    project.write("edgebuild.yml", f"boards:\n  {entry}\n")
    assert message in project.doit(status=3).output


def test_a_serial_number_that_no_port_has(project, riot):
    project.write("edgebuild.yml", "boards:\n  lab: {riot: bench, serial: NOT-A-SERIAL}\n")
    project.add_model("a", "boards: [lab]")
    assert (
        "no serial port has the serial number NOT-A-SERIAL" in project.doit("evaluate:a@lab", status=1).output
    )


def attach_as(project, bench, kind):
    attach(project, bench, f"riot: {kind}")


def test_a_usb_port_that_comes_late_and_drops(project, bench):
    attach_as(project, bench, "usb")
    bench.usb_seconds = 0.8
    bench.to_board = on_occurrence(b"t 2", [1], lambda line: bench.reset())
    result = project.doit(TASK)
    assert bench.commands == ["flash", "reset"]
    assert project.json(RECORD)["retries"] >= 1 and "was disturbed" in result.warnings[0]
    assert_board_is_right(project, "a", "bench", small_tflite())
    assert project.json("build/firmware/a/bench/memory.json")["flash_size"] == 720 * 1024


@pytest.mark.long
def test_an_esp32_gets_its_bootloader_its_partitions_and_its_stack(project, bench):
    attach_as(project, bench, "esp")
    project.doit("firmware")
    shutil.rmtree(project / "build/scratch")
    project.doit(TASK)
    assert "bootloader.bin\npartitions.bin" in (project / "build/logs/evaluate/a/bench.log").read_text()
    assert "STACKSIZE_MAIN=4864" in (project / "build/firmware/a/bench/Makefile").read_text()


@pytest.mark.long
def test_gmake_stands_in_for_a_make_that_is_too_old(project, bench):
    attach(project, bench)
    real, old = shutil.which("make"), project.write("old/make", "#!/bin/sh\necho GNU Make 3.81")
    project.write("old/gmake", old.read_text()).chmod(0o755)
    old.chmod(0o755)
    project.env["PATH"] = f"{old.parent}:{project.env['PATH']}"
    assert "is GNU Make 3.81; install it" in project.doit(status=1).reason("codegen:a@bench")
    project.write("old/gmake", f'#!/bin/sh\nexec {real} "$@"')
    assert TASK in project.doit(TASK).built
