"""The one graph that every model is read into: static shapes, and the model's own layer names.

| op | inputs | attributes |
|---|---|---|
| conv | x, weights [out, height, width, in / groups], bias | window, groups, channels_first |
| dense | x seen as [rows, in], weights [out, in], bias | |
| max_pool, avg_pool | x | window, channels_first; avg_pool: counted_pads |
| add, sub, mul, div | two that broadcast | |
| clamp, sigmoid, tanh, hard_swish | x | |
| leaky_relu, hard_sigmoid | x | alpha; hard_sigmoid: beta |
| softmax | x | axis, beta |
| reshape, quantize, dequantize | x | |
| transpose, mean, pad | x | perm; axes; pads and value |
| concat | any number | axis |
| lookup | x, of one byte | table, by that byte |
| formula | those that it reads | formula (see formulas/), kind, macs |

Weights and biases are constants, and a bias is always there. Any node may limit its result to `clamp`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

BINARY_OPS = ("add", "sub", "mul", "div")
UNARY_OPS = ("clamp", "sigmoid", "tanh", "hard_swish", "leaky_relu", "hard_sigmoid")
UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero point). Weights may have one scale per output channel."""

    scales: Array
    zero_points: Array

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    def equals(self, other: "Quantization") -> bool:
        return np.array_equal(self.scales, other.scales) and np.array_equal(
            self.zero_points, other.zero_points
        )

    def shifted(self, steps: int) -> "Quantization":
        return Quantization(self.scales, self.zero_points.astype(np.int64) + steps)


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str = "float32"
    quantization: Quantization | None = None
    data: Array | None = None
    index: int | None = None  # its number in a TFLite file; in an ONNX file, that of the node which gives it
    state: int | None = None  # if it is the old or the new value of a state: its number in the graph's
    origin: "tuple[Tensor, Shape] | None" = None  # if a rewrite made it: the tensor and the order of its axes

    @classmethod
    def constant(cls, name: str, data: Array, quantization: Quantization | None = None) -> "Tensor":
        return cls(name, data.shape, data.dtype.name, quantization, data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def first_byte(self) -> int:
        """What each byte of a state is before the first run."""
        return self.q.zero_point % 256 if self.dtype == "int8" and self.quantization else 0

    @property
    def value(self) -> Array:
        """The data of a tensor that is known to be constant."""
        if self.data is None:
            raise ValueError(f"{self.name!r} is not a constant")
        return self.data

    @property
    def q(self) -> Quantization:
        """The parameters of a tensor that is known to be quantised."""
        if self.quantization is None:
            raise ValueError(f"{self.name!r} has no scale")
        return self.quantization


@dataclass(frozen=True)
class Window:
    """A sliding window. A node's is over height and width; a formula's may have any rank."""

    kernel: Shape
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    before: Shape = (0, 0)  # padding at the top and left
    after: Shape = (0, 0)

    @property
    def span(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def output_size(self, size: Sequence[int]) -> Shape:
        return tuple(
            (size[axis] + self.before[axis] + self.after[axis] - self.span[axis]) // self.strides[axis] + 1
            for axis in range(len(self.kernel))
        )

    def padded_same(self, size: Sequence[int], extra_first: bool = False) -> "Window":
        """Padded so that the output is the input's size over the stride, rounded up."""
        totals = [
            max(
                0,
                (-(-size[axis] // self.strides[axis]) - 1) * self.strides[axis]
                + self.span[axis]
                - size[axis],
            )
            for axis in range(len(self.kernel))
        ]
        less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        return Window(
            self.kernel, self.strides, self.dilations, *((more, less) if extra_first else (less, more))
        )


@dataclass(eq=False)
class Node:
    op: str
    name: str
    inputs: list[Tensor]
    output: Tensor
    attributes: Mapping[str, Any] = field(default_factory=dict)
    clamp: tuple[float, float] = UNLIMITED

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def macs(self) -> int:
        """Multiply-accumulates, padding included."""
        if self.op not in ("conv", "dense"):
            return self.attributes.get("macs", 0)
        return self.output.size * math.prod(self.inputs[1].shape[1:])

    @property
    def label(self) -> str:
        """What reports call the operator."""
        return self.attributes.get("kind", self.op)

    @property
    def is_quantized(self) -> bool:
        if self.op in ("formula", "reshape") and not self.output.quantization:
            return False
        return self.op == "dequantize" or self.output.dtype != "float32"

    @property
    def has_float_kernel(self) -> bool:
        """One that TVM makes."""
        return self.op not in ("formula", "reshape") and not self.is_quantized


@dataclass
class Graph:
    format: str  # "onnx" or "tflite"
    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]  # each after those whose results it reads
    files: list[str] = field(default_factory=list)  # read beside the model file
    warnings: list[str] = field(default_factory=list)
    # What a run finds from the run before. The last nodes write the new values.
    states: list[Tensor] = field(default_factory=list)
    is_hybrid: bool = False  # had integer weights for float layers

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)


def nhwc(shape: Shape, channels_first: bool) -> Shape:
    """Batch, height, width and channels of a four-dimensional shape."""
    return (shape[0], shape[2], shape[3], shape[1]) if channels_first else shape


def needed_nodes(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.output in needed or node.output.state is not None:
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def shapes_by_name(shapes: Mapping[str, Sequence[int]], inputs: Sequence[str]) -> dict[str, Sequence[int]]:
    """A key that is no input's name may be an input's number."""
    numbered = {str(number): name for number, name in enumerate(inputs) if str(number) not in inputs}
    return {numbered.get(key, key): shape for key, shape in shapes.items()}
