"""Float models for the quantiser's tests, and how its results are compared with them."""

import numpy as np

from edgebuild import quantize as library
from edgebuild.compiler.ir.graph import innermost
from edgebuild.quantize.quantizer import content_of
from tests.support.random_onnx import OnnxModel
from tests.support.runtimes import is_tflite, onnx_runtime_outputs
from tests.support.toolchain import Subject


def samples(shape, count=64, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def quantized(folder, content, shape, **options):
    path = folder / ("float.tflite" if is_tflite(content) else "float.onnx")
    path.write_bytes(content)
    return library.quantize(path, samples(shape), library.Options(**options))


def ratio(real, rounded):
    return 10 * np.log10((real**2).sum() / ((real - rounded) ** 2).sum())


def decibels(content, result, shape, part=...):
    """Compares both models on ONNX Runtime, on samples that calibration has not seen."""
    unseen = [samples(shape, 32, seed=1)]
    (real,), (rounded,) = (
        onnx_runtime_outputs(model, unseen) for model in (content, content_of(result.model))
    )
    return ratio(real[part], rounded[part])


def subject_of(folder, result, count=4):
    return Subject(folder, content_of(result.model), count)


def float_nodes(graph):
    """Names the nodes, however deep, that read or give floats while the model runs."""
    return [
        node.name
        for node in innermost(graph.nodes)
        if any(x.dtype == "float32" and not x.is_constant for x in (*node.inputs, *node.outputs))
    ]


def detector(seed=0):
    """Returns a model whose output has boxes in pixels and then scores, and its input's shape."""
    m, shape = OnnxModel(seed), (1, 3, 8, 8)
    x = m.op("Relu", m.op("Conv", m.input(shape), m.weights(8, 3, 3, 3), name="body"))
    boxes = m.op("Sigmoid", m.op("Conv", x, m.weights(4, 8, 1, 1), name="head/boxes"))
    scores = m.op("Sigmoid", m.op("Conv", x, m.weights(3, 8, 1, 1), name="head/scores"))
    joined = m.op("Concat", m.op("Mul", boxes, m.constant(640)), scores, axis=1, name="join")
    return m.serialize(joined), shape


def _attended(m, x, penalty, is_added):
    queries, keys, values = (m.op("MatMul", x, m.weights(16, 16)) for _ in range(3))
    scores = m.op("Div", m.op("MatMul", queries, m.op("Transpose", keys, perm=[0, 2, 1])), m.constant(4))
    is_hidden = np.triu(np.ones((12, 12), bool), 1)
    if is_added:
        scores = m.op("Add", scores, m.constant(np.where(is_hidden, penalty, 0)))
    else:
        scores = m.op("Where", m.constant(is_hidden, bool), m.constant(penalty), scores)
    return m.op("MatMul", m.op("Softmax", scores), values)


def attention(penalty, is_added):
    m, shape = OnnxModel(), (1, 12, 16)
    return m.serialize(_attended(m, m.input(shape), penalty, is_added)), shape


def transformer_block(is_written_out=False, outlier=1.0):
    """Returns masked attention and a feed-forward layer. One channel of its norm is `outlier` times more."""
    m, shape = OnnxModel(opset=14 if is_written_out else 20), (1, 12, 16)

    def normalised(x):
        gain = m.constant(m.random.uniform(0.5, 1.5, 16) * np.where(np.arange(16) == 3, outlier, 1))
        if not is_written_out:
            return m.op("LayerNormalization", x, gain, m.weights(16))
        centred = m.op("Sub", x, m.op("ReduceMean", x, axes=[-1]))
        variance = m.op("ReduceMean", m.op("Pow", centred, m.constant(2)), axes=[-1])
        standard = m.op("Div", centred, m.op("Sqrt", m.op("Add", variance, m.constant(1e-5))))
        return m.op("Add", m.op("Mul", standard, gain), m.weights(16))

    def gelu(x):
        if not is_written_out:
            return m.op("Gelu", x)
        gate = m.op("Add", m.op("Erf", m.op("Div", x, m.constant(2**0.5))), m.constant(1))
        return m.op("Mul", m.op("Mul", x, gate), m.constant(0.5))

    x = m.input(shape)
    x = normalised(m.op("Add", x, _attended(m, x, -np.inf, is_added=True)))
    weights = m.random.normal(0, 0.25, (16, 32)) / np.where(np.arange(16) == 3, outlier, 1)[:, None]
    hidden = gelu(m.op("Add", m.op("MatMul", x, m.constant(weights)), m.weights(32)))
    return m.serialize(m.op("MatMul", hidden, m.weights(32, 16))), shape


def recurrent(kind, **attributes):
    """Returns a recurrent layer over 20 steps whose whole sequence is read by a dense one."""
    m, shape, units = OnnxModel(), (20, 2, 6), 10
    rows, ways = (
        units * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind],
        1 + (attributes.get("direction") == "bidirectional"),
    )
    parameters = (
        m.constant(m.random.normal(0, 0.25, (ways, *size)))
        for size in ((rows, 6), (rows, units), (2 * rows,))
    )
    sequence = m.op(kind, m.input(shape), *parameters, hidden_size=units, **attributes)
    return m.serialize(m.op("MatMul", sequence, m.weights(units, 3))), shape


def uneven_channels():
    """Returns convolutions between which one channel is a hundred times the others, and counts the same."""
    m, shape = OnnxModel(), (1, 3, 8, 8)
    factors = np.where(np.arange(8) == 2, 100, 1)
    first = m.random.normal(0, 0.2, (8, 3, 3, 3)) * factors[:, None, None, None]
    second = m.random.normal(0, 0.2, (4, 8, 3, 3)) / factors[:, None, None]
    x = m.op("Relu", m.op("Conv", m.input(shape), m.constant(first), m.constant(0.1 * factors)))
    return m.serialize(m.op("Conv", m.op("MaxPool", x, kernel_shape=[2, 2]), m.constant(second))), shape
