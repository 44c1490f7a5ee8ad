"""Models and fleets whose schedules are known, since only one way of cutting fits the memory."""

from tests.support.random_onnx import OnnxModel

WIDTH = 128  # so that a layer's weights take 0.066 MB


def dense(m, x, inputs=WIDTH, outputs=WIDTH):
    return m.op("Tanh", m.op("MatMul", x, m.constant(m.random.normal(0, inputs**-0.5, (inputs, outputs)))))


def with_a_skip(seed=0, last_seed=0):
    """Three layers, of which the last also takes the first one's result."""
    m = OnnxModel(seed)
    first = dense(m, m.input([1, WIDTH], "x"))
    second = dense(m, first)
    m.random.random(last_seed)
    return m.serialize(m.op("Add", dense(m, second), first))


def one_layer_each(hosts="a, b, c", target="host"):
    small = f"{{mem_MB: 0.1, bw_Mbps: 1000, profile_on: {target}}}"
    return f"device_types: {{small: {small}}}\nhosts: {{small: [{hosts}]}}\n"
