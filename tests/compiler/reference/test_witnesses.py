"""No single runtime is the truth: one that is wrong, or cannot run a model, is passed over."""

import importlib.util

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgebuild.compiler.frontends.tflite.converters import quantized
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference.exercise import make_probes
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.errors import MismatchError
from edgebuild.quantize import quantize
from tests.support import tflite_layers
from tests.support.project import REPOSITORY
from tests.support.random_onnx import OnnxModel, chain_onnx
from tests.support.random_tflite import RandomModel
from tests.support.toolchain import Subject

BY_LAYER = "LiteRT, layer by layer"
MEANINGS = {
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: x.clip(0, 6),
    "HARD_SWISH": lambda x: x * (x + 3).clip(0, 6) / 6,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
    "RESHAPE": lambda x: x,
    "MAX_POOL_2D": lambda x: x,
}
OPTIONS = {"MAX_POOL_2D": {"filterHeight": 1, "filterWidth": 1, "strideH": 1, "strideW": 1}}


def with_own_scale(kind, scale, zero_point):
    m = RandomModel(0)
    x, y = m.input((1, 4, 8, 8), scale=0.09, zero_point=-7), m.value((1, 4, 8, 8), scale, zero_point)
    shape = [m.builder.constant("shape", np.int32(y.shape))] if kind == "RESHAPE" else []
    return m.serialize(m.apply(kind, [x, *shape], y, **OPTIONS.get(kind, {})))


@pytest.mark.parametrize("kind", MEANINGS)
@pytest.mark.parametrize(("scale", "zero_point"), [(6 / 255, -128), (0.05, 11)])
def test_a_layer_with_a_scale_of_its_own_computes_what_it_means(tmp_path, kind, scale, zero_point):
    subject = Subject(tmp_path, with_own_scale(kind, scale, zero_point), count=6)
    subject.sanitized(exact=True)
    meant = MEANINGS[kind]((subject.samples.inputs[0] + 7.0) * 0.09) / scale + zero_point
    assert np.abs(subject.samples.outputs[0] - meant.clip(-128, 127)).max() < 1.5


def test_a_fault_that_we_share_with_tflite_micro_is_not_verified(tmp_path, monkeypatch):
    content = with_own_scale("RELU6", 6 / 255, -128)
    assert "TFLite Micro computes 't2' wrongly" in Subject(tmp_path, content).graph.warnings[0]

    monkeypatch.setattr(quantized, "is_near_meaning", lambda *_: True)
    with pytest.raises(MismatchError, match="layer 't2' differs from its float meaning"):
        Subject(tmp_path, content)


def test_an_int8_svdf_keeps_its_relu(tmp_path):
    model = tflite_layers.Layer(4, "int8")
    subject = Subject(
        tmp_path, model.serialize(tflite_layers.BOTH["svdf"](model, relu_zero_point=0)), count=8
    )
    subject.sanitized(exact=True)
    assert subject.samples.outputs[0].min() == 0 < subject.samples.outputs[0].max()


