"""What a node must satisfy before code is generated for it, whichever format it came from."""

import math
from collections.abc import Callable

import numpy as np

from edgebuild.compiler.ir import fixedpoint
from edgebuild.compiler.ir.graph import BINARY_OPS, Graph, Node, Shape, Tensor
from edgebuild.errors import InputError
from edgebuild.units import format_shape, plural

MAX_FILE_BYTES = 2 * 1024**3 - 1
MAX_ELEMENTS = 2**28
MAX_RANK = 8
MAX_NODES = 100_000
NO_OPERATOR = "this operator is not supported; replace the layer, or export the model up to it"
TOO_MANY_NODES = f"the model has more than {MAX_NODES:,} nodes, with its loops unrolled; split or shorten it"
QUANTIZED_OPS = (
    "conv",
    "dense",
    "add",
    "max_pool",
    "avg_pool",
    "softmax",
    "transpose",
    "quantize",
    "dequantize",
    "lookup",
)
DTYPES = (
    "float32",
    "float64",
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class UnsupportedError(Exception):
    """Each argument is a reason why one node cannot be built, and after a `;` the way out.

    The reader adds the file and the node.
    """


def require(condition: object, message: str) -> None:
    if not condition:
        raise UnsupportedError(message)


def problem(node: str, error: UnsupportedError) -> str:
    reasons = (
        each if ";" in each else f"{each}; change the layer, and export the model again"
        for each in error.args
    )
    return f"{node}: {'; also, '.join(reasons)}"


def refusal(path: str, problems: list[str]) -> InputError:
    pointer = "docs/operators.md lists what is supported"
    if len(problems) == 1:
        return InputError(f"{path}: {problems[0]} ({pointer})")
    return InputError(
        f"{path}: {plural(len(problems), 'node')} cannot be built:\n" + "\n".join([*problems, pointer])
    )


def wrong_type(name: str, dtype: str) -> str:
    return f"{name!r} has the type {dtype}; export the model with float32 or integers there"


def check_tensor(tensor: Tensor) -> None:
    where = f"tensor {tensor.name!r} {format_shape(tensor.shape)}"
    require(all(size > 0 for size in tensor.shape), f"{where} is empty or of unknown size")
    require(len(tensor.shape) <= MAX_RANK, f"{where} has more than {MAX_RANK} dimensions")
    require(tensor.size <= MAX_ELEMENTS, f"{where} has more than {MAX_ELEMENTS:,} elements")


def check_interface(path: str, graph: Graph) -> None:
    try:
        require(graph.inputs and graph.outputs, "the model has no inputs or no outputs")
        for tensor in (*graph.inputs, *graph.outputs):
            check_tensor(tensor)
            _check_type(tensor)
    except UnsupportedError as error:
        raise refusal(path, [problem("its inputs and outputs", error)]) from None


def _check_type(tensor: Tensor) -> None:
    require(tensor.dtype in DTYPES, wrong_type(tensor.name, tensor.dtype))


def check_node(node: Node) -> None:
    for tensor in (*node.inputs, node.output):
        check_tensor(tensor)
        _check_type(tensor)
    if node.op == "formula":
        require(math.prod(node["formula"].shape) == node.output.size, "its output does not fit its inputs")
        require(
            node["formula"].body.dtype == node.output.dtype, "its output has another type than its inputs"
        )
        return
    if node.op == "reshape":
        require(node.inputs[0].dtype == node.output.dtype, "its output has another type than its input")
    elif node.is_quantized:
        _check_quantized(node)
    else:
        for tensor in node.inputs:
            require(tensor.dtype == "float32", f"its input {tensor.name!r} is {tensor.dtype}, not float32")
    expected = output_shape(node)
    matches = (
        math.prod(expected) == node.output.size
        if node.op in ("dense", "reshape", "mean")
        else expected == node.output.shape
    )
    require(
        matches,
        f"its output is {format_shape(node.output.shape)} where its inputs give {format_shape(expected)}",
    )


def output_shape(node: Node) -> Shape:
    """The shape that follows from a node's inputs and attributes."""
    if node.op in BINARY_OPS:
        return broadcast(*(tensor.shape for tensor in node.inputs))
    return _SHAPES[node.op](node) if node.op in _SHAPES else node.inputs[0].shape


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise UnsupportedError(f"{' and '.join(map(format_shape, shapes))} do not broadcast") from None


def _windowed(node: Node) -> Shape:
    shape = node.inputs[0].shape
    require(len(shape) == len(node["window"].kernel) + 2, "its window does not fit its input")
    batch, *extent, channels = (shape[0], *shape[2:], shape[1]) if node["channels_first"] else shape
    window = node["window"]
    require(
        min(window.kernel + window.strides + window.dilations) > 0,
        "its kernel, stride or dilation is not positive",
    )
    require(min(window.before + window.after) >= 0, "its padding is negative")
    require(
        max(window.span + window.strides + window.before + window.after) < 2**16,
        "its window is 65,536 or wider",
    )
    if node.op == "conv":
        weights, groups = node.inputs[1], node["groups"]
        _check_weights(node, 4)
        require(
            groups > 0 and weights.shape[3] * groups == channels and weights.shape[0] % groups == 0,
            f"its weights do not fit {channels} input channels in {plural(groups, 'group')}",
        )
        channels = weights.shape[0]
    size = window.output_size(extent)
    require(min(size) > 0, "its window is larger than its input")
    return (batch, channels, *size) if node["channels_first"] else (batch, *size, channels)


def _check_weights(node: Node, rank: int) -> None:
    _, weights, bias = node.inputs
    require(
        weights.data is not None and bias.data is not None, "its weights or bias are computed at run time"
    )
    require(len(weights.shape) == rank, f"its weights have the shape {format_shape(weights.shape)}")
    require(
        bias.shape == weights.shape[:1], f"its bias has {bias.size} values for {weights.shape[0]} channels"
    )


def _dense(node: Node) -> Shape:
    _check_weights(node, 2)
    x, (outputs, depth) = node.inputs[0], node.inputs[1].shape
    require(x.size % depth == 0, f"its input {format_shape(x.shape)} does not split into rows of {depth}")
    return (*x.shape[:-1], outputs) if x.shape[-1:] == (depth,) else (x.size // depth, outputs)


def _transpose(node: Node) -> Shape:
    shape = node.inputs[0].shape
    require(sorted(node["perm"]) == list(range(len(shape))), f"{list(node['perm'])} is no order of its axes")
    return tuple(shape[axis] for axis in node["perm"])


def _concat(node: Node) -> Shape:
    axis, shape = node["axis"], node.inputs[0].shape
    others = {tensor.shape[:axis] + tensor.shape[axis + 1 :] for tensor in node.inputs}
    require(len(others) == 1, "its inputs differ in shape")
    return (*shape[:axis], sum(tensor.shape[axis] for tensor in node.inputs), *shape[axis + 1 :])


def _pad(node: Node) -> Shape:
    require(all(amount >= 0 for pair in node["pads"] for amount in pair), "its padding is negative")
    return tuple(size + sum(pair) for size, pair in zip(node.inputs[0].shape, node["pads"], strict=True))


_SHAPES: dict[str, Callable[[Node], Shape]] = {
    "conv": _windowed,
    "max_pool": _windowed,
    "avg_pool": _windowed,
    "dense": _dense,
    "transpose": _transpose,
    "concat": _concat,
    "pad": _pad,
    "mean": lambda node: tuple(
        1 if axis in node["axes"] else n for axis, n in enumerate(node.inputs[0].shape)
    ),
}


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside its {rank} dimensions")
    return int(axis) % rank


def check_activation(tensor: Tensor) -> None:
    _check_scales(tensor, (1,))
    limits = np.iinfo(np.dtype(tensor.dtype))
    require(
        limits.min <= tensor.q.zero_point <= limits.max, f"the zero point of {tensor.name!r} is out of range"
    )


def check_scales(node: Node) -> None:
    has_weights = node.op in ("conv", "dense")
    activations = [*(node.inputs[:1] if has_weights else node.inputs), node.output]
    if node.op == "dequantize" or (node.op == "quantize" and node.inputs[0].dtype == "float32"):
        real = activations.pop(1 if node.op == "dequantize" else 0)
        require(real.dtype == "float32", f"{real.name!r} is {real.dtype}, not float32")
    allowed = ("int8", "uint8") if node.op in ("quantize", "dequantize", "lookup") else ("int8",)
    for tensor in activations:
        require(tensor.dtype in allowed, f"{tensor.name!r} is {tensor.dtype}, not {' or '.join(allowed)}")
        check_activation(tensor)
    if has_weights:
        _, weights, bias = node.inputs
        require(
            (weights.dtype, bias.dtype) == ("int8", "int32"), "its weights must be int8 and its bias int32"
        )
        _check_scales(weights, (1, weights.shape[0]))
        require(fixedpoint.accumulator_multiplier(node).exponent.max() <= 30, "its output scale is too small")


def _check_quantized(node: Node) -> None:
    require(node.op in QUANTIZED_OPS, f"it is supported for float32 only, not {node.output.dtype}")
    check_scales(node)
    if node.op == "conv":
        require(
            node["groups"] == 1 or node.inputs[1].shape[3] == 1, "grouped int8 convolution is not supported"
        )
    elif node.op == "add":
        require(can_add(node), "its output scale is too small")
    elif node.op in ("max_pool", "avg_pool"):
        require(is_plain_pool(node), "its window is dilated, or counts its padding")
        is_kept = node.inputs[0].q.equals(node.output.q) or node.attributes.get("ignores_scales")
        require(is_kept, "its output has another scale than its input")
    elif node.op == "softmax":
        result = node.output.q
        require(node["axis"] == len(node.output.shape) - 1, "it is not along the last axis")
        require(
            (result.scale, result.zero_point) == (1 / 256, -128),
            "its output must have scale 1/256, zero point -128",
        )
        require(fixedpoint.softmax_input_scale(node) > 1, "its input scale is too small")


def can_add(node: Node) -> bool:
    return bool(fixedpoint.add_multipliers(node)[2].exponent[0] <= 0)


def is_plain_pool(node: Node) -> bool:
    window = node["window"]
    return window.dilations == (1, 1) and not any(node.attributes.get("counted_pads") or ())


def _check_scales(tensor: Tensor, counts: tuple[int, ...]) -> None:
    require(tensor.quantization, f"{tensor.name!r} is {tensor.dtype} but has no scale")
    scales = tensor.q.scales
    require(scales.size in counts, f"{tensor.name!r} has {scales.size} scales")
    require(
        np.all(np.isfinite(scales) & (scales > 0)), f"a scale of {tensor.name!r} is not a positive number"
    )
