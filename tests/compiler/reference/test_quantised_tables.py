"""Inputs that index a table stay inside it after the table has become integers."""

import numpy as np
from onnx import TensorProto

from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference.ranges import input_ranges
from edgebuild.quantize import quantize
from tests.support.random_onnx import OnnxModel


def test_the_range_is_that_of_the_tables_rows(tmp_path):
    m = OnnxModel()
    embedded = m.op("Gather", m.weights(50, 8), m.input([1, 4], "ids", TensorProto.INT64))
    (tmp_path / "float.onnx").write_bytes(m.serialize(m.op("MatMul", embedded, m.weights(8, 8))))
    np.save(tmp_path / "ids.npy", m.random.integers(50, size=(32, 4)))
    quantize(tmp_path / "float.onnx", tmp_path / "ids.npy").save(tmp_path / "int8.onnx")
    graph = load_model(tmp_path / "int8.onnx")
    (span,) = input_ranges(graph)
    assert graph.nodes[0].output.dtype == "int8" and (span.low, span.high, span.is_open) == (0, 49, False)