def test_litert_stands_in_layer_by_layer(tmp_path, without_tflite_micro, monkeypatch):
    content = (REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes()
    assert Subject(tmp_path, content).compiled(exact=True)["reference"] == BY_LAYER

    apply = Multiplier.apply
    monkeypatch.setattr(Multiplier, "apply", lambda multiplier, sums: apply(multiplier, sums) + 2)
    with pytest.raises(MismatchError, match="layer 'conv1' differs from its float meaning"):
        Subject(tmp_path, content)


@pytest.mark.parametrize("kind", ["lstm", "svdf"])
@pytest.mark.parametrize("seed", range(3))
def test_litert_stands_in_for_layers_with_state(tmp_path, without_tflite_micro, kind, seed):
    assert Subject(tmp_path, tflite_layers.layer(kind, seed, "int8")).sanitized()["reference"] == BY_LAYER


def test_a_wrong_layer_with_state_is_not_vouched_for(tmp_path, without_tflite_micro, monkeypatch):
    content = tflite_layers.layer("lstm", 0, "int8")
    of = Multiplier.of
    monkeypatch.setattr(Multiplier, "of", lambda factor, *more: of(factor / 2, *more))
    with pytest.raises(MismatchError, match="differs from its float meaning"):
        Subject(tmp_path, content)


def _argmax_int64(m, x):
    y = m.value((1,), dtype="float32")
    y = y._replace(index=m.builder.tensor("class", (1,), "int64"))
    return m.apply("ARG_MAX", [x, m.builder.constant("axis", np.int32([1]))], y, outputType=4)


def _gelu_kept_float(m, x):
    real = m.apply("DEQUANTIZE", [x], m.value(x.shape, dtype="float32"))
    result = m.apply("GELU", [real], m.value(x.shape, dtype="float32"))
    return m.apply("QUANTIZE", [result], m.value(x.shape, 0.05, -100))


@pytest.mark.long
@pytest.mark.parametrize("ending", [_argmax_int64, _gelu_kept_float])
def test_what_tflite_micro_cannot_run_is_judged_by_litert(project, ending):
    m = RandomModel(1)
    weights = m.builder.constant("w", m.random.integers(-127, 128, (6, 8)).astype(np.int8), 0.002)
    x = m.apply("FULLY_CONNECTED", [m.input((1, 8), scale=0.05), weights], m.value((1, 6), 0.05, 0))
    project.add_model("a", "platforms: []", m.serialize(ending(m, x)))
    project.doit()
    verification = project.json("build/evaluate/a/host/evaluation.json")["verification"]
    assert verification["reference"] == BY_LAYER
    if importlib.util.find_spec("tflite_micro"):
        assert verification["passed_over"][0].startswith("TFLite Micro cannot run it")


def test_what_onnx_runtime_cannot_run_is_judged_by_onnx(tmp_path):
    m = OnnxModel()
    y = m.op("Conv", m.input([1, 2, 7, 7]), m.weights(3, 2, 3, 3), auto_pad="SAME_UPPER", dilations=[2, 2])
    verification = Subject(tmp_path, m.serialize(y), is_disputed=True).sanitized()
    assert verification["reference"] == "ONNX's reference evaluator"
    assert verification["passed_over"][0].startswith("ONNX Runtime cannot run it")


def test_a_resize_that_onnx_runtime_only_copies(tmp_path):
    m = OnnxModel(opset=19)
    y = m.op("Resize", m.input([1, 1, 1, 20]), "", m.constant([1, 1, 1, 1.04]), mode="linear")
    subject = Subject(tmp_path, m.serialize(y), is_disputed=True)
    subject.sanitized()
    row, places = subject.samples.inputs[0][0].ravel(), (np.arange(20) + 0.5) / 1.04 - 0.5
    meant = np.interp(places, np.arange(20), row)
    np.testing.assert_allclose(subject.samples.outputs[0][0].ravel(), meant, atol=1e-5)


def _dynamic_dense(m, x, depth, count):
    """Adds a dense layer as ONNX Runtime's dynamic quantiser writes it."""
    steps = m.op("DynamicQuantizeLinear", x)
    m.nodes[-1].output.extend([f"{steps} scale", f"{steps} zero"])
    weights = m.constant(m.random.integers(-127, 128, (depth, count)), np.int8)
    sums = m.op("MatMulInteger", steps, weights, f"{steps} zero", m.constant(0, np.int8))
    scale = m.op("Mul", f"{steps} scale", m.constant(depth**-0.5 / 70))
    return m.op("Mul", m.op("Cast", sums, to=TensorProto.FLOAT), scale)


@pytest.mark.long
def test_a_dynamically_quantised_model_passes_though_its_steps_tip(project):
    m = OnnxModel()
    x = m.input([16, 64])
    for _ in range(6):
        hidden = _dynamic_dense(m, m.op("Tanh", _dynamic_dense(m, x, 64, 128)), 128, 64)
        x = m.op("LayerNormalization", m.op("Add", x, hidden), m.constant(np.ones(64)))
    project.add_model("a", "boards: []", m.serialize(x))
    project.doit()
    verification = project.json("build/compile/a/host/compile.json")["verification"]
    assert verification["status"] == "verified"


def test_a_tiny_scale_does_not_make_the_references_noise_our_fault(tmp_path):
    subject = Subject(tmp_path, chain_onnx(7060), count=16)
    model = onnx.load(subject.path)
    del model.graph.output[:]
    model.graph.output.extend(
        helper.make_tensor_value_info(y.name, 1, y.shape) for y in subject.graph.outputs
    )
    onnx.save(model, subject.path)
    quantized = quantize(subject.path, list(zip(*subject.samples.inputs, strict=True)))
    assert Subject(tmp_path, quantized.model.SerializeToString(), count=16).sanitized()["passed"]


def test_a_probe_on_which_the_witness_is_wrong_is_left_out(tmp_path):
    """PyTorch's LogSigmoid: ONNX Runtime makes it infinite far below 0."""
    m = OnnxModel()
    path = tmp_path / "model.onnx"
    path.write_bytes(m.serialize(m.op("Log", m.op("Sigmoid", m.op("Mul", m.input([6]), m.constant(2))))))
    graph = load_model(path)
    probes = make_probes(graph, Runtime(str(path), graph))
    assert (probes.reference, len(probes) > 200) == ("ONNX Runtime", True)
    exact = -np.logaddexp(0, -2 * probes.inputs[0].astype(np.float64))
    probes.verify(range(len(probes)), [exact.astype(np.float32)], 1e-4)
