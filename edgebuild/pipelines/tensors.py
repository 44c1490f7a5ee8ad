"""Tensors as they travel between stages: their bytes, or for floats optionally 8 bits each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from distributed.protocol import Serialize

from edgebuild.compiler.ir.types import Array

_STEPS = 255
_LEAST_UNCOPIED = 2**16  # bytes

Packed = dict[str, Any]


def pack(arrays: Sequence[Array], in_8_bits: bool = False) -> list[Packed]:
    """The arrays must stay as they are until they have been sent."""
    return [
        _narrowed(array) if in_8_bits and array.dtype == np.float32 else _whole(array) for array in arrays
    ]


def _content(array: Array) -> Any:
    """Returns the bytes. Dask sends a large buffer without copying it, but takes longer over a small one."""
    if array.nbytes < _LEAST_UNCOPIED:
        return array.tobytes()
    return Serialize(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _whole(array: Array) -> Packed:
    return {"data": _content(array)}


def _narrowed(array: Array) -> Packed:
    """Spreads the steps over the tensor's own range. Zero stays exact, as a mask needs."""
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    scale = (high - low) / _STEPS
    if not np.finfo(np.float32).tiny < scale < np.inf:  # all zeros, or some that are not finite
        return _whole(array)
    zero = round(-low / scale)
    steps = np.clip(np.rint(array / np.float32(scale)) + zero, 0, _STEPS).astype(np.uint8)
    return {"data": _content(steps), "scale": scale, "zero": zero, "low": low, "high": high}


def unpack(packed: Sequence[Packed], tensors: Sequence[Mapping[str, Any]]) -> list[Array]:
    """`tensors` has the `dtype` and `shape` of each."""
    return [
        _values(one, tensor["dtype"]).reshape(tensor["shape"])
        for one, tensor in zip(packed, tensors, strict=True)
    ]


def _values(packed: Packed, dtype: str) -> Array:
    if "scale" not in packed:
        return np.frombuffer(packed["data"], dtype)
    meanings = (np.arange(_STEPS + 1) - packed["zero"]) * packed["scale"]
    table = np.clip(meanings, packed["low"], packed["high"]).astype(dtype)
    return table[np.frombuffer(packed["data"], np.uint8)]
