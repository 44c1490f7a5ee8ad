"""Real chips as boards, through the real doit."""

import re

import numpy as np
import pytest

from edgebuild.boards import evaluation
from edgebuild.boards.protocol import Device
from edgebuild.targets.chips import chips
from tests.support.comparison import TOLERANCE
from tests.support.networks import mobile_net, three_layers
from tests.support.random_onnx import OnnxModel
from tests.support.random_tflite import random_graph
from tests.support.reports import rows_in
from tests.support.toolchain import Subject, installed_board, link

BASE = "platforms: []\ntrials: 2\n"


@pytest.mark.parametrize(
    ("chip", "emulated"),
    [
        ("stm32l4r5", "qemu-m4"),
        pytest.param("rp2350", "qemu-m33", marks=pytest.mark.long),
        pytest.param("stm32h7a3", "qemu-m7", marks=pytest.mark.long),
    ],
)
def test_a_chip_verifies_and_counts_the_instructions_that_qemu_does(tmp_path, chip, emulated):
    subject = Subject(tmp_path, mobile_net() if chip == "rp2350" else random_graph(5))
    ours, theirs = subject.on_board(chip).trials, subject.on_board(emulated).trials
    assert [(one.instructions, one.stack) for one in ours] == [
        (one.instructions, one.stack) for one in theirs
    ]
    assert all(0 < trial.waiting < trial.cycles for trial in ours)


def test_only_trials_are_priced_and_emulators_that_share_the_work_agree(tmp_path, monkeypatch):
    board, subject = installed_board("stm32f746"), Subject(tmp_path, three_layers(30), count=21)
    subject.samples.from_data = True
    subject.generate(board.core)
    folder, requests, price = link(board, tmp_path), [], Device.price
    monkeypatch.setattr(Device, "price", lambda device, wish: price(device, wish) or requests.append(wish))
    alone = evaluation.evaluate(board, folder, subject.samples, 3, 0, TOLERANCE)
    assert requests.count(True) == 3
    monkeypatch.setattr(evaluation, "_OPERATIONS_PER_EMULATOR", 1)
    shared = evaluation.evaluate(board, folder, subject.samples, 3, 0, TOLERANCE)
    assert shared.trials == alone.trials
    np.testing.assert_array_equal(shared.outputs, alone.outputs)


def test_cycles_reach_the_record_the_gate_and_the_layers(project):
    project.write("edgebuild.yml", "boards: {Slow: {like: STM32L4R5, clock: 20 MHz}}")
    settings = BASE + "boards: [stm32l4r5, slow]\n"
    project.add_model("m", settings, three_layers(16))
    project.doit("baseline")
    record, slow = (
        project.json(f"build/evaluate/m/{name}/evaluation.json") for name in ("stm32l4r5", "slow")
    )
    assert (record["timing"], record["clock_hz"]) == ("estimated", 120_000_000)
    assert record["validation"] == chips()["stm32l4r5"].validation
    assert record["trials_stats_in_usec"]["max"] == pytest.approx(record["cycles"] / 120, abs=0.5)
    assert (slow["waiting_cycles"], slow["validation"]) == (0, "not validated")
    assert slow["cycles"] == record["cycles"] - record["waiting_cycles"]

    output = project.doit("operators:m@stm32l4r5").output
    layers = project.json("build/operators/m/stm32l4r5/operators.json")["ops_record"].values()
    assert re.search("Cycles +Executing +Waiting", output)
    assert all(layer["cycles"] == layer["executing_cycles"] + layer["waiting_cycles"] for layer in layers)
    for key in ("cycles", "waiting_cycles"):
        assert sum(layer[key] for layer in layers) == pytest.approx(record[key], rel=0.05)

    project.add_model("m", settings + f"require: {{cycles: {record['cycles']}}}", three_layers(64))
    reason = project.doit("check:m@stm32l4r5", status=1).reason("check:m@stm32l4r5")
    assert f"over its budget of {record['cycles']:,}" in reason
    assert re.search(f"cycles regressed from {record['cycles']:,} .*\n.* grew most: 'middle'", reason)
    assert "latency" not in reason
    assert int(rows_in(project)["m", "stm32l4r5"]["cycles_baseline"]) == record["cycles"]
    assert f"ms estimated, {record['validation']}" in (project / "build/report.md").read_text()


@pytest.mark.long
def test_a_model_that_does_not_fit_names_the_excess_and_the_peak(project):
    m = OnnxModel()
    wide = m.op("Conv", m.input([1, 1, 64, 64]), m.weights(16, 1, 1, 1), name="widen")
    content = m.serialize(m.op("Softmax", m.op("GlobalMaxPool", wide, name="pool"), axis=1))
    project.add_model("large", BASE + "boards: [stm32g0b1, stm32h7a3]", content)
    result = project.doit(status=1)
    assert result.failed == {"firmware:large@stm32g0b1"}
    excess = project.json("build/codegen/large/stm32g0b1/manifest.json")["arena"] - 140 * 1024
    reason = result.reason("firmware:large@stm32g0b1")
    assert f"overflows the 144.0 KiB of RAM by at least {excess:,} bytes" in reason
    assert "at its peak: 'widen'" in reason
    # It is too large for the RAM that never waits, so it lies in the other.
    assert project.json("build/firmware/large/stm32h7a3/memory.json")["ram_size"] == 2**20


def test_a_latency_budget_on_an_emulated_board_warns_and_holds(project):
    project.add_model("m", BASE + "boards: [qemu-m4]\nrequire: {latency: 1 s}")
    (warning,) = project.doit().warnings
    assert re.search("on qemu-m4 .* a lower bound.* such as stm32l4r5", warning)


@pytest.mark.long
def test_one_command_without_a_project(project):
    project.write("edgebuild.yml", "boards: {mine: {like: stm32u575, clock: 48 MHz}}")
    project.write("m.tflite", three_layers(16))
    output = project.edgebuild("chips", "m.tflite")
    assert all(f"\n{name} " in output for name in chips())
    assert re.search(r"\nmine +cortex-m33 +48 .* not validated", output)
    assert "estimated at 48 MHz" in project.edgebuild("evaluate", "m.tflite", "--board", "mine")
