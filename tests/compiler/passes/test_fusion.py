"""Elementwise operators share one loop, and give what ONNX Runtime gives."""

import numpy as np
import pytest
from onnx import TensorProto

from edgebuild.compiler.codegen.program import generate
from edgebuild.targets.cores import VectorUnit
from tests.support.random_onnx import OnnxModel
from tests.support.toolchain import Subject

SHAPE = (2, 6, 5, 8)
UNARY = [
    "Abs",
    "Neg",
    "Sin",
    "Erf",
    "Tanh",
    "Sigmoid",
    "Relu",
    "Softsign",
    "Softplus",
    "Elu",
    "HardSwish",
    "Atan",
]
BINARY = ["Add", "Sub", "Mul", "Max", "Min", "PRelu"]


def labels(program):
    return [[node.label for node in call.group.nodes] for call in program.calls]


def ten_operators(m, x):
    x = m.op("Add", x, m.input(SHAPE[-1:]))
    x = m.op("Mul", m.op("Exp", x), m.weights(6, 1, 1))
    x = m.op("Max", m.op("Sqrt", m.op("Abs", x)), m.input((2, 1, 5, 1)))
    x = m.op("Where", m.op("Greater", x, m.constant(0.7)), x, m.weights(5, 8))
    return m.op("Sub", m.constant(2), m.op("Erf", x))


@pytest.mark.parametrize("first_shape", [SHAPE, (2, 6, 5, 1)], ids=["full", "growing"])
def test_ten_mixed_operators_with_broadcasting_are_one_loop(tmp_path, first_shape):
    m = OnnxModel()
    subject = Subject(tmp_path, m.serialize(ten_operators(m, m.input(first_shape))))
    assert len(subject.graph.nodes) == 10
    programs = [subject.generate(core) for core in ("portable", "cortex-m0", "cortex-m55")]
    for program in [*programs, generate(subject.graph, "model", unit=VectorUnit(8, 16))]:
        assert len(program.calls) == 1
        assert len(program.buffers) == len(subject.graph.inputs) + 1
    assert programs[0].source.partition("EB_KERNEL void")[2].count("for (") == len(SHAPE)  # a single nest
    subject.sanitized()
    subject.compiled()
    subject.on_board("qemu-m4")


def test_a_chain_may_grow_twice(tmp_path):
    m = OnnxModel()
    x = m.op("Sin", m.op("Add", m.op("Erf", m.input([8])), m.input([6, 1, 8])))
    x = m.op("Expand", x, m.constant(SHAPE, np.int64))
    subject = Subject(tmp_path, m.serialize(m.op("Mul", x, m.input(SHAPE))))
    (call,) = subject.generate().calls
    assert call.group.formula.loop_axes == [3, 1, 0, 2]
    subject.sanitized()
    subject.compiled()


def test_what_is_broadcast_later_is_computed_once(tmp_path):
    m = OnnxModel()
    subject = Subject(tmp_path, m.serialize(m.op("Mul", m.input([40, 8]), m.op("Erf", m.input([8])))))
    (call,) = subject.generate().calls
    assert call.group.formula.loop_axes == [1, 0]
    subject.sanitized()


@pytest.mark.parametrize(
    "producer",
    [
        lambda m: m.op("MatMul", m.input([32, 16]), m.input([16, 32])),
        lambda m: m.op("ReduceMax", m.input([64, 4, 8]), axes=[1]),
        lambda m: m.op("MaxPool", m.input([1, 4, 16, 16]), kernel_shape=[2, 2]),
        lambda m: m.op("Softmax", m.input([8, 100]), axis=0),
        lambda m: m.op("Conv", m.input([1, 96, 4, 4]), m.weights(96, 96, 3, 3), pads=[1] * 4),
    ],
    ids=["matmul", "reduction", "pool", "softmax", "convolution"],
)
def test_a_chain_joins_its_producer(tmp_path, producer):
    m = OnnxModel()
    y = producer(m)
    subject = Subject(tmp_path, m.serialize(m.op("Mul", y, m.op("Tanh", m.op("Softplus", y)))))
    assert [names[1:] for names in labels(subject.generate())] == [["softplus", "tanh", "mul"]]
    subject.sanitized()
    subject.compiled()


def test_error_functions_may_follow_each_other(tmp_path):
    m = OnnxModel(opset=20)
    x = m.input([50])
    for kind in ("Erf", "Gelu", "Erf", "Erf", "Gelu", "Erf"):
        x = m.op(kind, x)
    Subject(tmp_path, m.serialize(x)).compiled()


def test_a_result_that_is_read_elsewhere_is_stored(tmp_path):
    m = OnnxModel()
    shared = m.op("Exp", m.input([9]))
    subject = Subject(tmp_path, m.serialize(m.op("Sin", m.op("Neg", shared)), shared))
    assert labels(subject.generate()) == [["exp"], ["neg", "sin"]]
    subject.sanitized()


def test_nan_and_infinity_pass_through_a_fused_chain(tmp_path):
    m = OnnxModel()
    odd = m.op("Mul", m.input([6]), m.constant([np.inf, -np.inf, np.nan, 1, 1, 0]))
    other = m.op("Mul", m.input([6]), m.constant([1, np.inf, 1, np.nan, 1, 0]))
    same = m.op("Neg", odd)
    results = [
        m.op("Abs", m.op("Max", odd, other)),
        m.op("Neg", m.op("Min", odd, other)),
        m.op("Sub", same, same),
        m.op("Mul", m.op("Abs", odd), m.constant(0)),
        m.op("Cast", m.op("LessOrEqual", odd, odd), to=TensorProto.FLOAT),
        m.op("Where", m.op("Less", odd, other), odd, other),
    ]
    subject = Subject(tmp_path, m.serialize(*results))
    subject.sanitized()
    subject.compiled()


def elementwise_graph(seed):
    """Has diamonds, shared results, comparisons, and broadcasting in every direction."""
    m = OnnxModel(seed)

    def some_shape():
        return tuple(m.pick(size, size, 1) for size in SHAPE)[m.pick(0, 0, 1, 3) :]

    first = m.pick(
        lambda: m.input(some_shape()),
        lambda: m.op("Conv", m.input(SHAPE), m.weights(6, 6, 1, 3), pads=[0, 1, 0, 1]),
        lambda: m.op("Transpose", m.input(SHAPE[::-1])),
        lambda: m.op("ReduceMean", m.input(SHAPE), axes=[m.pick(1, 3)]),
        lambda: m.op("CumSum", m.input(SHAPE), m.constant(2, np.int64)),
    )
    values = [first()]
    for _ in range(m.pick(4, 10, 24)):
        x, kind = m.pick(*values[-2:]), m.pick(*UNARY, *BINARY, *BINARY, "Where")
        other = m.pick(
            lambda: m.pick(*values), lambda: m.input(some_shape()), lambda: m.weights(*some_shape())
        )
        if kind in UNARY:
            values.append(m.op(kind, x))
        elif kind == "Where":
            values.append(m.op(kind, m.op("Less", m.input(some_shape()), m.constant(0)), x, other()))
        else:
            values.append(m.op(kind, x, m.constant(0.3) if kind == "PRelu" else other()))
    return m.serialize(*dict.fromkeys([values[-1], m.pick(*values[1:])]))


def check_elementwise_graph(folder, seed):
    subject = Subject(folder, elementwise_graph(seed))
    subject.sanitized()
    subject.compiled()


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
def test_elementwise_graphs(tmp_path, seed):
    check_elementwise_graph(tmp_path, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10, 300))
def test_more_elementwise_graphs(tmp_path, seed):
    check_elementwise_graph(tmp_path, seed)
