"""Seeded random TFLite models, int8 or float, that reach the corners of the kernels."""

import math
from typing import NamedTuple

import numpy as np

from edgebuild.compiler.frontends.tflite.builder import TFLiteBuilder

SAME, VALID = 0, 1


class Value(NamedTuple):
    index: int
    shape: tuple
    scale: float | None
    zero_point: int


class RandomModel:
    def __init__(self, seed, dtype="int8"):
        self.random = np.random.default_rng(seed)
        self.dtype = dtype
        self.builder = TFLiteBuilder()
        self.inputs = []
        self.count = 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def value(self, shape, scale=None, zero_point=None, dtype=None):
        dtype, self.count = dtype or self.dtype, self.count + 1
        scale = None if dtype == "float32" else float(np.float32(scale or self.random.uniform(0.01, 0.2)))
        if zero_point is None:
            zero_point = self.pick(-128, -128, 0, 127, *self.random.integers(-100, 100, 4).tolist())
        index = self.builder.tensor(f"t{self.count}", shape, dtype, scale, zero_point)
        return Value(index, tuple(shape), scale, zero_point)

    def input(self, shape, **options):
        self.inputs.append(self.value(shape, **options))
        return self.inputs[-1]

    def apply(self, kind, inputs, output, **options):
        indices = [each.index if isinstance(each, Value) else each for each in inputs]
        self.builder.operator(kind, indices, output.index, **options)
        return output

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 0, 1, 1, 2, 3)}

    def layer(self, kind, x, weight_shape, axis, out_shape, **options):
        channels = weight_shape[axis]
        taps = math.prod(weight_shape) // channels
        if self.dtype == "float32":
            weights = self.random.normal(0, taps**-0.5, weight_shape).astype(np.float32)
            bias = self.random.normal(0, 0.3, channels).astype(np.float32)
            inputs = [x, self.builder.constant("w", weights), self.builder.constant("b", bias)]
            return self.apply(kind, inputs, self.value(out_shape), **options, **self.activation())

        # Weights of 1 give multipliers above one; -128 and rows of 127 defeat the packed form.
        reach = self.pick(127, 127, 127, 127, 128, 20, 1)
        weights = self.random.integers(-reach, min(reach, 127) + 1, weight_shape).astype(np.int8)
        if self.pick(*[False] * 9, True):
            weights[...] = np.where(weights < -100, -127, 127)
        spread = math.sqrt(taps) * reach * 60
        gain = self.pick(1, 1, 1, 0.3, 4) * 50 / spread
        scales = gain * self.random.uniform(0.3, 1.5, channels if self.pick(True, True, False) else 1)
        bias = self.random.normal(0, spread / 2, channels)
        if scales.size > 1 and self.pick(False, False, True):
            for channel in self.random.integers(channels, size=2):  # dead, or nearly so
                scales[channel] = 2.0 ** -self.random.uniform(20, 36)
                bias[channel] = self.pick(-1, 1) * min(
                    self.pick(0.5, 20.5, 1e9) / scales[channel], 1.5 * 2**30
                )
        output = self.value(out_shape)
        scales = scales * output.scale / x.scale
        inputs = [x, self.builder.constant("w", weights, scales, axis=axis)]
        if kind != "FULLY_CONNECTED" or self.pick(True, True, False):
            inputs.append(self.builder.constant("b", bias.astype(np.int32), scales * x.scale))
        return self.apply(kind, inputs, output, **options, **self.activation())

    def window(self, x, keep_size, dilate):
        kernel = self.pick((1, 1), (3, 3), (3, 3), (5, 5), (2, 2), (1, 11), (1, 3), (7, 1), (4, 2), (3, 5))
        strides = (1, 1) if keep_size else self.pick((1, 1), (1, 1), (2, 2), (2, 1), (1, 3), (4, 4))
        dilations = self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 3)) if dilate else (1, 1)
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        fits = all(span <= size for span, size in zip(spans, x.shape[1:3], strict=True))
        padding = self.pick(SAME, VALID) if fits and not keep_size else SAME
        size = [
            math.ceil((n - (span - 1) * padding) / stride)
            for n, span, stride in zip(x.shape[1:3], spans, strides, strict=True)
        ]
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        if dilate:
            options.update(dilationHFactor=dilations[0], dilationWFactor=dilations[1])
        return kernel, (x.shape[0], *size), options

    def channels(self):
        return self.pick(1, 2, 3, 4, 5, 6, 8, 8, 12, 16, 16, 17, 32, 37, 48, 72)

    def conv(self, x, keep_size=False):
        kernel, size, options = self.window(x, keep_size, dilate=True)
        count = x.shape[3] if keep_size else self.channels()
        return self.layer("CONV_2D", x, (count, *kernel, x.shape[3]), 0, (*size, count), **options)

    def depthwise(self, x, keep_size=False):
        kernel, size, options = self.window(x, keep_size, dilate=True)
        multiplier = 1 if keep_size or x.shape[3] > 20 else self.pick(1, 1, 1, 2, 3)
        count = x.shape[3] * multiplier
        shapes = (1, *kernel, count), 3, (*size, count)
        return self.layer("DEPTHWISE_CONV_2D", x, *shapes, depthMultiplier=multiplier, **options)

    def dense(self, x):
        count = self.channels()
        if self.pick(True, False):
            return self.layer(
                "FULLY_CONNECTED", x, (count, x.shape[3]), 0, (*x.shape[:3], count), keepNumDims=True
            )
        flat = self.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
        result = self.layer("FULLY_CONNECTED", flat, (count, flat.shape[1]), 0, (x.shape[0], count))
        return self.reshape(result, (x.shape[0], 1, 1, count))

    def like(self, x, shape):
        return self.value(shape, x.scale, x.zero_point)

    def reshape(self, x, shape):
        return self.apply(
            "RESHAPE", [x, self.builder.constant("shape", np.int32(shape))], self.like(x, shape)
        )

    def transpose(self, x):
        order = self.random.permutation(4) if self.pick(True, False) else np.array([0, 2, 1, 3])
        result = self.like(x, [x.shape[axis] for axis in order])
        return self.apply("TRANSPOSE", [x, self.builder.constant("order", order.astype(np.int32))], result)

    def pool(self, x):
        kernel, size, options = self.window(x, False, dilate=False)
        kind, result = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), self.like(x, (*size, x.shape[3]))
        return self.apply(
            kind, [x], result, filterHeight=kernel[0], filterWidth=kernel[1], **options, **self.activation()
        )

    def add(self, x, y):
        scale = x.scale and max(x.scale, y.scale) * self.pick(1.0, 1.7, 2.0, 0.4, 30)
        return self.apply("ADD", self.pick([x, y], [y, x]), self.value(x.shape, scale), **self.activation())

    def residual(self, x):
        branch = x
        for _ in range(self.pick(0, 1, 1, 2, 2)):
            branch = self.pick(self.conv, self.depthwise)(branch, keep_size=True)
        return self.add(x, branch)

    def broadcast(self, x):
        shape = self.pick(x.shape, x.shape[3:], (1,), (x.shape[0], 1, 1, x.shape[3]), (*x.shape[:3], 1))
        scale = x.scale and x.scale * self.pick(1, 0.5, 3.3, 1e-4, 1e-11)
        if self.pick(True, False):
            return self.add(x, self.input(shape, scale=scale))
        data = self.random.integers(-128, 128, shape).astype(self.dtype)
        return self.add(x, Value(self.builder.constant("c", data, scale, 5), shape, scale, 5))

    def softmax(self, x):
        if x.shape[3] > 256:  # TFLite Micro aborts on a long, flat row
            return self.pool(x)
        return self.apply(
            "SOFTMAX", [x], self.value(x.shape, 1 / 256, -128), beta=self.pick(1.0, 1.0, 0.3, 9.0)
        )

    def requantize(self, x):
        if self.dtype == "float32":
            return self.apply(self.pick("LOGISTIC", "TANH", "RELU6", "HARD_SWISH"), [x], self.value(x.shape))
        return self.apply("QUANTIZE", [x], self.value(x.shape))

    def image(self):
        size = self.pick((1, 1), (1, 29), (5, 5), (6, 7), (9, 4), (12, 12), (17, 13), (31, 24), (7, 1))
        return self.input(
            (self.pick(1, 1, 1, 1, 2), *size, self.channels() if size[0] < 20 else self.pick(1, 3, 4, 8))
        )

    def serialize(self, *outputs):
        return self.builder.serialize(
            [value.index for value in self.inputs], [value.index for value in outputs]
        )


