"""Float TFLite becomes quantised TFLite."""

import numpy as np
import pytest

from edgebuild import quantize as library
from edgebuild.compiler.reference.runs import OwnRun, rows_of
from edgebuild.compiler.reference.tflite_sessions import open_litert
from edgebuild.errors import InputError
from tests.quantize.models import float_nodes, ratio
from tests.support.random_tflite import RandomModel, random_graph
from tests.support.tflite_layers import BOTH, FLOAT_ONLY, layer
from tests.support.toolchain import Subject


def quantized(folder, content, **options):
    """Returns the float model and the quantised one, which is calibrated on the first one's samples."""
    real = Subject(folder, content, 16)
    rows = (row if len(row) > 1 else row[0] for row in rows_of(real.samples.inputs))
    result = library.quantize(real.path, rows, library.Options(**options))
    return real, Subject(folder, result.model, is_disputed=True)


def decibels(real, graph):
    """Compares the float model with LiteRT's run of the quantised one and with ours; returns the worse."""

    def stored(values, x):
        if not x.quantization:
            return values
        limits = np.iinfo(x.dtype)
        return (np.rint(values / x.q.scale) + x.q.zero_point).clip(limits.min, limits.max).astype(x.dtype)

    found = []
    for run in (open_litert(graph, optimized=True), OwnRun(graph).outputs):
        rows = [run(list(map(stored, row, graph.inputs))) for row in rows_of(real.samples.inputs)]
        for y, wanted, column in zip(
            graph.outputs, real.samples.outputs, zip(*rows, strict=True), strict=True
        ):
            values = y.q.real_values(np.stack(column)) if y.quantization else np.stack(column)
            found.append(200 if np.array_equal(wanted, values) else ratio(wanted, values))
    return min(found)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 200))]
)
def test_random_graphs_keep_their_answers(tmp_path, seed):
    pick = RandomModel(seed).pick
    options = {
        "io": pick("float", "int8", "uint8", "int16"),
        "activations": pick("int8", "int8", "int16"),
        "weights": pick("int8", "int8", "int4"),
        "min_snr": pick(10, 10, 45),
    }
    real, subject = quantized(tmp_path, random_graph(seed, "float32"), **options)
    assert [x.name for x in subject.graph.outputs] == [x.name for x in real.graph.outputs]
    if options["io"] != "float":
        assert {x.dtype for x in (*subject.graph.inputs, *subject.graph.outputs)} == {options["io"]}
        assert float_nodes(subject.graph) == []
    assert decibels(real, subject.graph) > 10
    subject.sanitized()


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", sorted({*BOTH, *FLOAT_ONLY} - {"floor_div"}))
def test_each_operator_keeps_its_answers(tmp_path, kind, dtype):
    real, subject = quantized(
        tmp_path, layer(kind, 0, "float32"), io=dtype, activations=dtype, method="min_max"
    )
    if all(y.dtype == "float32" for y in real.graph.outputs):
        assert decibels(real, subject.graph) > 20


def test_a_divisor_that_rounds_to_zero_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"cannot be run once it is quantised \(Division by 0"):
        quantized(tmp_path, layer("floor_div", 0, "float32"), io="int8", method="min_max")


def test_an_lstm_has_no_float_left(tmp_path):
    real, subject = quantized(tmp_path, layer("lstm", 3, "float32"), io="int8")
    assert float_nodes(subject.graph) == [] and decibels(real, subject.graph) > 25
    assert not subject.samples.passed_over
    subject.sanitized(exact=True)
