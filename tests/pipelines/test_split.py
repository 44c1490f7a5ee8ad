"""`doit split` and `doit pipeline`, with local processes as the hosts."""

import numpy as np
import onnxruntime
import pytest

import edgebuild
from edgebuild.cutting import onnx_models
from edgebuild.cutting.request import Request
from edgebuild.project import layout
from tests.pipelines.models import WIDTH, dense, one_layer_each, with_a_skip
from tests.support.networks import three_layers
from tests.support.random_onnx import OnnxModel
from tests.support.toolchain import installed_board

QUICK = "platforms: []\nboards: []\npipeline: {duration: 100 ms}\n"


def on_onnx_runtime(path, values):
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {x.name: values[x.name] for x in session.get_inputs()})
    return dict(zip((y.name for y in session.get_outputs()), outputs, strict=True))


def test_from_a_schedule_to_a_measured_pipeline(project):
    project.write("edgebuild.yml", one_layer_each("a, ../b, c, spare"))
    model = project.add_model("m", QUICK + "require: {throughput: 1}", with_a_skip())
    result = project.doit("split:m", "pipeline:m")
    assert not result.warnings and not project.processes()
    stages = project.json("build/split/m/split.json")["stages"]
    assert [(stage["host"], stage["folder"]) for stage in stages] == [
        ("a", "a"),
        ("../b", "%2E.%2Fb"),
        ("c", "c"),
    ]
    assert all(stage["verification"]["passed"] for stage in stages)

    values = {"x": np.random.default_rng(0).normal(size=(1, WIDTH)).astype(np.float32)}
    (expected,) = on_onnx_runtime(model, values).values()
    compiled = list(values.values())
    for stage, scheduled in zip(
        stages, project.json("build/schedule/m/schedule.json")["stages"], strict=True
    ):
        folder = project / "build/split/m" / stage["folder"]
        values = on_onnx_runtime(folder / "model.onnx", values)
        compiled = edgebuild.load(folder).run(*compiled)
        assert list(values) == scheduled["tensors"]
        assert stage["model_bytes"] < 0.4 * model.stat().st_size
    np.testing.assert_allclose([*values.values(), *compiled], [expected, expected], atol=1e-5)

    record = project.json("build/pipeline/m/pipeline.json")
    assert record["verification"]["passed"] and record["shared_machines"] == [["a", "../b", "c"]]
    assert record["measured_throughput"] == record["microbatches"] / record["seconds"]
    assert record["predicted_throughput"] == project.json("build/schedule/m/schedule.json")["throughput"]
    assert [stage["measured"]["transfer_s"] > 0 for stage in record["stages"]] == [True, True, False]
    assert {span["host"] for span in record["timeline"]} == {"a", "../b", "c"}
    assert "a and ../b and c shared one machine" in result.output

    project.add_model("m", QUICK + "require: {throughput: 1G}", with_a_skip(last_seed=1))
    result = project.doit("pipeline:m", status=1)
    assert {name for name in result.built if name.startswith("split:m@")} == {"split:m@c"}
    assert "`require` asks for 1e+09" in result.reason("pipeline:m")


def test_they_run_only_when_named_and_say_what_they_lack(project):
    project.write("edgebuild.yml", "device_types: {pi: {mem_MB: 99, bw_Mbps: 9}}\nhosts: {pi: [a]}")
    project.add_profile("bare")
    project.write("cases/bare/case.yml", "profiles: {profiler_results.yml: pi}")
    project.add_profile("foreign")
    project.add_model("foreign", QUICK + "profiles: {profiler_results.yml: pi}", with_a_skip())
    project.add_model("alone", QUICK + "require: {throughput: 5}", with_a_skip())
    result = project.doit()
    assert not [name for name in result.tasks if name.startswith(("parts", "split", "pipeline"))]
    assert any("only `pipeline` judges" in warning for warning in result.warnings)
    result = project.doit("split", status=1)
    assert "no model to split" in result.reason("split:bare")
    assert "has 3 layers and the batch size 1, but was scheduled by a profile with 2 and 8" in result.reason(
        "parts:foreign"
    )


@pytest.mark.long
def test_8_bit_transfer(project):
    project.write("edgebuild.yml", one_layer_each())
    project.add_model("m", QUICK + "schedule: {transfer: int8}", with_a_skip())
    result = project.doit("pipeline:m")
    record = project.json("build/pipeline/m/pipeline.json")
    assert [stage["transfer_bytes"] for stage in record["stages"]] == [WIDTH, 2 * WIDTH, 0]
    (error,) = record["transfer_error"]
    assert 35 < error["snr_db"] < 60 and 0 < error["max_abs_error"] < 0.05
    assert "8-bit transfer changed output 0" in result.output


@pytest.mark.long
def test_state_stays_with_its_stage(project):
    m = OnnxModel()
    new = dense(m, m.op("Add", dense(m, m.input([1, WIDTH], "x")), m.input([1, WIDTH], "old")))
    content = onnx_models.cut(
        "m", m.serialize(dense(m, dense(m, new)), new), Request(state={"old": new})
    ).content
    project.write("edgebuild.yml", one_layer_each().replace("0.1,", "0.16,"))
    project.add_model("m", QUICK + "threads: 2", content)
    project.doit("pipeline:m")
    stages = project.json("build/split/m/split.json")["stages"]
    assert [stage["has_state"] for stage in stages][:2] == [True, False]
    assert project.json("build/split/m/a/compile.json")["threads"] == 2
    assert project.json("build/pipeline/m/pipeline.json")["verification"]["samples"] == 10


@pytest.mark.long
def test_boards_keep_every_bit_and_only_changed_stages_are_built_again(project):
    board = installed_board("qemu-m4").name
    fleet = f"device_types: {{{board}: {{mem_MB: 1, bw_Mbps: 9000}}}}\nhosts: {{{board}: [HOSTS]}}"
    project.write("edgebuild.yml", fleet.replace("HOSTS", "a, b"))
    project.add_model("m", QUICK, three_layers(64))
    result = project.doit("pipeline:m")
    record = project.json("build/pipeline/m/pipeline.json")
    assert record["verification"]["max_abs_error"] == 0 and record["emulated_hosts"] == ["a", "b"]
    assert (project / "build/split/m/b/firmware.elf").exists() and (
        project / "build/split/m/b/model.tflite"
    ).exists()
    assert not project.processes()

    project.write("cases/m/case.yml", QUICK + "schedule: {buffers_in: 0, buffers_out: 0}")
    result = project.doit("pipeline:m")
    assert result.built == {"schedule:m", "parts:m", "split:m", "pipeline:m"}


@pytest.mark.long
def test_a_platform_that_this_machine_is_not(project):
    project.write("edgebuild.yml", one_layer_each(target="linux-riscv64"))
    project.add_model("m", QUICK, with_a_skip())
    assert "this machine is no linux-riscv64" in project.doit(status=1).reason("profile:m@linux-riscv64")


@pytest.mark.parametrize("name", ["..", ".", "a/b", "split.json", "a@b:c", "10.0.0.1", "%2F"])
def test_a_host_gets_one_folder_of_its_own(name):
    folder = layout.encode_host(name)
    assert layout.decode(folder) == name
    assert "/" not in folder and folder not in (".", "..", "split.json")