LAYERS = (
    "conv",
    "depthwise",
    "dense",
    "residual",
    "conv",
    "depthwise",
    "pool",
    "broadcast",
    "transpose",
    "softmax",
    "requantize",
)


def random_layer(seed, dtype="int8"):
    """One layer alone, where the planner makes output and input overlap as far as the kernel allows."""
    model = RandomModel(seed, dtype)
    return model.serialize(getattr(model, LAYERS[seed % len(LAYERS)])(model.image()))


def random_graph(seed, dtype="int8"):
    """Several chains with branches. Some inner results are outputs too, so that no error is clamped away."""
    model = RandomModel(seed, dtype)
    outputs = []
    for _ in range(3 if dtype == "int8" else 1):
        x = model.image()
        if dtype == "int8" and (outer := model.pick(None, None, "float32", "uint8")):
            model.inputs.pop()
            x = model.apply("QUANTIZE", [model.input(x.shape, dtype=outer, zero_point=100)], x)
        for _ in range(3):
            x = getattr(model, model.pick(*LAYERS))(x)
            outputs += model.pick([], [x])
        if dtype == "int8" and (outer := model.pick(None, None, "float32", "uint8")):
            kind = "DEQUANTIZE" if outer == "float32" else "QUANTIZE"
            x = model.apply(kind, [x], model.value(x.shape, dtype=outer, zero_point=120))
        outputs.append(x)
    return model.serialize(*dict.fromkeys(outputs))
