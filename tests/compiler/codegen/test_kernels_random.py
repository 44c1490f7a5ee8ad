"""Seeded random layers and graphs on every core, against TFLite Micro, LiteRT and ONNX Runtime."""

import numpy as np
import pytest

from edgebuild.compiler.ir import interpreter
from edgebuild.targets.boards import boards
from edgebuild.targets.cores import CORES, GOALS
from tests.support.random_onnx import OnnxModel, chain_onnx, random_onnx, wide_onnx
from tests.support.random_structure import random_structure
from tests.support.random_tflite import RandomModel, random_graph, random_layer
from tests.support.toolchain import Subject

# One core of each kind of int8 kernel, and every board.
SANITIZED_CORES = [core for core in CORES if core != "cortex-m7"]
BOARDS = list(boards())


def seeds(quick, long):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, long))]


def goal(seed):
    return ("speed", *GOALS)[seed % 4]


@pytest.mark.parametrize("seed", seeds(7, 420))
def test_int8_graph_on_a_board(tmp_path, seed):
    Subject(tmp_path, random_graph(seed)).on_board(BOARDS[seed % len(BOARDS)], goal(seed), exact=True)


@pytest.mark.parametrize("seed", seeds(7, 700))
def test_int8_layer_overlapping_its_input(tmp_path, seed):
    Subject(tmp_path, random_layer(seed)).on_board(BOARDS[seed % len(BOARDS)], goal(seed), exact=True)


@pytest.mark.parametrize("seed", seeds(7, 300))
def test_int8_graph_under_sanitizers(tmp_path, seed):
    subject = Subject(tmp_path, random_graph(1000 + seed))
    core = SANITIZED_CORES[seed % len(SANITIZED_CORES)]
    subject.sanitized(core, goal(seed // len(SANITIZED_CORES)), exact=True)


@pytest.mark.parametrize("seed", seeds(7, 200))
def test_integer_interpreter(tmp_path, seed):
    subject = Subject(tmp_path, random_graph(2000 + seed))
    for row in range(len(subject.samples)):
        outputs = interpreter.run_graph(subject.graph, [array[row] for array in subject.samples.inputs])
        for ours, theirs in zip(outputs, subject.samples.outputs, strict=True):
            np.testing.assert_array_equal(ours, theirs[row])


@pytest.mark.parametrize(
    "make", [random_onnx, lambda seed: random_graph(seed, "float32")], ids=["onnx", "tflite"]
)
@pytest.mark.parametrize("seed", seeds(7, 200))
def test_float_graph(tmp_path, seed, make):
    subject = Subject(tmp_path, make(seed))
    if seed % 3 == 0:
        subject.compiled()
    elif seed % 3 == 1:
        subject.sanitized("cortex-m4", goal(seed))
    else:
        subject.on_board(BOARDS[seed % len(BOARDS)], goal(seed))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("seed", seeds(5, 200))
def test_graph_with_movement_loops_and_state(tmp_path, seed, dtype):
    subject = Subject(tmp_path, random_structure(seed, dtype), count=6, is_disputed=dtype == "int8")
    if seed % 4 == 3:
        subject.on_board(BOARDS[seed // 4 % len(BOARDS)], goal(seed // 4), exact=dtype == "int8")
    elif seed % 8 == 6:
        subject.compiled(exact=dtype == "int8")
    else:
        subject.sanitized("cortex-m4", goal(seed), exact=dtype == "int8")


@pytest.mark.parametrize("seed", seeds(8, 300))
def test_runs_of_elementwise_nodes(tmp_path, seed):
    subject = Subject(tmp_path, chain_onnx(seed))
    if seed % 3:
        subject.sanitized("cortex-m4", goal(seed))
    else:
        subject.compiled()


def test_a_clamp_as_the_third_node_of_a_kernel(tmp_path):
    model = OnnxModel()
    squashed = model.op("Tanh", model.op("Gemm", model.input((2, 8)), model.weights(8, 8)))
    Subject(tmp_path, model.serialize(model.op("Relu", squashed))).sanitized()


def test_an_activation_after_a_pool_of_one_element_sees_the_pooled_value(tmp_path):
    model = RandomModel(0, "float32")
    window = {"filterHeight": 1, "filterWidth": 1, "strideH": 1, "strideW": 1, "fusedActivationFunction": 1}
    pooled = model.apply("MAX_POOL_2D", [model.input((1, 2, 2, 3))], model.value((1, 2, 2, 3)), **window)
    Subject(tmp_path, model.serialize(pooled)).sanitized(exact=True)


@pytest.mark.parametrize("seed", seeds(7, 450))
def test_graph_of_any_operators(tmp_path, seed):
    subject = Subject(tmp_path, wide_onnx(seed))
    if seed % 3 == 2:
        subject.on_board(BOARDS[seed % len(BOARDS)])
    elif seed % 3 == 1:
        subject.sanitized()
    else:
        subject.compiled()
