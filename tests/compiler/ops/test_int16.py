"""Dense layers with int16 activations, against TFLite Micro bit for bit."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgebuild.compiler.ir.interpreter import run_graph
from edgebuild.compiler.reference.runtimes import reference_runtime
from edgebuild.compiler.reference.samples import Samples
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
    """Returns the model with inputs over the whole range of int16, its ends among them."""
    m = RandomModel(seed, "int16")
    x = m.input(m.pick((1, 7), (3, 64), (2, 3, 250)), scale=2 ** m.random.uniform(-14, -9), zero_point=0)
    subject = Subject(folder, m.serialize(dense(m, dense(m, x))))
    inputs = m.random.integers(-(2**15), 2**15, (8, *x.shape)).astype(np.int16)
    inputs[0], inputs[1] = -(2**15), 2**15 - 1
    subject.samples = Samples.compute(
        subject.graph, reference_runtime(str(subject.path), subject.graph), [inputs]
    )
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


def test_a_zero_point_is_refused(tmp_path):
    m = RandomModel(0, "int16")
    with pytest.raises(InputError, match="int16 with zero points of 0"):
        Subject(tmp_path, m.serialize(dense(m, m.input((1, 4), scale=0.001, zero_point=3))))
