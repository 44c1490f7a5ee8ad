"""An image file as one sample."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.datasets.dataset import channel_axis, significant
from edgebuild.datasets.pictures import DEEP_GREY, open_picture
from edgebuild.errors import InputError
from edgebuild.units import format_shape

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DEEP_PER_LEVEL = 65535 / 255
_DEEP_WARNING = (
    "images of 16 bits are brought to the range 0 to 255 before `scale`; beside `path`, give `dtype: uint8` "
    "if that is right, or `dtype: uint16` to keep their values"
)


class _Frame(NamedTuple):
    """The picture that a model takes."""

    height: int
    width: int
    channels: int
    channels_first: bool = False
    is_flat: bool = False  # its rows follow each other in one axis


def read_pixels(path: str, options: Mapping[str, Any]) -> Array:
    """Reads an image at its own size, for a transform: as RGB bytes, or as 16 bits of grey."""
    picture = open_picture(path, keeps_alpha=False, background=options.get("background"))
    return np.asarray(picture, np.uint16) if picture.mode == DEEP_GREY else np.asarray(picture.convert("RGB"))


def read_image(path: str, tensor: Tensor, options: Mapping[str, Any], warnings: list[str]) -> Array:
    """Reads values from 0 to 255, in the model's size and layout, and adds to `warnings`."""
    is_scaled = bool(options.keys() & {"scale", "mean", "std"})
    if tensor.dtype != "uint8" and not is_scaled:
        raise InputError(
            f"{path}: pixels run from 0 to 255, and nothing says what the model expects; give `scale`, "
            "`mean` or `std` beside `path`, such as `scale: 1/255`, or `scale: 1` to keep them"
        )
    picture = open_picture(path, _takes_alpha(tensor.shape), options.get("background"))
    frame = _flat_frame(path, tensor.shape, picture, options) or _frame(path, tensor.shape, options)
    if picture.mode == DEEP_GREY:
        pixels = _deep_pixels(path, picture, frame, options, warnings)
        if not is_scaled:
            pixels = pixels.round().astype(np.int64)  # integers are a quantised input's stored values
    elif options.get("dtype") == "uint16":
        raise InputError(f"{path}: only grey images of 16 bits can be read as uint16; remove `dtype`")
    else:
        pixels = _sized_pixels(path, picture.convert(_MODES[frame.channels]), frame, options.get("resize"))
    if options.get("channels") == "bgr":
        pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], 2)
    if frame.channels_first:
        pixels = pixels.transpose(2, 0, 1)
    return pixels.reshape(-1) if frame.is_flat else pixels


def _takes_alpha(shape: Shape) -> bool:
    return len(shape) == 4 and 4 in shape[1::2] and not {1, 3}.intersection(shape[1::2])


def _frame(path: str, shape: Shape, options: Mapping[str, Any]) -> _Frame:
    """Finds the axes of height, width and channels in an input's shape."""
    layout = options.get("layout")
    if len(shape) == 3 and shape[0] != 1 and shape[2] in (1, 3) and layout != "nchw":
        return _Frame(*shape[:2], channels=shape[2])
    if len(shape) == 3 and shape[0] == 3 and layout != "nhwc":
        if not layout:
            raise InputError(
                f"{path}: the model's input {format_shape(shape)} may be one image in colour or three grey "
                "ones; beside `path`, give `layout: nchw` for the first, or `layout: nhwc`"
            )
        return _Frame(*shape[1:3], channels=3, channels_first=True)
    if len(shape) in (2, 3):
        return _Frame(shape[-2], shape[-1], channels=1)
    axis = channel_axis(path, shape, layout, [4] if _takes_alpha(shape) else [1, 3])
    height, width = shape[2:4] if axis == 1 else shape[1:3]
    return _Frame(height, width, shape[axis], channels_first=axis == 1)


def _flat_frame(path: str, shape: Shape, picture: Image.Image, options: Mapping[str, Any]) -> _Frame | None:
    """Returns the frame of an input that takes a picture as one row; None if it takes rows and columns.

    Such an input does not show the picture's sides, so they are the image's own or those of `resize`.
    """
    is_one_row = len(significant(shape)) == 1 and (len(shape) != 4 or math.prod(shape) > 4)
    may_be_batch_of_rows = len(shape) == 2 and shape != (picture.height, picture.width)
    if not is_one_row and not may_be_batch_of_rows:
        return None
    count = math.prod(shape) if is_one_row else shape[1]
    resize = options.get("resize")
    height, width = resize if isinstance(resize, list | tuple) else (picture.height, picture.width)
    if height * width == count:
        return _Frame(height, width, channels=1, is_flat=True)
    if height * width * 3 == count:
        if "layout" not in options:
            raise InputError(
                f"{path}: the model takes its {count} values in one row; beside `path`, give `layout: nhwc` "
                "if a pixel's colours stand together, or `layout: nchw` if all of one colour come first"
            )
        return _Frame(height, width, 3, channels_first=options["layout"] == "nchw", is_flat=True)
    if not is_one_row:
        return None
    raise InputError(
        f"{path}: is {width} wide and {height} high, but the model takes {count} values in one row; give "
        f"the size of the images that it was trained on beside `path`, as `resize: {_likely_size(count)}`"
    )


def _likely_size(count: int) -> str:
    """Returns the sides of the square picture, grey or in colour, that has `count` values."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side * side * channels == count:
            return f"[{side}, {side}]"
    return "[height, width]"


def _deep_pixels(
    path: str, picture: Image.Image, frame: _Frame, options: Mapping[str, Any], warnings: list[str]
) -> Array:
    """Returns a grey picture of 16 bits with the frame's channels."""
    grey = _sized_pixels(path, picture, frame, options.get("resize")).astype(np.float64)
    pixels = np.repeat(grey, frame.channels, axis=2)
    pixels[..., 3:] = 65535  # opaque
    if options.get("dtype") == "uint16":
        return pixels
    if "dtype" not in options and not any(warning.endswith(_DEEP_WARNING) for warning in warnings):
        warnings.append(f"{path}: {_DEEP_WARNING}")
    return pixels / _DEEP_PER_LEVEL


def _sized_pixels(path: str, image: Image.Image, frame: _Frame, how: Any) -> Array:
    """Returns an image's pixels in the frame's size, as height, width and channels."""
    return np.atleast_3d(np.asarray(_resized(path, image, frame, how)))


def _resized(path: str, image: Image.Image, frame: _Frame, how: Any) -> Image.Image:
    """Brings an image to the frame's size. `how` is the value of `resize`."""
    size = (frame.width, frame.height)
    if how == "stretch":
        return image.resize(size, Image.Resampling.BILINEAR)
    if how == "crop":
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    if not how and image.size == size:
        return image
    height, width = how or (image.height, image.width)
    if not how or width < frame.width or height < frame.height:
        raise InputError(
            f"{path}: is {width} wide and {height} high, but the model takes {frame.width} by "
            f"{frame.height}; give `resize: stretch` or `resize: crop` beside `path`"
        )
    left = (width - frame.width) // 2
    top = (height - frame.height) // 2
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return resized.crop((left, top, left + frame.width, top + frame.height))
