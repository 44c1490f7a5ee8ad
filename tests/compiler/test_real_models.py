"""MLPerf Tiny and other published models, against their reference runtimes and recorded outputs."""

import ctypes
import re

import numpy as np
import onnxruntime
import pytest

from tests.support.toolchain import Subject, installed_board

INT8 = [
    "kws_ref_model",
    "pretrainedResnet_quant",
    "vww_96_int8",
    "ad01_int8",
    "mnist_0.983_quantized",
    "rnnoise_INT8",
]
FLOAT = [
    *("pretrainedResnet.tflite", "vww_96_float.tflite", "ad01_fp32.tflite", "sinus_float.tflite"),
    "kws_ref_model_float32.tflite",
    *("mnist-8.onnx", "pretrainedResnet.onnx", "ad01_fp32.onnx"),
]


def test_keyword_spotting_on_its_whole_test_set(project, shared):
    installed_board("qemu-m4")
    settings = (
        f"model: {shared}/models/kws_ref_model.tflite\ndata: {shared}/datasets/kws01.npz\nboards: [qemu-m4]"
    )
    project.write("cases/audio/kws/case.yml", settings)
    project.doit("evaluate:audio/kws@qemu-m4")
    outputs = np.load(project / "build/evaluate/audio/kws/qemu-m4/outputs.npz")["output_0"]
    np.testing.assert_array_equal(outputs, np.load(shared / "datasets/kws01.tflm_outputs.npy"), strict=True)
    assert project.json("build/evaluate/audio/kws/qemu-m4/evaluation.json")["accuracy"] == 0.901


@pytest.mark.parametrize(
    "board", ["host", "qemu-m0", "qemu-m3", "qemu-m4", "qemu-m7", "qemu-m55", "qemu-rv32"]
)
@pytest.mark.parametrize("model", INT8)
def test_int8_equals_tflite_micro(tmp_path, shared, model, board):
    count = 20 if board in ("host", "qemu-m4") else 5
    subject = Subject(tmp_path, (shared / f"models/{model}.tflite").read_bytes(), count)
    verification = subject.on_board(board, exact=True).verification
    assert (verification["reference"], verification["samples"]) == ("TFLite Micro", count)


@pytest.mark.parametrize("model", FLOAT)
def test_float_agrees_with_its_reference(tmp_path, shared, model):
    subject = Subject(tmp_path, (shared / "models" / model).read_bytes(), 3)
    subject.on_board("host")
    subject.on_board("qemu-m4")


def test_a_compiled_library_through_ctypes(project, shared):
    project.write("cases/mnist/case.yml", f"model: {shared}/models/mnist-8.onnx")
    project.doit("compile")
    folder = project / "build/compile/mnist/host"
    size = int(re.search(r"MNIST_ARENA_BYTES (\d+)", (folder / "mnist.h").read_text())[1])
    library, arena = ctypes.CDLL(str(folder / "mnist.so")), ctypes.create_string_buffer(size)
    library.mnist_input_0.restype = library.mnist_output_0.restype = ctypes.POINTER(ctypes.c_float)
    session = onnxruntime.InferenceSession(shared / "models/mnist-8.onnx")
    for image in np.load(shared / "datasets/mnist_test.npz")["x"][:50]:
        ctypes.memmove(library.mnist_input_0(arena), image.ctypes.data, image.nbytes)
        assert library.mnist_run(arena) == 0
        (expected,) = session.run(None, {"Input3": image[None]})
        np.testing.assert_allclose(
            library.mnist_output_0(arena)[:10], expected[0], atol=1e-5 * abs(expected).max()
        )
