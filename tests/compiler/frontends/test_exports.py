"""ONNX files as exporters write them, each against values worked out here."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgebuild.compiler.frontends.onnx.nodes import NEWEST_OPSET, OLDEST_OPSET
from edgebuild.compiler.ir import rules
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference import runtimes
from edgebuild.errors import InputError
from tests.support.node_cases import run_in_c
from tests.support.random_onnx import OnnxModel
from tests.support.toolchain import Subject

X = np.float32([[[1, -2], [3, 0.5]]])


def results(tmp_path, model, **feeds):
    """It must also pass against its reference, as a library and under the sanitizers."""
    subject = Subject(tmp_path, model.SerializeToString())
    subject.compiled()
    subject.sanitized()
    return run_in_c(subject.graph, feeds or {"x0": X}, tmp_path)


def typed(model, *types):
    for info, code in zip(model.graph.output, types, strict=True):
        info.type.tensor_type.elem_type = code
    return model


@pytest.mark.long
@pytest.mark.parametrize("opset", range(OLDEST_OPSET, NEWEST_OPSET + 1))
def test_each_opset_has_its_own_meaning(tmp_path, opset):
    m = OnnxModel(opset=opset)
    x = m.input(X.shape)

    def op(kind, since, *inputs, **settings):
        given = [
            m.constant(each, np.float32 if isinstance(each, float) else np.int64)
            for each in settings.values()
        ]
        return m.op(kind, *inputs, *given) if opset >= since else m.op(kind, *inputs, **settings)

    row = op("Squeeze", 13, op("Slice", 10, x, starts=[1], ends=[2], axes=[1]), axes=[0])
    outputs = (
        m.op("Softmax", x, axis=1),
        op("Clip", 11, row, min=1.0, max=2.0),
        op("ReduceSum", 13, x, axes=[2]),
    )
    model = m.proto(*outputs, op("ReduceMax", 18, x, axes=[1]))
    softmax, *rest = results(tmp_path, model)
    np.testing.assert_allclose(softmax, np.exp(X) / np.exp(X).sum(1 if opset >= 13 else None), rtol=1e-6)
    assert [each.tolist() for each in rest] == [[[2, 1]], [[[-1], [3.5]]], [[[3, 0.5]]]]


@pytest.mark.parametrize("computes_in_halves", [False, True])
def test_float16_weights(tmp_path, computes_in_halves):
    m = OnnxModel()
    x, weights = m.input(X.shape), m.constant([[0.1], [1000]], np.float16)
    if computes_in_halves:
        y = m.op(
            "Cast", m.op("MatMul", m.op("Cast", x, to=TensorProto.FLOAT16), weights), to=TensorProto.FLOAT
        )
    else:
        y = m.op("MatMul", x, m.op("Cast", weights, to=TensorProto.FLOAT))
    np.testing.assert_allclose(results(tmp_path, m.proto(y))[0], X @ np.float16([[0.1], [1000]]), rtol=1e-6)
    assert "computed and verified as float32" in load_model(tmp_path / "model.onnx").warnings[0]


def test_outputs_that_are_inputs_constants_or_the_same(tmp_path):
    m = OnnxModel()
    x, _, weights = m.input(X.shape), m.input([3]), m.constant([7, 8])
    m.inputs.append(helper.make_tensor_value_info(weights, TensorProto.FLOAT, [2]))
    y = m.op("Neg", x)
    model = m.proto(x, y, m.op("Identity", y), m.op("Add", y, weights), m.op("Identity", weights))
    found = results(tmp_path, model, x0=X, x1=np.zeros(3))
    assert [each.tolist() for each in found] == [
        each.tolist() for each in (X, -X, -X, [7, 8] - X, np.array([7, 8]))
    ]


def test_integers_and_booleans_at_both_ends(project, tmp_path):
    m = OnnxModel()
    m.inputs.append(helper.make_tensor_value_info("ids", TensorProto.INT64, [3]))
    rows = m.op("Gather", m.constant([[0, 5], [9, 1], [2, 2], [-1, 0]]), "ids")
    large = m.op("Add", "ids", m.constant(2**62, np.int64))
    model = m.proto(m.op("ArgMax", rows, axis=1, keepdims=0), m.op("Greater", rows, m.constant(1.5)), large)
    typed(model, TensorProto.INT64, TensorProto.BOOL, TensorProto.INT64)
    classes, flags, sums = results(tmp_path, model, ids=np.array([1, -1, 0]))
    assert (classes.tolist(), flags.tolist()) == ([0, 1, 1], [[True, False], [False, False], [False, True]])
    assert sums.tolist() == [2**62 + 1, 2**62 - 1, 2**62]
    project.add_model("m", "boards: [qemu-m0]\ntrials: 20", model.SerializeToString())
    project.doit("evaluate")
    assert set(np.load(project / "build/reference/m/samples.npz")["input_0"].flat) == {0, 1, 2, 3}


@pytest.mark.long
def test_names_of_any_kind(project):
    m = OnnxModel()
    names = ["a.b", "a_b", "int", "größe/入力", "x" * 5000]
    total = m.op(
        "Sum", *(m.op("Mul", m.input([1], name), m.constant(10**at)) for at, name in enumerate(names))
    )
    m.nodes[0].name = m.nodes[1].name = ""
    cases = ["a.b", "a_b", "while", "入力", "y" * 200]
    for case in cases:
        project.add_model(case, "data: ../x.npz\nplatforms: []", m.serialize(total))
    np.savez(project / "cases/x.npz", **{name: [[at + 1]] for at, name in enumerate(names)})
    project.doit("evaluate")
    for case in cases:
        assert np.load(project / f"build/evaluate/{case}/host/outputs.npz")["output_0"].item() == 54321


def test_functions_branches_and_loops(tmp_path):
    def info(name, code=TensorProto.FLOAT, shape=None):
        return helper.make_tensor_value_info(name, code, shape)

    m = OnnxModel()
    x, leak = m.input(X.shape), helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.append(
        onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    )
    function = helper.make_function(
        "mine", "Leak", ["a"], ["b"], [leak], [helper.make_opsetid("", 17)], ["slope"]
    )
    branches = {
        f"{way}_branch": helper.make_graph([helper.make_node(kind, [x], [way])], way, [], [info(way)])
        for way, kind in (("then", "Abs"), ("else", "Neg"))
    }
    nodes = [helper.make_node("Add", ["sum", x], ["more"]), helper.make_node("Identity", ["go"], ["on"])]
    counters = [info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, [])]
    body = helper.make_graph(
        nodes, "body", [*counters, info("sum")], [info("on", TensorProto.BOOL, []), info("more")]
    )
    is_positive = m.op("Greater", m.op("ReduceSum", x, keepdims=0), m.constant(0))
    looped = m.op("Loop", m.constant(3, np.int64), m.constant(True, bool), x, body=body)
    model = m.proto(m.op("Leak", x, domain="mine", slope=0.5), m.op("If", is_positive, **branches), looped)
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("mine", 1))
    np.testing.assert_array_equal(results(tmp_path, model), [np.maximum(X, X / 2), abs(X), 4 * X])

    function.node[0].op_type, function.node[0].domain = "Leak", "mine"
    model.functions[0].CopyFrom(function)
    with pytest.raises(InputError, match="nests functions more than"):
        Subject(tmp_path, model.SerializeToString())


def test_one_message_lists_every_kind_of_node_in_the_way(tmp_path):
    m = OnnxModel()
    x = m.input([2, 2])
    for number in range(40):
        x = m.op("Multinomial" if number % 2 else "RandomNormalLike", x, name=f"bad{number}")
    x = m.op("Pad", x, m.constant([0] * 4, np.int64), mode="mirror", name="late")
    m.inputs.append(helper.make_tensor_value_info("size", TensorProto.INT64, [1]))
    with pytest.raises(InputError) as refusal:
        Subject(tmp_path, m.serialize(x, m.op("Reshape", "x0", "size", name="free")))
    heading, *lines, _ = str(refusal.value).splitlines()
    assert heading.endswith("42 nodes cannot be built:") and all("; " in line for line in lines)
    assert lines[1].startswith("node 1 'bad1' (Multinomial): this operator is not supported")
    assert "20 nodes of this kind" in lines[1]
    assert "'late' (Pad): `mode` must be `constant` or" in lines[2]
    assert "'free' (Reshape): its input 'size' must be a constant; export" in lines[3]


def test_what_is_past_a_limit_is_refused_before_it_is_made(tmp_path, monkeypatch):
    m = OnnxModel()
    huge = m.op("ConstantOfShape", m.constant([2**20, 2**20], np.int64))
    with pytest.raises(InputError, match="more than 268,435,456 elements"):
        Subject(tmp_path, m.serialize(m.op("Add", m.input([1]), huge)))
    m = OnnxModel()
    with pytest.raises(InputError, match="more than 100,000 rounds"):
        Subject(
            tmp_path, m.serialize(m.op("GRU", m.input([10**6, 1, 1]), m.weights(1, 3, 1), m.weights(1, 3, 1)))
        )
    monkeypatch.setattr(rules, "MAX_NODES", 1)
    with pytest.raises(InputError, match="nodes; split or shorten it"):
        Subject(tmp_path, m.serialize(m.op("Neg", m.op("Neg", "x0"))))


def test_an_operator_that_onnx_runtime_lacks_is_still_verified(tmp_path):
    m = OnnxModel()
    m.inputs.append(helper.make_tensor_value_info("n", TensorProto.INT16, [4]))
    model = typed(
        m.proto(m.op("PRelu", m.input([3]), m.constant([0.5])), m.op("Div", "n", "n")), 1, TensorProto.INT16
    )
    assert Subject(tmp_path, model.SerializeToString()).sanitized()["reference"] == "ONNX Runtime"
    m = OnnxModel()
    wide = m.op("Erf", m.op("Hardmax", m.op("Cast", m.input([2, 3]), to=TensorProto.DOUBLE)))
    content = typed(m.proto(wide), TensorProto.DOUBLE).SerializeToString()
    verification = Subject(tmp_path, content, is_disputed=True).sanitized()
    assert verification["reference"] == "ONNX's reference evaluator"

    path = str(tmp_path / "wide.onnx")
    onnx.save(typed(m.proto(wide), TensorProto.DOUBLE), path)
    graph, x = load_model(path), np.float32([[1, 2, 3], [6, 5, 4]])
    values = runtimes.trace(path, graph, [x])
    np.testing.assert_allclose(values[graph.outputs[0]], [[0, 0, 0.8427], [0.8427, 0, 0]], atol=1e-4)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_zeros(tmp_path, kind, gates):
    m, random = OnnxModel(), np.random.default_rng(0)
    weights = [m.constant(random.normal(size=(1, 2 * gates, 2))) for _ in range(2)]
    given = [m.input(X.shape), *weights, "", m.constant([0, 1], np.int32), m.constant(np.ones((1, 2, 2)))]
    m.nodes.append(helper.make_node(kind, given, ["all", "last"], hidden_size=2))
    every, last = results(tmp_path, m.proto("all", "last"))
    assert not last[0, 0].any() and last[0, 1].all()
    np.testing.assert_array_equal(last, every[0])


def test_mel_weights_are_made_as_the_model_is_read(tmp_path):
    m = OnnxModel()
    settings = [*(m.constant(size, np.int64) for size in (20, 128, 16000)), m.constant(60), m.constant(7600)]
    Subject(tmp_path, m.serialize(m.op("Mul", m.input([1]), m.op("MelWeightMatrix", *settings)))).compiled()
