"""Models that have no float left, in each of the types."""

import numpy as np
import onnx
import onnxruntime
import pytest

from edgebuild import quantize as library
from edgebuild.compiler.passes.integers import float_layers
from edgebuild.compiler.reference.runs import OwnRun
from tests.quantize.models import (
    decibels,
    float_nodes,
    quantized,
    ratio,
    recurrent,
    samples,
    subject_of,
    transformer_block,
)
from tests.support.networks import mobile_net
from tests.support.random_onnx import OnnxModel, random_onnx, wide_onnx
from tests.support.runtimes import onnx_runtime_outputs
from tests.support.toolchain import Subject


def own_decibels(content, graph, shape):
    """Compares our own run of a model with an integer interface with ONNX Runtime's of the float one."""
    (x,), (y,), unseen = graph.inputs, graph.outputs, samples(shape, 8, seed=1)
    limits = np.iinfo(x.dtype)
    stored = (np.rint(unseen / x.q.scale) + x.q.zero_point).clip(limits.min, limits.max).astype(x.dtype)
    ours = np.stack([y.q.real_values(OwnRun(graph).outputs([row])[0]) for row in stored])
    return ratio(onnx_runtime_outputs(content, [unseen])[0], ours)


@pytest.mark.parametrize(
    ("is_written_out", "options", "least"),
    [(True, {"io": "uint8"}, 24), (False, {"io": "int16", "activations": "int16"}, 35)],
)
def test_a_transformer_block_has_no_float_left(tmp_path, is_written_out, options, least):
    content, shape = transformer_block(is_written_out)
    result = quantized(tmp_path, content, shape, **options)
    onnx.checker.check_model(result.model, full_check=True)
    subject = subject_of(tmp_path, result)
    assert float_nodes(subject.graph) == [] and subject.graph.inputs[0].dtype == options["io"]
    assert own_decibels(content, subject.graph, shape) > least
    subject.on_board("qemu-m0", exact=True)
    subject.compiled(exact=True)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {"direction": "bidirectional"}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"direction": "reverse"}),
        ("RNN", {}),
    ],
)
def test_a_recurrent_layer_has_no_float_left(tmp_path, kind, attributes):
    content, shape = recurrent(kind, **attributes)
    result = quantized(tmp_path, content, shape, io="int8")
    onnx.checker.check_model(result.model, full_check=True)
    subject = subject_of(tmp_path, result)
    assert float_nodes(subject.graph) == []
    assert own_decibels(content, subject.graph, shape) > 28
    subject.on_board("qemu-m4", exact=True)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 40))]
)
def test_an_integer_layer_norm_is_within_a_step_at_any_scale(tmp_path, seed):
    m, dtype = OnnxModel(seed), ["int8", "int16"][seed % 2]
    shape, size = (3, m.pick(2, 17, 384, 3000)), 10 ** m.random.uniform(-4, 3)
    gain, shift = m.constant(m.random.normal(0, 2, shape[1])), m.weights(shape[1])
    content = m.serialize(
        m.op("LayerNormalization", m.input(shape), gain, shift, epsilon=m.pick(1e-12, 1e-5, 1e-3))
    )
    (tmp_path / "float.onnx").write_bytes(content)
    options = library.Options(io=dtype, activations=dtype)
    subject = subject_of(tmp_path, library.quantize(tmp_path / "float.onnx", size * samples(shape), options))
    (x,), (y,) = subject.graph.inputs, subject.graph.outputs
    stored = np.concatenate([subject.samples.inputs[0], m.random.integers(-1, 2, (2, *shape)).astype(dtype)])
    (real,) = onnx_runtime_outputs(content, [x.q.real_values(stored)])
    wanted = (real / y.q.scale + y.q.zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    ours = np.stack([OwnRun(subject.graph).outputs([row])[0] for row in stored])
    assert float_nodes(subject.graph) == [] and np.abs(ours - wanted).max() <= 1
    subject.sanitized(exact=True)


def test_int4_weights_take_half_the_room_and_int16_activations_keep_more(tmp_path):
    content, shape, found = mobile_net(), (1, 3, 13, 12), {}
    for options in ({}, {"weights": "int4"}, {"activations": "int16"}):
        result = quantized(tmp_path, content, shape, mixed_precision=False, **options)
        subject = subject_of(tmp_path, result)
        assert float_layers(subject.graph) == []
        stored = [tensor for tensor in result.model.graph.initializer if len(tensor.dims) > 1]
        found[*options] = decibels(content, result, shape), sum(len(tensor.raw_data) for tensor in stored)
        subject.sanitized()
    assert found["weights",][1] <= 0.51 * found[()][1] and found["weights",][0] > 15
    assert found["activations",][0] > found[()][0] + 2


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 300))]
)
def test_random_graphs_in_any_types_are_verified(tmp_path, seed):
    real, random = (
        Subject(tmp_path, (random_onnx if seed & 1 else wide_onnx)(9000 + seed), 8),
        OnnxModel(seed),
    )
    options = library.Options(
        io=random.pick("float", "int8", "uint8", "int16"),
        activations=random.pick("int8", "int16"),
        weights=random.pick("int8", "int8", "int4"),
        min_snr=random.pick(10, 45),
    )
    rows = (row if len(row) > 1 else row[0] for row in zip(*real.samples.inputs, strict=True))
    subject = subject_of(tmp_path, library.quantize(real.path, rows, options), 8)
    if seed % 3:
        subject.sanitized()
    else:
        subject.compiled()


def test_onnx_runtime_finds_its_integer_kernels(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    for content, shape in ((mobile_net(), (1, 3, 13, 12)), transformer_block()):
        result = quantized(tmp_path, content, shape, mixed_precision=False)
        onnxruntime.InferenceSession(result.model.SerializeToString(), options)
        kinds = {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}
        assert not kinds & {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
