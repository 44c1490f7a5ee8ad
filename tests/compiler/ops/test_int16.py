"""Dense layers with int16 activations, against TFLite Micro bit for bit."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.ir.interpreter import run_graph
from edgebuild.errors import InputError
from tests.support.random_tflite import RandomModel
from tests.support.toolchain import Subject

BOARDS = ("qemu-m4", "qemu-m0", "qemu-m55", "qemu-rv32")


def dense(m, x):
    """Adds a layer with sums of 32 or 64 bits, with a bias or none, and one scale or one for each filter."""
    count, depth, sums = m.pick(1, 5, 32), x.shape[-1], m.pick("int32", "int64", "int64")
    scales = m.random.uniform(0.5, 2, m.pick(1, count)).astype(np.float32) / 127 / np.sqrt(depth)
    weights = m.builder.constant("w", m.random.integers(-127, 128, (count, depth)).astype(np.int8), scales)
    bias = m.builder.constant("b", m.random.integers(-(2**20), 2**20, count).astype(sums), scales * x.scale)
    y = m.value((*x.shape[:-1], count), x.scale * m.pick(0.02, 0.7, 1.3, 40), 0)
    options = {"quantizedBiasType": getattr(schema.TensorType, sums.upper()), "keepNumDims": True}
    return m.apply("FULLY_CONNECTED", [x, weights, m.pick(bias, bias, -1)], y, **options, **m.activation())


def two_layers(folder, seed):
    m = RandomModel(seed, "int16")
    x = m.input(m.pick((1, 7), (3, 64), (2, 3, 250)), scale=2 ** m.random.uniform(-14, -9), zero_point=0)
    subject = Subject(folder, m.serialize(dense(m, dense(m, x))), count=8)
    assert np.ptp(subject.samples.inputs[0].astype(int)) > 2**15
    assert subject.samples.reference == "TFLite Micro"
    return subject


def test_the_arithmetic(tmp_path):
    for seed in range(100):
        subject = two_layers(tmp_path, seed)
        results = [run_graph(subject.graph, [row])[0] for row in subject.samples.inputs[0]]
        subject.compare([np.stack(results)], exact=True)


@pytest.mark.parametrize("seed", range(8))
def test_generated_code(tmp_path, seed):
    subject = two_layers(tmp_path, seed)
    subject.on_board(BOARDS[seed // 2], exact=True) if seed % 2 else subject.sanitized(exact=True)


@pytest.mark.parametrize("seed", range(2))
def test_between_float_inputs_and_outputs(tmp_path, seed):
    m = RandomModel(seed, "int16")
    x = m.apply("QUANTIZE", [m.input((4, 30), dtype="float32")], m.value((4, 30), 0.0003, 0))
    y = dense(m, x)
    subject = Subject(
        tmp_path, m.serialize(m.apply("DEQUANTIZE", [y], m.value(y.shape, dtype="float32"))), count=20
    )
    subject.sanitized(exact=True)
    subject.compiled(exact=True)


def test_a_zero_point_is_refused(tmp_path):
    m = RandomModel(0, "int16")
    with pytest.raises(InputError, match="int16 with zero points of 0"):
        Subject(tmp_path, m.serialize(dense(m, m.input((1, 4), scale=0.001, zero_point=3))))
