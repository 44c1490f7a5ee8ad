"""Operators that read between the elements: resizing, and sampling along a grid."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, converts, one_of
from edgebuild.compiler.frontends.support import Rule
from edgebuild.compiler.ir import rules
from edgebuild.compiler.ir.expr import (
    INDEX,
    Expr,
    Index,
    all_of,
    call,
    load,
    look_up,
    reduce,
    replaced,
    where,
)
from edgebuild.compiler.ir.graph import Array, Tensor
from edgebuild.compiler.ir.rules import require
from edgebuild.compiler.ops import patterns

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_FLOATS = Rule(
    "only floats are interpolated",
    "use the mode `nearest`, or cast to float32 first",
    lambda operator: (
        operator.input().dtype.startswith("float") or operator.get("mode", "nearest") == "nearest"
    ),
)


def _sizes(operator: Operator) -> dict[int, tuple[int, float, list[float]]]:
    """For each axis that is named: its new size, its scale, and the region that is cropped."""
    shape, is_old = operator.input().shape, operator.opset < 11
    axes = [rules.axis_of(axis, len(shape)) for axis in operator.get("axes", range(len(shape)))]
    old, scales = np.array([shape[axis] for axis in axes]), operator.setting("scales", 1 if is_old else 2)
    region: list[float] = (not is_old and operator.setting("roi", 1)) or [0.0] * len(axes) + [1.0] * len(axes)
    if not (sizes := operator.setting("sizes", 3)):
        sizes = np.floor(old.astype(np.float32) * np.float32(scales))
    elif (policy := operator.get("keep_aspect_ratio_policy", "stretch")) == "stretch":
        scales = sizes / old
    else:
        scales = [(min if policy == "not_larger" else max)(sizes / old)] * len(axes)
        sizes = np.floor(old * scales + 0.5)
    return {
        axis: (int(sizes[at]), float(scales[at]), region[at :: len(axes)]) for at, axis in enumerate(axes)
    }


def _coordinates(mode: str, old: int, new: int, scale: float, region: list[float]) -> Array:
    """In single precision, as ONNX Runtime computes them: that decides which neighbour is the nearest."""
    at, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    centred = (at + 0.5) / factor - 0.5
    if mode == "tf_crop_and_resize":
        start, end = np.array(region, np.float32)
        return (
            start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            if new > 1
            else at + (start + end) / 2 * (old - 1)
        )
    choices = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": at * (old - 1) / max(new - 1, 1),
        "asymmetric": at / factor,
        "tf_half_pixel_for_nn": (at + 0.5) / factor,
    }
    return choices[mode]


def _cubic(distance: Any, a: float, choose: Callable[..., Any]) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return choose(distance <= 1, near, choose(distance < 2, far, 0))


def _taps(operator: Operator, places: Array, old: int, scale: float) -> tuple[Array, Array]:
    """For each new element, the old ones that it is made of and their weights."""
    is_cubic, shrink = operator.get("mode") == "cubic", min(scale, 1) if operator.get("antialias", 0) else 1
    reach = math.ceil((2 if is_cubic else 1) / shrink)
    patterns.check_axis(reach * len(places) // 4)
    sources = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(sources - places[:, None].astype(np.float64)) * shrink
    weights = (
        _cubic(distance, operator.get("cubic_coeff_a", -0.75), np.where)
        if is_cubic
        else np.maximum(1 - distance, 0)
    )
    if operator.get("exclude_outside", 0):
        weights *= (sources >= 0) & (sources < old)
    totals = weights.sum(1, keepdims=True)
    return sources.clip(0, old - 1), weights / np.where(totals == 0, 1, totals)


def _interpolate(operator: Operator, x: Tensor, axis: int, sources: Array, weights: Array) -> Tensor:
    def element(index: Index) -> Expr:
        def term(tap: Index) -> Expr:
            at = (index[axis], *tap)
            return load(x, replaced(index, axis, look_up(sources, at))) * look_up(weights, at, x.dtype)

        return reduce("sum", sources.shape[1:], term)

    return operator.compute((*x.shape[:axis], len(sources), *x.shape[axis + 1 :]), element)


@converts(
    "Resize Upsample",
    one_of("mode", "nearest", "linear", "cubic"),
    one_of("coordinate_transformation_mode", *_TRANSFORMS),
    _FLOATS,
    constants=(1, 2, 3),
)
def _resize(operator: Operator) -> Tensor:
    x, is_old, sizes = operator.input(), operator.opset < 11, _sizes(operator)
    transform = operator.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    rules.check_tensor(Tensor(operator.name, tuple(sizes.get(at, [n])[0] for at, n in enumerate(x.shape))))
    result, tables, inside = x, {}, {}
    for axis, (new, scale, region) in sizes.items():
        old = x.shape[axis]
        if new == old and scale == 1 and transform != "tf_crop_and_resize":
            continue
        patterns.check_axis(old, new)
        places = _coordinates(transform, old, new, scale, region)
        if transform == "tf_crop_and_resize":
            inside[axis] = (places >= 0) & (places <= old - 1)
        if operator.get("mode", "nearest") != "nearest":
            result = _interpolate(operator, result, axis, *_taps(operator, places, old, scale))
            continue
        rounding = (
            ("ceil" if scale < 1 else "floor")
            if is_old
            else operator.get("nearest_mode", "round_prefer_floor")
        )
        tables[axis] = _ROUNDINGS[rounding](places).astype(np.int64).clip(0, old - 1)
    if operator.get("mode", "nearest") == "nearest":
        result = patterns.picked(operator, x, tables)
    if all(mask.all() for mask in inside.values()):
        return result

    def element(index: Index) -> Expr:
        is_inside = all_of(look_up(mask, [index[axis]], "bool") for axis, mask in inside.items())
        return where(is_inside, load(result, index), operator.get("extrapolation_value", 0.0))

    return operator.compute(result.shape, element)


def _reflected(place: Expr, low: float, high: float) -> Expr:
    span = high - low
    return high - abs(abs(place - low) % (2 * span) - span) if span else place * 0


@converts(
    "GridSample",
    one_of("mode", "linear", "bilinear", "nearest", "cubic", "bicubic"),
    one_of("padding_mode", "zeros", "border", "reflection"),
)
def _grid_sample(operator: Operator) -> Tensor:
    (x, grid), padding = operator.all_inputs(), operator.get("padding_mode", "zeros")
    mode, size = operator.get("mode", "linear").removeprefix("bi"), x.shape[2:]
    margin, taps = (
        0 if operator.get("align_corners", 0) else 0.5,
        {"nearest": 1, "linear": 2, "cubic": 4}[mode],
    )
    require(grid.shape[0] == x.shape[0] and grid.shape[-1] == len(size), "its grid does not fit its input")

    def folded(place: Expr, count: int) -> Expr:
        place = _reflected(place, -margin, count - 1 + margin) if padding == "reflection" else place
        return place if padding == "zeros" else place.clip(0, count - 1)

    def element(index: Index) -> Expr:
        def term(tap: Index) -> Expr:
            places, checks, weights = [], [], []
            for axis, count in enumerate(size):
                given = load(grid, (index[0], *index[2:], len(size) - 1 - axis)).to(x.dtype)
                exact = (given + 1) / 2 * (count - 1 + 2 * margin) - margin
                exact = exact if mode == "cubic" else folded(exact, count)
                whole = call("rint" if taps == 1 else "floor", exact) + (tap[axis] - (taps == 4)).to(x.dtype)
                distance, source = abs(whole - exact), folded(whole, count)
                weights += (
                    [] if taps == 1 else [1 - distance if taps == 2 else _cubic(distance, -0.75, where)]
                )
                places.append(source.clip(0, count - 1).to(INDEX))
                checks.append((source >= 0) & (source <= count - 1))
            value = where(all_of(checks), load(x, (*index[:2], *places)), 0)
            return math.prod(weights, start=value)

        return reduce("sum", [taps] * len(size), term)

    return operator.compute((*x.shape[:2], *grid.shape[1:-1]), element)
