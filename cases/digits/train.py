"""Trains the digits network and writes this folder's cases. Needs scikit-learn, for the data."""

import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import yaml
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

from edgebuild.compiler.frontends.tflite.builder import TFLiteBuilder
from edgebuild.compiler.ir.types import Array

HERE = Path(__file__).parent
TEST_IMAGES = 360
EPOCHS = 60
BATCH = 32
# Two 3 x 3 convolutions, each with ReLU and 2 x 2 max pooling, then a dense layer.
SHAPES = {"conv1": (8, 3, 3, 1), "conv2": (16, 3, 3, 8), "dense": (10, 64)}
CONVOLUTIONS = ("conv1", "conv2")

Arrays = dict[str, Array]


def windows(images: Array) -> Array:
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return sliding_window_view(padded, (3, 3), axis=(1, 2))


def forward(weights: Arrays, images: Array) -> Arrays:
    """Each layer's input and output, channels last."""
    seen, x = {}, images
    for name in CONVOLUTIONS:
        seen[f"{name}.in"] = x
        x = np.einsum("nhwcyx,oyxc->nhwo", windows(x), weights[name], optimize=True)
        seen[name] = x = np.maximum(x + weights[f"{name}.bias"], 0)
        count, size, _, channels = x.shape
        seen[f"{name}.pool"] = x = x.reshape(count, size // 2, 2, size // 2, 2, channels).max((2, 4))
    seen["dense.in"] = x = x.reshape(len(x), -1)
    seen["dense"] = x @ weights["dense"].T + weights["dense.bias"]
    return seen


def gradients(weights: Arrays, images: Array, labels: Array) -> Arrays:
    """Of the mean cross-entropy."""
    seen = forward(weights, images)
    odds = np.exp(seen["dense"] - seen["dense"].max(1, keepdims=True))
    error = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels]) / len(labels)
    found = {"dense": error.T @ seen["dense.in"], "dense.bias": error.sum(0)}
    error = (error @ weights["dense"]).reshape(seen["conv2.pool"].shape)
    for name in reversed(CONVOLUTIONS):
        error, largest = (each.repeat(2, 1).repeat(2, 2) for each in (error, seen[f"{name}.pool"]))
        error = error * ((seen[name] == largest) & (largest > 0))
        found[name] = np.einsum("nhwcyx,nhwo->oyxc", windows(seen[f"{name}.in"]), error, optimize=True)
        found[f"{name}.bias"] = error.sum((0, 1, 2))
        error = np.einsum("nhwoyx,oyxc->nhwc", windows(error), weights[name][:, ::-1, ::-1], optimize=True)
    return found


def train(images: Array, labels: Array, random: np.random.Generator) -> Arrays:
    """Stochastic gradient descent with momentum."""
    weights = {
        name: random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) for name, shape in SHAPES.items()
    }
    weights |= {f"{name}.bias": np.zeros(shape[0]) for name, shape in SHAPES.items()}
    velocity = {name: np.zeros_like(values) for name, values in weights.items()}
    for epoch in range(EPOCHS):
        for rows in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            for name, gradient in gradients(weights, images[rows], labels[rows]).items():
                velocity[name] = 0.9 * velocity[name] + gradient + 1e-3 * weights[name]
                weights[name] -= 0.05 * (1 - epoch / EPOCHS) * velocity[name]
    return {name: values.astype(np.float32) for name, values in weights.items()}


