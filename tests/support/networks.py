"""A model in which one layer can be made wider."""

import numpy as np

from edgebuild.compiler.frontends.tflite.builder import TFLiteBuilder


def three_layers(width, middle="middle"):
    builder, random = TFLiteBuilder(), np.random.default_rng(0)
    x = first = builder.tensor("x", (1, 8), "int8", 0.1)
    depth = 8
    for name, size in (("first", 64), (middle, width), ("last", 4)):
        weights = builder.constant("w", random.integers(-127, 128, (size, depth)).astype(np.int8), 0.002)
        x, depth = (
            builder.operator("FULLY_CONNECTED", [x, weights], builder.tensor(name, (1, size), "int8", 0.1)),
            size,
        )
    return builder.serialize([first], [x])
