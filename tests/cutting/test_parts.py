"""Random models, cut at every layer: the parts in turn give what the whole gives."""

import numpy as np
import onnx
import pytest

from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference import runs
from edgebuild.compiler.reference.probes import seeded_inputs
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.compiler.reference.samples import Samples
from edgebuild.cutting import onnx_models
from edgebuild.cutting.files import open_model_file
from edgebuild.cutting.request import Request
from edgebuild.profiles import cuts
from edgebuild.quantize import quantize
from tests.support.networks import mobile_net
from tests.support.random_bounded import bounded_onnx
from tests.support.random_onnx import OnnxModel, random_onnx, wide_onnx
from tests.support.random_pipelines import pipeline_onnx
from tests.support.random_structure import random_structure
from tests.support.random_tflite import random_graph

MAKERS = {
    "onnx": random_onnx,
    "wide onnx": wide_onnx,
    "onnx with loops": pipeline_onnx,
    "onnx with padding": bounded_onnx,
    "int8 tflite": random_graph,
    "float tflite": lambda seed: random_graph(seed, "float32"),
    "int8 tflite with state": lambda seed: random_structure(seed, "int8"),
    "float tflite with state": lambda seed: random_structure(seed, "float32"),
}


def seeds(quick, long):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, long))]


def saved(folder, content, name="whole"):
    path = folder / f"{name}.{'tflite' if content[4:8] == b'TFL3' else 'onnx'}"
    path.write_bytes(content)
    return path


def layers_of(graph):
    return [layer.nodes for layer in cuts.cut(cuts.prepared(graph))]


def on_a_runtime(path, inputs):
    return Runtime(str(path), load_model(path)).run(inputs).values


def by_ourselves(path, inputs):
    return runs.stacked(list(map(runs.OwnRun(load_model(path)).outputs, runs.rows_of(inputs))))


def in_turn(run, paths, values):
    for path in paths:
        values = run(path, values)
    return values


def check_every_cut(path):
    """Returns the files of the parts that have one layer each."""
    graph, file = load_model(path), open_model_file(path)
    layers = layers_of(graph)
    samples = Samples.compute(graph, Runtime(str(path), graph), seeded_inputs(graph, 3, 0))
    whole = by_ourselves(path, samples.inputs)
    every = list(range(1, len(layers)))
    for places in (*([cut] for cut in every), every):
        parts = file.split(layers, places)
        assert [part.outputs for part in parts[:-1]] == [file.crossings(layers)[cut - 1] for cut in places]
        paths = [saved(path.parent, file.written(part), number) for number, part in enumerate(parts)]
        for found, wanted in zip(in_turn(by_ourselves, paths, samples.inputs), whole, strict=True):
            margin = 1e-5 if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, wanted, rtol=margin, atol=margin)
        is_fused = graph.is_quantized and graph.format == "onnx"  # ONNX Runtime rounds by what it can fuse
        samples.verify(
            range(3), in_turn(by_ourselves if is_fused else on_a_runtime, paths, samples.inputs), 1e-4
        )
    return paths


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("seed", seeds(1, 20))
def test_random_graphs(tmp_path, kind, seed):
    check_every_cut(saved(tmp_path, MAKERS[kind](seed)))


@pytest.mark.parametrize("seed", seeds(1, 20))
def test_quantised_onnx_keeps_every_bit(tmp_path, seed):
    real = saved(tmp_path, random_onnx(seed), "float")
    graph = load_model(real)
    inputs = seeded_inputs(graph, 16, 1)
    np.savez(tmp_path / "x.npz", **{x.name: values for x, values in zip(graph.inputs, inputs, strict=True)})
    whole = saved(tmp_path, quantize(real, tmp_path / "x.npz").model.SerializeToString())
    parts = check_every_cut(whole)
    for found, wanted in zip(in_turn(by_ourselves, parts, inputs), by_ourselves(whole, inputs), strict=True):
        np.testing.assert_array_equal(found, wanted)


def dense(m, x):
    return m.op("Tanh", m.op("MatMul", x, m.constant(m.random.normal(0, 0.2, (32, 32)))))


def test_a_skip_passes_through_and_each_part_has_only_its_weights(tmp_path):
    m = OnnxModel()
    first = dense(m, m.input([1, 32], "x"))
    second = dense(m, first)
    last = m.op("Reshape", m.op("Add", dense(m, second), first), m.op("Shape", "x"))
    parts = [onnx.load(path) for path in check_every_cut(saved(tmp_path, m.serialize(last)))]
    assert [[info.name for info in part.graph.input] for part in parts] == [["x"], [first], [first, second]]
    assert [len(part.graph.initializer) for part in parts] == [1, 1, 1]
    for part in parts:
        onnx.checker.check_model(part, full_check=True)


def test_tflite_parts_share_out_the_weights(tmp_path):
    whole = saved(tmp_path, mobile_net())
    sizes = [path.stat().st_size for path in check_every_cut(whole)]
    assert len(sizes) > 3 and sum(sizes) < 1.2 * whole.stat().st_size + 1000 * len(sizes)


def test_no_cut_lies_between_a_states_reading_and_its_writing(tmp_path):
    m = OnnxModel()
    new = dense(m, dense(m, m.op("Add", dense(m, m.input([1, 32], "x")), m.input([1, 32], "old"))))
    content = m.serialize(dense(m, dense(m, new)), new)
    whole = saved(tmp_path, onnx_models.cut("m.onnx", content, Request(state={"old": new})).content)
    assert [len(load_model(path).states) for path in check_every_cut(whole)] == [1, 0, 0]
