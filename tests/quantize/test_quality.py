"""A quantised model keeps the float model's answers, or its task fails and says why."""

import json
import re

import numpy as np
import pytest

from edgebuild import quantize as library
from edgebuild.compiler.load import load_model
from edgebuild.compiler.passes.integers import float_layers
from edgebuild.compiler.reference.samples import Samples
from edgebuild.errors import InputError
from edgebuild.quantize.findings import float_reasons
from tests.quantize.models import (
    attention,
    decibels,
    detector,
    float_nodes,
    quantized,
    samples,
    transformer_block,
    uneven_channels,
)
from tests.support.random_onnx import OnnxModel
from tests.support.random_tflite import RandomModel
from tests.support.runtimes import onnx_runtime_outputs
from tests.support.toolchain import Subject


@pytest.mark.parametrize(
    ("penalty", "is_added"), [(-1e4, True), (-1e9, False), (-3.4e38, True), (-np.inf, True)]
)
def test_a_mask_leaves_attention_its_steps(tmp_path, penalty, is_added):
    content, shape = attention(penalty, is_added)
    result = quantized(tmp_path, content, shape)
    assert decibels(content, result, shape) > 25
    subject = Subject(tmp_path, result.model.SerializeToString())
    assert float_layers(subject.graph) == []
    subject.compiled()


def test_scores_survive_beside_boxes_at_no_cost_in_products(tmp_path):
    content, shape = detector()
    scores = np.s_[:, :, 4:]
    assert decibels(content, quantized(tmp_path, content, shape, mixed_precision=False), shape, scores) < 6
    result = quantized(tmp_path, content, shape)
    assert decibels(content, result, shape, scores) > 25
    assert float_layers(Subject(tmp_path, result.model.SerializeToString()).graph) == ["join"]


@pytest.mark.parametrize("make", [uneven_channels, lambda: transformer_block(outlier=100)])
def test_one_large_channel_leaves_the_others_their_steps(tmp_path, make):
    content, shape = make()
    result = quantized(tmp_path, content, shape, mixed_precision=False)
    assert decibels(content, result, shape) > 25
    unseen = [samples(shape, 4, seed=2)]
    (given,), (balanced,) = (
        onnx_runtime_outputs(m, unseen) for m in (content, result.float_model.SerializeToString())
    )
    np.testing.assert_allclose(balanced, given, atol=1e-4)


def test_the_bias_takes_up_the_mean_error_of_int4_weights(tmp_path):
    m = OnnxModel()
    content = m.serialize(m.op("Gemm", m.input([1, 64]), m.weights(64, 8), m.weights(8)))
    (tmp_path / "float.onnx").write_bytes(content)
    result = library.quantize(tmp_path / "float.onnx", 5 + samples((1, 64)), library.Options(weights="int4"))
    unseen = [5 + samples((1, 64), 500, seed=1)]
    (real,), (rounded,) = (
        onnx_runtime_outputs(m, unseen) for m in (content, result.model.SerializeToString())
    )
    # Left alone, the mean error would be five times the error's deviation.
    assert np.abs((real - rounded).mean(0)).mean() < 0.4 * (real - rounded).std(0).mean()


def test_a_small_output_beside_a_large_one_keeps_its_steps_unless_it_is_dead(tmp_path):
    m, shape = OnnxModel(), (1, 16)
    weights = m.random.normal(size=(16, 3)) * [300, 1, 1e-9]
    content = m.serialize(m.op("Gemm", m.input(shape), m.constant(weights)))
    assert (
        decibels(content, quantized(tmp_path, content, shape, mixed_precision=False), shape, np.s_[..., 1])
        < 6
    )
    result = quantized(tmp_path, content, shape)
    assert decibels(content, result, shape, np.s_[..., 1]) > 30
    assert float_layers(Subject(tmp_path, result.model.SerializeToString()).graph) == []


def test_a_nearly_dead_channel_and_a_dilated_convolution_are_integer(tmp_path):
    m, shape = OnnxModel(), (1, 512, 5, 5)
    weights = m.random.normal(0, 0.02, (4, 512, 3, 3))
    weights[1] *= 5e-6
    x = m.op("Conv", m.input(shape), m.constant(weights), m.constant([0.1, 1, -0.2, 0]))
    content = m.serialize(m.op("Conv", x, m.weights(2, 4, 3, 3), dilations=[2, 2], auto_pad="SAME_UPPER"))
    subject = Subject(tmp_path, quantized(tmp_path, content, shape).model.SerializeToString())
    assert float_layers(subject.graph) == []
    subject.sanitized(exact=True)


