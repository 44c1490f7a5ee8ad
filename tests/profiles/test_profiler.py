"""`profile:CASE@TARGET`: where a model is cut, and what is measured."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from edgebuild.profiles import cuts
from tests.support.project import small_tflite
from tests.support.random_onnx import OnnxModel, random_onnx
from tests.support.random_tflite import random_graph
from tests.support.scheduling import Files
from tests.support.toolchain import installed_board


def residual(batch=1):
    """Its second convolution has by far the most work, and the first one's result passes it by."""
    model = OnnxModel()
    first = model.op("Conv", model.input([batch, 2, 12, 12]), model.weights(8, 2, 1, 1), name="first")
    wide = model.op("Relu", model.op("Conv", first, model.weights(32, 8, 5, 5), pads=[2] * 4, name="wide"))
    joined = model.op("Add", model.op("Conv", wide, model.weights(8, 32, 1, 1), name="narrow"), first)
    flat = model.op("Flatten", model.op("GlobalAveragePool", joined, name="pool"))
    return model.serialize(model.op("Gemm", flat, model.weights(8, 3), name="last"))


def test_from_a_model_and_a_list_of_hosts_to_a_schedule(project, shared):
    project.add_model("resnet", content=(shared / "models/pretrainedResnet.onnx").read_bytes())
    project.write("edgebuild.yml", "hosts: [a, b, c]")
    assert "taken to have this machine's" in project.doit().output
    files = Files.read(project / "build", {"host": ["a", "b", "c"]}, name="resnet", batch=1)
    found = files.judge((project / "build/schedule/resnet/schedule.yml").read_text())
    assert found == pytest.approx(files.brute_force())
    assert project.doit().built == set()


def test_the_host_and_a_board_give_profiles_of_one_model(project):
    installed_board("qemu-m4")
    project.add_model("net", "platforms: []\nboards: [qemu-m4]\ntrials: 2", residual(2))
    project.write(
        "edgebuild.yml",
        "device_types:\n  mcu: {mem_MB: 0.5, bw_Mbps: 10, profile_on: qemu-m4}\n"
        "  host: {mem_MB: 0.01, bw_Mbps: 10}\n"
        "hosts: {mcu: [m0, m1], host: [pc]}",
    )
    assert "emulated times for mcu" in project.doit().output
    assert "# Times of 'mcu' are emulated" in (project / "build/device_types.yml").read_text()
    for target in ("host", "qemu-m4"):
        written = yaml.safe_load((project / f"build/profile/net/{target}/profiler_results.yml").read_text())
        assert (written["dtype"], written["batch_size"], written["layers"]) == ("torch.float32", 2, 5)
        layers = written["profile_data"]
        assert [layer["shape_out"] for layer in layers] == [
            *([[8, 12, 12]], [[8, 12, 12], [32, 12, 12]], [[8, 12, 12]], [[8]], [[3]])
        ]
        assert [layer["shape_in"] for layer in layers] == [
            [[2, 12, 12]],
            *(x["shape_out"] for x in layers[:-1]),
        ]
        assert layers[1]["memory"] * 1e6 >= 4 * (32 * 8 * 5 * 5 + 2 * 32 * 12 * 12)
    record = project.json("build/profile/net/qemu-m4/profile.json")
    times = {layer["name"]: layer["time"] for layer in record["profile_data"]}
    whole = project.json("build/evaluate/net/qemu-m4/evaluation.json")["instructions"] / record["clock_hz"]
    assert list(times) == ["first", "wide", "narrow", "pool", "last"]
    assert sum(times.values()) == pytest.approx(whole, rel=0.02)
    assert times["wide"] > 0.8 * whole


@pytest.mark.long
def test_a_profile_is_measured_only_when_named_or_configured(project):
    project.add_model("a", "boards: []", small_tflite())
    assert not any("profile" in name for name in project.doit().tasks)
    result = project.doit("profile")
    assert result.built == {"profile:a@host"} and "in one run" in result.output
    assert project.doit().built == set()
    project.edgebuild("models", "-i", "build/profile/a/host/profiler_results.yml")

    project.write("cases/a/case.yml", "boards: []\nprofile_on: host")
    assert "layers:a" in project.doit().built
    assert (project / "build/models.yml").read_text() == (project / "models.yml").read_text()
    project.write("edgebuild.yml", "hosts: [pc]")
    project.doit()
    record = project.json("build/schedule/a/schedule.json")
    assert (record["dtype"], record["batch_size"], record["emulated_types"]) == ("torch.int8", 1, [])


@pytest.mark.parametrize("seed", range(40))
def test_what_crosses_a_cut_is_all_that_the_rest_needs(tmp_path, seed):
    path = tmp_path / ("model.onnx" if seed % 2 else "model.tflite")
    path.write_bytes(random_onnx(seed) if seed % 2 else random_graph(seed))
    graph = load_model(path)
    layers = cuts.cut(graph)
    assert sorted(id(node) for layer in layers for node in layer.nodes) == sorted(map(id, graph.nodes))
    for at, layer in enumerate(layers):
        later = [node for following in layers[at + 1 :] for node in following.nodes]
        read = {tensor for node in later for tensor in node.inputs} | set(graph.outputs)
        assert set(layer.crossing) == {x for x in read if x.data is None} - {node.output for node in later}
    if not seed % 2:
        program = generate(cuts.labelled(graph, layers), "model")
        owners = cuts.layer_of_each(program.calls, len(layers))
        heavy = [at for at, layer in enumerate(layers) if any(node.macs for node in layer.nodes)]
        assert heavy == [at for at, call in zip(owners, program.calls, strict=True) if call.group.anchor.macs]


def test_onnx_runtime_can_run_the_model_in_those_parts(tmp_path):
    proto = onnx.shape_inference.infer_shapes(onnx.load_from_string(residual()))
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    graph, extractor = load_model(path), onnx.utils.Extractor(proto)
    values = {"x0": np.random.default_rng(0).random((1, 2, 12, 12), np.float32)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, values)
    for layer in cuts.cut(graph):
        new = [tensor.name for tensor in layer.crossing if tensor.name not in values]
        part = onnxruntime.InferenceSession(extractor.extract_model(list(values), new).SerializeToString())
        values |= zip(new, part.run(None, values), strict=True)
        values = {tensor.name: values[tensor.name] for tensor in layer.crossing}
        assert [array.size for array in values.values()] == [
            math.prod(tensor.shape) for tensor in layer.crossing
        ]
    np.testing.assert_allclose(*values.values(), expected, atol=1e-5)
