"""Models that ONNX Runtime's own tools quantised, in both forms."""

import itertools
import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as ort

from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.ir.fixedpoint import Multiplier
from edgebuild.compiler.load import load_model
from edgebuild.compiler.passes.integers import float_layers
from edgebuild.compiler.reference import onnx_session
from edgebuild.compiler.reference.probes import seeded_inputs
from edgebuild.errors import MismatchError
from tests.support.networks import mobile_net
from tests.support.random_onnx import OnnxModel, random_onnx
from tests.support.runtimes import onnx_runtime_outputs
from tests.support.toolchain import Subject

INT8, UINT8 = ort.QuantType.QInt8, ort.QuantType.QUInt8
FORMS = list(itertools.product(ort.QuantFormat, [(INT8, INT8), (UINT8, INT8), (UINT8, UINT8)], [False, True]))
BOARDS = ("qemu-m4", "qemu-m55", "qemu-m3", "qemu-m0", "qemu-rv32")
SOFTMAX_STEP = 1 / 255
USUAL_SEEDS = (0, 1, 2, 15, 4, 5, 6, 7, 8, 9, 10, 23)  # for each form, one that ONNX Runtime can quantise


def by_onnx_runtime(folder, content, form, types, per_channel):
    (source := folder / "float.onnx").write_bytes(content)
    graph = load_model(source)
    rows = zip(*seeded_inputs(graph, 20, 5), strict=True)

    class Reader(ort.CalibrationDataReader):
        def get_next(self):
            row = next(rows, None)
            return row and {tensor.name: values for tensor, values in zip(graph.inputs, row, strict=True)}

    logging.disable(logging.WARNING)
    options = {"activation_type": types[0], "weight_type": types[1], "per_channel": per_channel}
    ort.quantize_static(source, folder / "int8.onnx", Reader(), form, **options)
    logging.disable(logging.NOTSET)
    return (folder / "int8.onnx").read_bytes()


@pytest.mark.parametrize(
    "number", [n if n % 3 == 1 else pytest.param(n, marks=pytest.mark.long) for n in range(len(FORMS))]
)
def test_every_form_is_integer_throughout_and_exact(tmp_path, number):
    subject = Subject(tmp_path, by_onnx_runtime(tmp_path, mobile_net(number), *FORMS[number]), 6)
    kernels = [call.group.anchor for call in generate(subject.graph, "m").calls]
    assert all(node.output.dtype != "float32" for node in kernels[:-1])
    by_name = {node.name.removesuffix("_quant"): node.op for node in kernels if node.op != "transpose"}
    assert [by_name[name] for name in ("stem", "depthwise", "pointwise", "hidden")] == [
        *["conv"] * 3,
        "dense",
    ]
    operators = [node.op for node in kernels]
    # Older releases of the quantiser give Flatten a scale of its own, which keeps its transpose.
    is_flatten_rescaled = operators[operators.index("dense") - 1] == "lookup"
    assert operators.count("transpose") == 1 + is_flatten_rescaled
    assert subject.samples.reference == "ONNX Runtime, layer by layer"
    subject.sanitized("cortex-m4", exact=True)
    (scores,) = subject.on_board(BOARDS[number % 5], exact=True).outputs
    # That reference is edgebuild's own arithmetic, checked layer by layer. This is ONNX Runtime's alone.
    if FORMS[number][0] == ort.QuantFormat.QDQ:  # in the other form, its products saturate on some processors
        (expected,) = onnx_runtime_outputs(subject.path.read_bytes(), subject.samples.inputs)
        np.testing.assert_allclose(scores, expected, rtol=0, atol=2.01 * SOFTMAX_STEP)


@pytest.mark.parametrize(
    "seed", [n if n in USUAL_SEEDS else pytest.param(n, marks=pytest.mark.long) for n in range(240)]
)
def test_random_graphs(tmp_path, seed):
    (tmp_path / "float.onnx").write_bytes(real := random_onnx(5000 + seed))
    graph = load_model(tmp_path / "float.onnx")  # outside the try: a fault of ours must not become a skip
    feeds = {tensor.name: np.ones(tensor.shape, np.float32) for tensor in graph.inputs}
    try:
        content = by_onnx_runtime(tmp_path, real, *FORMS[seed % len(FORMS)])
        onnx_session.open_model(onnx.load_from_string(content))(feeds)
    except Exception as error:
        pytest.skip(f"ONNX Runtime cannot quantise this one: {error!s:.80}")
    subject = Subject(tmp_path, content)
    if seed % 2:
        subject.sanitized()
    else:
        subject.on_board(BOARDS[seed % 5])


@pytest.mark.parametrize("form", ort.QuantFormat)
def test_mnist(tmp_path, shared, form):
    model = onnx.version_converter.convert_version(onnx.load(shared / "models/mnist-8.onnx"), 13)
    subject = Subject(
        tmp_path, by_onnx_runtime(tmp_path, model.SerializeToString(), form, (UINT8, INT8), True)
    )
    subject.on_board("qemu-m4")
    subject.compiled()


def test_a_wrong_layer_of_ours_is_caught(tmp_path, monkeypatch):
    content = by_onnx_runtime(tmp_path, mobile_net(), *FORMS[0])
    apply = Multiplier.apply
    monkeypatch.setattr(Multiplier, "apply", lambda multiplier, sums: apply(multiplier, sums) + 2)
    with pytest.raises(MismatchError, match=r"layer 'stem.*' differs from ONNX Runtime's"):
        Subject(tmp_path, content)


def test_where_onnx_runtimes_integer_products_saturate(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_session, "_products_saturate", lambda: True)
    content = by_onnx_runtime(tmp_path, mobile_net(), ort.QuantFormat.QOperator, (UINT8, INT8), True)
    Subject(tmp_path, content).sanitized(exact=True)


def test_integer_inputs_and_outputs_and_ties(tmp_path):
    m = OnnxModel()
    half, zero = m.constant(0.5), m.constant(128, np.uint8)
    m.inputs.append(onnx.helper.make_tensor_value_info("q", onnx.TensorProto.UINT8, [5]))
    doubled = m.op("Mul", m.op("DequantizeLinear", "q", half, zero), m.constant(2))
    model = m.proto(
        m.op("QuantizeLinear", doubled, half, zero), m.op("QuantizeLinear", m.input([5]), half, zero)
    )
    for info in model.graph.output:
        info.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    subject = Subject(tmp_path, model.SerializeToString())
    assert float_layers(subject.graph) == []
    inputs = [np.uint8([[0, 127, 128, 130, 255]]), np.float32([[0.25, 0.75, -0.25, -0.75, 1e9]])]
    subject.samples.inputs = inputs
    subject.samples.outputs = [np.uint8([[0, 126, 128, 132, 255]]), np.uint8([[128, 130, 128, 126, 255]])]
    subject.sanitized(exact=True)