def test_patterns_in_keep_float(tmp_path):
    result = quantized(tmp_path, *detector(), keep_float=("head/*",))
    (tmp_path / "int8.onnx").write_bytes(result.model.SerializeToString())
    kept = float_layers(load_model(tmp_path / "int8.onnx"))
    assert {"head/boxes", "head/scores"} <= set(kept) and "body" not in kept
    with pytest.raises(InputError, match=r"'tail/\*', which fits no layer"):
        quantized(tmp_path, *detector(), keep_float=("tail/*",))


def test_a_product_that_takes_in_its_bias_keeps_its_macs(tmp_path):
    m = OnnxModel()
    product = m.op("MatMul", m.input([1, 3, 4]), m.weights(4, 5), name="product")
    result = quantized(
        tmp_path, m.serialize(m.op("Add", product, m.weights(5))), (1, 3, 4), keep_float=("product*",)
    )
    assert (
        sum(layer["macs_share"] for layer in float_reasons(result.search, result.search.choices.float_layers))
        == 1
    )


def test_integer_data_is_still_real_values_once_the_input_is_an_integer(project):
    m, x = RandomModel(0, "float32"), np.random.default_rng(0).integers(0, 60, (40, 1, 6)).astype(np.uint8)
    content = m.serialize(m.layer("FULLY_CONNECTED", m.input((1, 6)), (4, 6), 0, (1, 4)))
    project.add_model(
        "m", "quantize: {calibration: x.npy, io: uint8}\ndata: x.npy\nplatforms: []\nboards: []", content
    )
    np.save(project / "cases/m/x.npy", x)
    project.doit("reference")
    (stored,) = Samples.load(project / "build/reference/m/samples.npz").inputs
    np.testing.assert_allclose(stored / 255, x / x.max(), atol=0.02)
    record = project.json("build/quantize/m/quantize.json")
    assert sum(layer["share"] for layer in record["error_shares"]) == pytest.approx(1, abs=0.001)
    sizes = {one["name"]: (one["bytes"], one["snr_db"]) for one in record["alternatives"]}
    assert np.less(sizes["int4 weights"], sizes["int8"]).all()


def test_a_state_becomes_an_integer_with_the_inputs(project):
    m, shape = OnnxModel(), (1, 4, 1)
    window = m.op("Concat", m.input([1, 4, 3], "history"), m.input(shape, "x"), axis=2)
    kept = m.op("Slice", window, *(m.constant([number], np.int64) for number in (1, 4, 2)))
    content = m.serialize(m.op("Conv", window, m.weights(2, 4, 4)), kept)
    project.add_model(
        "m", f"state: {{history: {kept}}}\nquantize: {{calibration: x.npy, io: int8}}\nplatforms: []", content
    )
    np.save(project / "cases/m/x.npy", samples(shape))
    project.doit("evaluate")
    graph = load_model(project / "build/quantize/m/m.onnx")
    ((old, new),) = graph.states
    assert float_nodes(graph) == [] and old.q.equals(new.q)
    assert project.json("build/quantize/m/quantize.json")["output_error"]["snr_db"] > 30


def test_a_ruined_model_fails_with_a_way_out_that_works(project):
    content, shape = detector()
    project.write("cases/defaults.yml", "platforms: []\nboards: []")
    for case, settings in (
        ("plain", "quantize: {calibration: x.npy, mixed_precision: false}"),
        ("scaled", "quantize: large.npy\ndata: x.npy"),
        ("mixed", "quantize: x.npy"),
    ):
        project.add_model(case, settings, content)
        np.save(project / f"cases/{case}/x.npy", samples(shape))
    np.save(project / "cases/scaled/large.npy", 3000 * samples(shape))
    result = project.doit("quantize", status=1)
    assert result.failed == {"quantize:plain", "quantize:scaled"}
    assert re.search(
        r"calibrated for values from -\S+e\+0[34] .* in `data` it runs from -\d\.",
        result.reason("quantize:scaled"),
    )
    reason = result.reason("quantize:plain")
    assert "at [:, 4:7, :, :] has" in reason and "that were set aside" in reason
    record = project.json("build/quantize/mixed/quantize.json")
    assert (record["output_error"]["samples"], len(record["output_error"]["parts"])) == (8, 2)
    assert [(layer["name"], layer["macs_share"]) for layer in record["float_reasons"]] == [("join", 0)]
    assert "int8 there alone would leave" in (project / "build/quantize/mixed/quantize.txt").read_text()

    advised = json.loads(re.search(r"`keep_float: (.*?)`", reason)[1])
    project.write(
        "cases/plain/case.yml",
        f"quantize: {{calibration: x.npy, mixed_precision: false, keep_float: {advised}}}",
    )
    project.doit("quantize:plain")
