"""ImageNet-size networks as ONNX, with seeded random weights: their speed does not depend on the values."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class _Network:
    """Laid out as PyTorch exports them, with batch normalisation folded into the convolutions."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {"image": 3}

    def constant(self, values: Any) -> str:
        self.constants.append(
            numpy_helper.from_array(np.asarray(values, np.float32), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def integers(self, *values: int) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, np.int64), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.normal(0, math.sqrt(1.5 / math.prod(shape[1:])), shape))

    def op(self, kind: str, x: str, *others: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [x, *others], [name], name, **attributes))
        self.channels[name] = self.channels[x]
        return name

    def conv(self, x: str, filters: int, size: int, stride: int = 1, groups: int = 1) -> str:
        weights = self.weights(filters, self.channels[x] // groups, size, size)
        bias = self.constant(self.random.normal(0, 0.1, filters))
        y = self.op("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        self.channels[y] = filters
        return y

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.integers(*shape))

    def part(self, x: str, axis: int, begin: int, end: int) -> str:
        y = self.op("Slice", x, self.integers(begin), self.integers(end), self.integers(axis))
        self.channels[y] = end - begin
        return y

    def concat(self, axis: int, *parts: str) -> str:
        y = self.op("Concat", *parts, axis=axis)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, self.constant(0), self.constant(6))

    def classify(self, x: str) -> onnx.ModelProto:
        features = self.op("Flatten", self.op("GlobalAveragePool", x))
        scores = self.op(
            "Gemm", features, self.weights(1000, self.channels[x]), self.constant(np.zeros(1000)), transB=1
        )
        return self.model(224, scores, [1, 1000])

    def model(self, size: int, output: str, shape: list[int]) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, size, size])
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "network", [image], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet18() -> onnx.ModelProto:
    net = _Network()
    x = net.op("Relu", net.conv("image", 64, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // net.channels[x]
        y = net.conv(net.op("Relu", net.conv(x, filters, 3, stride)), filters, 3)
        x = net.op("Relu", net.op("Add", y, net.conv(x, filters, 1, stride) if stride > 1 else x))
    return net.classify(x)


def mobilenet_v2() -> onnx.ModelProto:
    net = _Network()
    x = net.relu6(net.conv("image", 32, 3, 2))
    stages = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    for expansion, filters, repeats, stride in stages:
        for repeat in range(repeats):
            wide = expansion * net.channels[x]
            y = net.relu6(net.conv(x, wide, 1)) if expansion > 1 else x
            y = net.conv(net.relu6(net.conv(y, wide, 3, 1 if repeat else stride, wide)), filters, 1)
            x = net.op("Add", x, y) if repeat else y
    return net.classify(net.relu6(net.conv(x, 1280, 1)))


def vision_transformer(blocks: int = 12, heads: int = 3) -> onnx.ModelProto:
    """Returns ViT-Tiny, on 196 patches and a class token. With 6 heads it is ViT-Small."""
    net, width, tokens = _Network(), 64 * heads, 197

    def linear(x: str, inputs: int, outputs: int) -> str:
        weights = net.constant(net.random.normal(0, inputs**-0.5, (inputs, outputs)))
        return net.op("Add", net.op("MatMul", x, weights), net.constant(net.random.normal(0, 0.1, outputs)))

    def normalized(x: str) -> str:
        gain, shift = (net.constant(net.random.normal(mean, 0.1, width)) for mean in (1, 0))
        return net.op("LayerNormalization", x, gain, shift)

    def attention(x: str) -> str:
        split = net.reshape(linear(x, width, 3 * width), 1, tokens, 3, heads, width // heads)
        stacked = net.op("Transpose", split, perm=[2, 0, 3, 1, 4])
        queries, keys, values = (
            net.op("Squeeze", net.part(stacked, 0, at, at + 1), net.integers(0)) for at in range(3)
        )
        scaled = net.op("Mul", queries, net.constant((width // heads) ** -0.5))
        scores = net.op("MatMul", scaled, net.op("Transpose", keys, perm=[0, 1, 3, 2]))
        mixed = net.op("MatMul", net.op("Softmax", scores), values)
        return linear(
            net.reshape(net.op("Transpose", mixed, perm=[0, 2, 1, 3]), 1, tokens, width), width, width
        )

    def gelu(x: str) -> str:
        erf = net.op("Erf", net.op("Div", x, net.constant(math.sqrt(2))))
        return net.op("Mul", net.op("Mul", x, net.op("Add", erf, net.constant(1))), net.constant(0.5))

    patches = net.op(
        "Conv", "image", net.weights(width, 3, 16, 16), net.constant(np.zeros(width)), strides=[16, 16]
    )
    class_token = net.weights(1, 1, width)
    net.channels[class_token] = width
    x = net.concat(1, class_token, net.op("Transpose", net.reshape(patches, 1, width, -1), perm=[0, 2, 1]))
    x = net.op("Add", x, net.weights(1, tokens, width))
    for _ in range(blocks):
        x = net.op("Add", x, attention(normalized(x)))
        x = net.op("Add", x, linear(gelu(linear(normalized(x), width, 4 * width)), 4 * width, width))
    first = net.reshape(net.part(normalized(x), 1, 0, 1), 1, width)
    return net.model(224, linear(first, width, 1000), [1, 1000])


def detector(size: int = 320) -> onnx.ModelProto:
    """Returns a detector with the layers of YOLOv8n, for 80 classes."""
    net, bins, classes = _Network(), 16, 80

    def conv(x: str, filters: int, kernel: int = 3, stride: int = 1) -> str:
        y = net.conv(x, filters, kernel, stride)
        return net.op("Mul", y, net.op("Sigmoid", y))

    def stage(x: str, filters: int, repeats: int, adds: bool) -> str:
        both, half = conv(x, filters, 1), filters // 2
        parts = [net.part(both, 1, 0, half), net.part(both, 1, half, filters)]
        for _ in range(repeats):
            y = conv(conv(parts[-1], half), half)
            parts.append(net.op("Add", parts[-1], y) if adds else y)
        return conv(net.concat(1, *parts), filters, 1)

    def doubled(x: str) -> str:
        return net.op(
            "Resize",
            x,
            "",
            net.constant([1, 1, 2, 2]),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )

    def head(x: str) -> str:
        branches = [net.conv(conv(conv(x, width), width), width, 1) for width in (4 * bins, classes)]
        return net.reshape(net.concat(1, *branches), 1, 4 * bins + classes, -1)

    x = stage(conv(conv("image", 16, 3, 2), 32, 3, 2), 32, 1, True)
    fine = stage(conv(x, 64, 3, 2), 64, 2, True)
    middle = stage(conv(fine, 128, 3, 2), 128, 2, True)
    pooled = [conv(stage(conv(middle, 256, 3, 2), 256, 1, True), 128, 1)]
    for _ in range(3):
        pooled.append(net.op("MaxPool", pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
    coarse = conv(net.concat(1, *pooled), 256, 1)
    middle = stage(net.concat(1, doubled(coarse), middle), 128, 1, False)
    fine = stage(net.concat(1, doubled(middle), fine), 64, 1, False)
    middle = stage(net.concat(1, conv(fine, 64, 3, 2), middle), 128, 1, False)
    coarse = stage(net.concat(1, conv(middle, 128, 3, 2), coarse), 256, 1, False)

    anchors = sum((size // stride) ** 2 for stride in (8, 16, 32))
    found = net.concat(2, *map(head, (fine, middle, coarse)))
    sides = net.reshape(net.part(found, 1, 0, 4 * bins), 1, 4, bins, anchors)
    shares = net.op("Softmax", net.op("Transpose", sides, perm=[0, 2, 1, 3]), axis=1)
    distances = net.op("Conv", shares, net.constant(np.arange(bins).reshape(1, bins, 1, 1)))
    boxes = net.op("Add", net.reshape(distances, 1, 4, anchors), net.weights(1, 4, anchors))
    scores = net.op("Sigmoid", net.part(found, 1, 4 * bins, 4 * bins + classes))
    return net.model(size, net.concat(1, boxes, scores), [1, 4 + classes, anchors])
