"""Reading models: exports as they come, clear refusals, and damaged files."""

import numpy as np
import onnx
import pytest

from edgebuild.compiler.load import load_model
from edgebuild.errors import InputError
from tests.support.random_onnx import OnnxModel, small_onnx
from tests.support.random_tflite import RandomModel, random_graph
from tests.support.toolchain import Subject


def load(tmp_path, content, name="m.onnx", **reading):
    (tmp_path / name).write_bytes(content)
    return load_model(tmp_path / name, **reading)


def symbolic():
    model = OnnxModel()
    return model.serialize(model.op("Relu", model.input(["batch", "time", 3], "x")))


@pytest.mark.parametrize(
    ("reading", "shape"),
    [
        ({"dims": {"time": 5}}, (1, 5, 3)),
        ({"dims": {"time": 5, "batch": 2}}, (2, 5, 3)),
        ({"shapes": {"x": [4, 6, 3]}}, (4, 6, 3)),
    ],
)
def test_symbolic_dimensions(tmp_path, reading, shape):
    subject = Subject(tmp_path, symbolic(), **reading)
    assert subject.graph.outputs[0].shape == shape
    subject.compiled()


def test_dimensions_that_are_missing_wrong_or_misspelt(tmp_path):
    with pytest.raises(InputError, match=r"dims: \{time: SIZE\}"):
        load(tmp_path, symbolic())
    with pytest.raises(InputError, match="only symbolic dimensions can be set"):
        load(tmp_path, symbolic(), shapes={"x": [1, 5, 4]})
    assert "did you mean 'batch'?" in load(tmp_path, symbolic(), dims={"time": 5, "bach": 2}).warnings[0]


def shape_arithmetic(model):
    x = model.input(["batch", 2, 3])
    batch = model.op("Gather", model.op("Shape", x), model.constant(0, np.int64))
    shape = model.op(
        "Concat",
        model.op("Unsqueeze", batch, model.constant([0], np.int64)),
        model.constant([-1], np.int64),
        axis=0,
    )
    return [model.op("Softmax", model.op("Reshape", x, shape))]


def old_softmax(model):
    model.opset = 11
    return [model.op("Softmax", model.input([2, 3, 4]))]


def old_attributes(model):
    model.opset = 9
    clipped = model.op("Clip", model.input([1, 3, 1, 4]), min=-0.3, max=0.2)
    return [model.op("Pad", model.op("Squeeze", clipped, axes=[2]), pads=[0, 1, 0, 0, 0, 2], value=3.0)]


def exact_constants(model):
    x = model.input([5])
    huge = model.op("Sub", model.op("Add", x, model.constant(16777215.0)), model.constant(16777214.0))
    special = model.op("Mul", x, model.constant([np.inf, -np.inf, np.nan, 1e-40, 1]))
    return [huge, special, model.op("Relu", special), model.op("Div", x, model.constant(0.0))]


def no_reassociation(model):
    return [model.op("Mul", model.op("Div", model.input([4]), model.constant(0.0)), model.constant(0.0))]


def passing_through(model):
    x, _unused = model.input([1, 6]), model.input([3])
    y = model.op("Tanh", x)
    return [model.op("Identity", x), y, model.op("Add", y, y), model.op("Flatten", y)]


def scalars(model):
    x = model.input([])
    return [
        model.op("Sigmoid", x),
        model.op("ReduceMean", model.op("Mul", model.input([2, 3]), x), keepdims=0),
    ]


def long_chain(model):
    x = model.input([7])
    for _ in range(30):
        x = model.op("LeakyRelu", model.op("Add", x, x), alpha=0.4)
    return [x]


def transposed_gemm(model):
    return [
        model.op("Gemm", model.input([4, 3]), model.weights(4, 5), model.input([3, 5]), transA=1, beta=0.5)
    ]


def close_constants(model):
    x = model.input([4])
    return [model.op("Mul", x, model.constant(factor)) for factor in (1e-12, 2e-12)]


@pytest.mark.parametrize(
    "build",
    [
        shape_arithmetic,
        old_softmax,
        old_attributes,
        exact_constants,
        no_reassociation,
        passing_through,
        scalars,
        long_chain,
        transposed_gemm,
        close_constants,
    ],
)
def test_onnx_as_it_comes(tmp_path, build):
    model = OnnxModel()
    subject = Subject(tmp_path, model.serialize(*build(model)))
    subject.compiled()
    subject.sanitized()


def test_a_model_saved_with_the_onnx_packages_defaults(tmp_path):
    proto = onnx.load_model_from_string(small_onnx())
    Subject(tmp_path, onnx.helper.make_model(proto.graph).SerializeToString()).compiled()


def test_float_tflite_beyond_layers(tmp_path):
    model = RandomModel(0, "float32")
    constant, x = model.builder.constant, model.input((1, 4, 5, 2))
    padded = model.apply(
        "PAD", [x, constant("p", np.int32([[0, 0], [1, 0], [0, 2], [0, 0]]))], model.value((1, 5, 7, 2))
    )
    leaky = model.apply("LEAKY_RELU", [padded], model.value(padded.shape), alpha=0.3)
    joined = model.apply("CONCATENATION", [padded, leaky], model.value((1, 5, 7, 4)), axis=-1)
    mean = model.apply("MEAN", [joined, constant("a", np.int32([1, 2]))], model.value((1, 4)))
    half = model.apply("DEQUANTIZE", [constant("h", np.float16([1, 2, 3, 0.1]))], model.value((4,)))
    for kind in ("MUL", "SUB", "DIV"):
        mean = model.apply(kind, [mean, half], model.value((1, 4)))
    Subject(tmp_path, model.serialize(mean)).sanitized()


def test_a_model_that_is_partly_float(tmp_path):
    model = RandomModel(4)
    x = model.conv(model.input((1, 6, 6, 4)))
    real = model.apply("DEQUANTIZE", [x], model.value(x.shape, dtype="float32"))
    subject = Subject(
        tmp_path, model.serialize(x, model.apply("TANH", [real], model.value(x.shape, dtype="float32")))
    )
    assert subject.samples.exact == [True, False]
    subject.compiled()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.tflite", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("m.tflite", b"\x89HDF\r\n", "Keras"),
        ("m.onnx", random_graph(0), "give it the ending .tflite"),
        ("m.tflite", small_onnx(), "not a TFLite model"),
        ("m.keras", b"PK\x03\x04 model.weights.h5", "Keras"),
        ("m.h5", b"x", "must end in .onnx, .tflite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_models(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content, name)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "m.onnx", "wb") as file:
        file.truncate(2**36)
    with pytest.raises(InputError, match="over the limit"):
        load_model(tmp_path / "m.onnx")


def test_external_weights_outside_the_models_folder_are_refused(tmp_path):
    proto = onnx.load_model_from_string(small_onnx())
    (tmp_path / "inner").mkdir()
    (tmp_path / "w.bin").write_bytes(proto.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../w.bin")
    proto.graph.initializer[0].ClearField("raw_data")
    with pytest.raises(InputError, match="inside the model's folder"):
        load(tmp_path / "inner", proto.SerializeToString())
