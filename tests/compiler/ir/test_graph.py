"""The verifier, the printer, and what a part of a result needs."""

from dataclasses import replace

import numpy as np
import pytest

from edgebuild.compiler.ir.graph import Graph, Node, Tensor, decomposed
from edgebuild.compiler.ir.interpreter import run_node
from edgebuild.compiler.ir.printer import print_graph
from edgebuild.compiler.ir.types import Quantization
from edgebuild.compiler.ir.verifier import IllegalGraphError, Verifier
from edgebuild.compiler.load import load_model
from edgebuild.compiler.ops.arithmetic import Add
from edgebuild.compiler.ops.builder import Builder
from edgebuild.compiler.ops.control import repeat
from edgebuild.compiler.passes.pipeline import Pass, run_passes
from tests.support.random_onnx import OnnxModel, random_onnx, wide_onnx


def loaded(folder, content):
    (folder / "model.onnx").write_bytes(content)
    return load_model(folder / "model.onnx")


def looping():
    builder, x = Builder("sum", "loop"), Tensor("x", (2,))
    results = repeat(builder, 3, [builder.made([0, 0])], lambda _, values: [builder.add(Add(), values[0], x)])
    return Graph("onnx", [x], results, builder.nodes)


def test_a_graph_prints_with_its_regions():
    assert print_graph(looping()).splitlines() == [
        "graph(%x: float32[2]) {",
        "  %sum: float32[2] = Loop(@float32[2], %x, rounds=3, carried=1)",
        "    region(%round: int32[], %sum#2: float32[2], %x#2: float32[2]) {",
        "      %sum#3: float32[2] = Add(%sum#2, %x#2)",
        "      return %sum#3",
        "    }",
        "  return %sum",
        "}",
    ]


X, Y, WIDE, WHOLE = Tensor("x", (2,)), Tensor("y", (2,)), Tensor("y", (3,)), Tensor("y", (2,), "int32")


@pytest.mark.parametrize(
    ("nodes", "output", "message"),
    [
        ([], Y, "nothing computes 'y'"),
        ([Node.of(Add(), "n", [X, Y], Y)], Y, "nothing computes 'y'"),
        ([Node.of(Add(), "n", [X, X], Y), Node.of(Add(), "m", [X, X], Y)], Y, "'y' is written twice"),
        ([Node.of(Add(), "n", [X, X], WIDE)], WIDE, r"node 'n' \(add\): its output is float32 \[3\]"),
        ([Node.of(Add(), "n", [X, X], WHOLE)], WHOLE, "its output is int32"),
    ],
)
def test_the_verifier_names_what_is_illegal(nodes, output, message):
    with pytest.raises(IllegalGraphError, match=message):
        Verifier().verify(Graph("onnx", [X], [output], nodes))


def test_a_faulty_pass_is_named_even_inside_a_region():
    def forgetful(graph):
        return replace(graph, nodes=[node for node in graph.nodes if node.operator.regions])

    with pytest.raises(IllegalGraphError, match="after the pass 'forgetful': nothing computes 'sum'"):
        run_passes(looping(), [Pass("forgetful", forgetful)])


def test_large_operators_stay_whole_when_a_model_is_read(tmp_path):
    m = OnnxModel(opset=23)
    x = m.op("LayerNormalization", m.input([1, 2, 3, 4]), m.weights(4))
    x = m.op("MatMul", m.op("Attention", x, x, x), m.input([4, 4]))
    x = m.op("LSTM", m.op("Squeeze", x), m.weights(1, 8, 4), m.weights(1, 8, 2), hidden_size=2)
    kinds = [type(node.operator).__name__ for node in loaded(tmp_path, m.serialize(x)).nodes]
    assert kinds == ["LayerNorm", "Attention", "MatMul", "Reshape", "Lstm"]


def test_scales_in_blocks_follow_a_transpose():
    stored, scales = np.arange(12, dtype=np.int8).reshape(2, 6), np.float32([[1, 2, 3], [4, 5, 6]])
    quantization = Quantization(scales, np.ones((2, 3)), axis=1, block_size=2)
    real = (stored - 1) * scales.repeat(2, 1)
    np.testing.assert_array_equal(quantization.real_values(stored), real)
    np.testing.assert_array_equal(quantization.transposed((1, 0)).real_values(stored.T), real.T)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_outside_what_a_part_needs_changes_it(tmp_path, seed):
    graph, random = (
        loaded(tmp_path, (random_onnx if seed % 2 else wide_onnx)(seed)),
        np.random.default_rng(seed),
    )
    for node in decomposed(graph.nodes):
        if any(x.dtype != "float32" for x in node.inputs if not x.is_constant):
            continue
        starts = [int(random.integers(size)) for size in node.output.shape]
        part = tuple(range(at, min(at + 2, size)) for at, size in zip(starts, node.output.shape, strict=True))
        first, second = [], []
        for x, box in zip(node.inputs, node.operator.needs(node, part), strict=True):
            values = [
                x.value.copy() if x.is_constant else random.normal(size=x.shape).astype(x.dtype)
                for _ in range(2)
            ]
            values[1][np.ix_(*box)] = values[0][np.ix_(*box)]
            first.append(values[0])
            second.append(values[1])
        results = [run_node(node, given)[0][np.ix_(*part)] for given in (first, second)]
        np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6, err_msg=node.label)


def test_rows_of_a_convolution_need_only_the_rows_under_them(tmp_path):
    m = OnnxModel()
    y = m.op("Conv", m.input([1, 2, 20, 9]), m.weights(4, 2, 3, 3), pads=[1] * 4, strides=[2, 1])
    (node,) = loaded(tmp_path, m.serialize(y)).nodes
    needed = node.operator.needs(node, (range(1), range(4), range(3, 5), range(9)))
    assert needed[0] == (range(1), range(2), range(5, 10), range(9))
