"""The independent runtimes, opened without edgebuild. Arrays have one row for each sample."""

import importlib.util

import numpy as np
import onnxruntime
import pytest

from tests.support.comparison import assert_agrees


def is_tflite(content):
    return content[4:8] == b"TFL3"


def onnx_runtime_outputs(content, inputs):
    options = onnxruntime.SessionOptions()
    # Its fused integer kernels saturate on some processors; unfused, a model means what the standard says.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(content, options)
    names = [source.name for source in session.get_inputs()]
    results = [session.run(None, dict(zip(names, row, strict=True))) for row in zip(*inputs, strict=True)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def tflite_micro_outputs(content, inputs):
    """Runs a model with one output."""
    if not importlib.util.find_spec("tflite_micro"):
        pytest.skip("tflite-micro is not installed")
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**22)
    results = []
    for row in zip(*inputs, strict=True):
        for position, values in enumerate(row):
            interpreter.set_input(values, position)
        interpreter.invoke()
        results.append(interpreter.get_output(0).copy())
    return [np.stack(results)]


def assert_matches_runtime(content, inputs, outputs):
    """Compares with TFLite Micro, bit for bit, for an int8 TFLite model, and else with ONNX Runtime."""
    exact = is_tflite(content)
    expected = (tflite_micro_outputs if exact else onnx_runtime_outputs)(content, inputs)
    for position, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
        # outputs.npz leaves out a batch dimension of 1.
        assert_agrees(ours.squeeze(), theirs.squeeze(), exact, label=f"output {position}")
