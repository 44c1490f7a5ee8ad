"""IoT-LAB through the real iotlabcli, against a mock of the service."""

import signal

import pytest

from tests.support.bench import on_occurrence
from tests.support.project import wait_until
from tests.support.results import assert_board_is_right
from tests.support.testbed import NODE, OTHERS, Testbed

TASK = "evaluate:a@iotlab-m3"


@pytest.fixture
def testbed(project, bench):
    made = Testbed(bench)
    made.attach(project)
    project.add_model("a", "boards: [iotlab-m3]\nplatforms: []\ntrials: 3")
    project.write(
        "edgebuild.yml", "boards:\n  iotlab-m3: {retries: 0, answer_timeout: 4, iotlab: {wait: 1 s}}"
    )
    yield made
    wait_until(lambda: not project.processes(), 20)
    made.close()
    assert made.active() == {OTHERS}


@pytest.mark.long
def test_an_experiment_is_started_used_and_stopped(project, testbed):
    project.doit()
    assert testbed.requests == []
    project.doit(TASK)
    assert project.json("build/evaluate/a/iotlab-m3/evaluation.json")["verification"]["samples"] == 3
    assert_board_is_right(project, "a", "iotlab-m3", (project / "cases/a/model.tflite").read_bytes())
    (wanted,) = testbed.experiments[OTHERS + 1]["nodes"]
    assert wanted["properties"] | {"archi": "m3:at86rf231", "site": "grenoble"} == wanted["properties"]
    assert f"-l alice grenoble.iot-lab.info socat - tcp:{NODE}:20000" in (project / "home/ssh").read_text()


@pytest.mark.long
def test_a_given_node_is_used_and_left_running(project, testbed):
    words = ["evaluate", "cases/a/model.tflite", "--board", "iotlab-m3", "--use-iotlab", "--iotlab-node"]
    assert "95-CI" in project.edgebuild(*words, testbed.experiments[OTHERS]["node"])
    assert f"none of your running IoT-LAB experiments holds {NODE}" in project.edgebuild(
        *words, NODE, status=1
    )
    assert list(testbed.experiments) == [OTHERS]


@pytest.mark.parametrize(
    ("request_", "answer", "message"),
    [
        ("POST experiments", (504, "lost"), "no experiment was started"),
        (r"GET experiments/\d+", (200, {"state": "Waiting"}), "was still Waiting after 1 s"),
        (r"GET experiments/\d+", (200, {"state": "Error"}), "went to the state Error"),
        (r"GET experiments/\d+", (200, ["?"]), "an answer of an unknown form"),
        (".*/deployment", (200, {"1": [NODE]}), "deployed no node"),
        (".*/flash", (200, {"1": [NODE]}), f"could not flash {NODE}"),
        (".*/flash", (500, "broken"), "with 500"),
    ],
)
@pytest.mark.long
def test_the_experiment_is_stopped_after_a_failure(project, testbed, request_, answer, message):
    testbed.faults[request_] = lambda _: answer
    assert message in project.doit(TASK, status=1).reason(TASK)
    assert testbed.experiments[OTHERS + 1]["state"] == "Stopped"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_experiment_is_stopped_when_doit_is(project, testbed, number):
    reached = []
    testbed.bench.to_board = on_occurrence(b"t", [1], reached.append)
    process = project.start(TASK)
    wait_until(lambda: reached)
    assert testbed.active() == {OTHERS, OTHERS + 1}
    process.send_signal(number)
    project.finish(process)
    wait_until(lambda: testbed.active() == {OTHERS}, 20)


def test_without_an_account(project, testbed):
    (project / "home/.iotlabrc").unlink()
    assert "log in with: iotlab-auth" in project.doit(TASK, status=1).reason(TASK)


@pytest.mark.long
def test_an_a8_node_is_flashed_and_read_over_ssh(project, testbed, riot):
    testbed.architecture, port = "a8:at86rf231", testbed.bench.port
    programmer = f"python -S {riot}/programmer.py {port}"
    project.wrap_tool(
        "ssh",
        f"""echo "$@" >>"$HOME/ssh"
        case "$*" in
        *true) test "$(wc -l <"$HOME/ssh")" -gt 1 ;;
        *iotlab_flash*) cat >"$HOME/sent.elf"; {programmer} flash "$HOME/sent.elf" ;;
        *iotlab_reset) {programmer} reset ;;
        *ttyA8_M3*) cat {port} & cat >{port} ;;
        esac""",
    )
    project.write("edgebuild.yml", "boards:\n  iotlab-m3: {riot: iotlab-a8-m3, iotlab: {wait: 5 s}}")
    project.doit(TASK)
    assert_board_is_right(project, "a", "iotlab-m3", (project / "cases/a/model.tflite").read_bytes())
    assert f"-l alice -W %h:%p grenoble.iot-lab.info root@node-{NODE}" in (project / "home/ssh").read_text()
    assert not [request for request in testbed.requests if "nodes/" in request]