def to_onnx(weights: Arrays) -> onnx.ModelProto:
    stored = {**weights, **{name: weights[name].transpose(0, 3, 1, 2) for name in CONVOLUTIONS}}
    stored["dense"] = weights["dense"].reshape(10, 2, 2, 16).transpose(0, 3, 1, 2).reshape(10, 64)
    nodes: list[onnx.NodeProto] = []

    def add(op: str, name: str, *parameters: str, **attributes: Any) -> None:
        source = nodes[-1].output[0] if nodes else "image"
        nodes.append(helper.make_node(op, [source, *parameters], [f"{name}.out"], name, **attributes))

    for name in CONVOLUTIONS:
        add("Conv", name, name, f"{name}.bias", pads=[1, 1, 1, 1])
        add("Relu", f"{name}.relu")
        add("MaxPool", f"{name}.pool", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "flatten")
    add("Gemm", "dense", "dense", "dense.bias", transB=1)
    add("Softmax", "scores")
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("scores.out", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(values, name) for name, values in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def to_tflite(weights: Arrays, calibration: Array) -> bytes:
    """Activations get the range seen on `calibration`; weights get a scale per output channel."""
    seen, model = forward(weights, calibration), TFLiteBuilder()

    def activation(name: str) -> tuple[int, float]:
        low, high = min(seen[name].min(), 0), seen[name].max()
        scale = float(np.float32((high - low) / 255))
        return model.tensor(name, (1, *seen[name].shape[1:]), "int8", scale, round(-128 - low / scale)), scale

    def parameters(name: str, input_scale: float) -> list[int]:
        rows = weights[name].reshape(len(weights[name]), -1)
        scales = np.abs(rows).max(1) / 127
        filters = np.round(rows / scales[:, None]).astype(np.int8).reshape(weights[name].shape)
        bias = np.round(weights[f"{name}.bias"] / (scales * input_scale)).astype(np.int32)
        return [
            model.constant(f"{name}.weights", filters, scales),
            model.constant(f"{name}.bias", bias, scales * input_scale),
        ]

    x, scale = activation("conv1.in")
    image = x
    for name in CONVOLUTIONS:
        inputs = [x, *parameters(name, scale)]
        x, scale = activation(name)
        model.operator("CONV_2D", inputs, x, strideH=1, strideW=1, fusedActivationFunction=1)
        pooled, _ = activation(f"{name}.pool")  # pooling keeps the largest value, and so the scale
        x = model.operator("MAX_POOL_2D", [x], pooled, strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    x = model.operator("FULLY_CONNECTED", [x, *parameters("dense", scale)], activation("dense")[0])
    scores = model.operator("SOFTMAX", [x], model.tensor("scores", (1, 10), "int8", 1 / 256, -128), beta=1.0)
    return model.serialize([image], [scores])


def profile(model: onnx.ModelProto, weights: Arrays, images: Array) -> dict[str, Any]:
    cuts = ("image", "conv1.pool.out", "conv2.pool.out", "scores.out")
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    layers, x = [], images[:, None]
    for number, name in enumerate(SHAPES, start=1):
        part = extractor.extract_model([cuts[number - 1]], [cuts[number]])
        run = partial(onnxruntime.InferenceSession(part.SerializeToString()).run, None, {cuts[number - 1]: x})
        (y,) = run()
        layers.append(
            {
                "layer": number,
                "shape_in": [list(x.shape[1:])],
                "shape_out": [list(y.shape[1:])],
                "memory": (weights[name].nbytes + weights[f"{name}.bias"].nbytes) / 1e6,
                "time": round(timeit.timeit(run, number=2000) / 2000, 8),
            }
        )
        x = y
    return {
        "model_name": "digits",
        "dtype": "torch.float32",
        "batch_size": len(images),
        "layers": len(layers),
        "profile_data": layers,
    }


def main() -> None:
    random, digits = np.random.default_rng(0), load_digits()
    images = (digits.images / 16).astype(np.float32)
    test, training = np.split(random.permutation(len(images)), [TEST_IMAGES])
    weights = train(images[training, :, :, None], digits.target[training], random)
    answers = forward(weights, images[test, :, :, None])["dense"].argmax(1)
    print(f"accuracy on {TEST_IMAGES} test images: {np.mean(answers == digits.target[test]):.1%}")

    np.savez_compressed(HERE / "test.npz", x=images[test], y=digits.target[test].astype(np.uint8))
    model = to_onnx(weights)
    onnx.save(model, HERE / "float" / "digits.onnx")
    (HERE / "int8" / "digits.tflite").write_bytes(to_tflite(weights, images[training, :, :, None]))
    (HERE / "profile" / "profiler_results.yml").write_text(
        "# Times are ONNX Runtime's on the machine that ran train.py. Memory is the size of the weights.\n"
        + yaml.safe_dump(profile(model, weights, images[test[:8]]), default_flow_style=None)
    )


if __name__ == "__main__":
    main()
