"""An image file as one sample."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.datasets.dataset import channel_axis
from edgebuild.errors import InputError, first_line

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def read_image(path: str, tensor: Tensor, options: Mapping[str, Any]) -> Array:
    """Reads values from 0 to 255, in the model's size and layout."""
    if tensor.dtype != "uint8" and not options.keys() & {"scale", "mean", "std"}:
        raise InputError(
            f"{path}: pixels run from 0 to 255, and nothing says what the model expects; give `scale`, "
            "`mean` or `std` beside `path`, such as `scale: 1/255`, or `scale: 1` to keep them"
        )
    shape = tensor.shape
    layout = options.get("layout")
    if len(shape) in (2, 3):  # grey, with no axis for its one channel
        shape = (1, *shape[-2:], 1)
        layout = "nhwc"
    has_alpha = 4 in shape[1::2] and not {1, 3}.intersection(shape[1::2])
    axis = channel_axis(path, shape, layout, [4] if has_alpha else [1, 3])
    height, width = shape[2:4] if axis == 1 else shape[1:3]
    image = _open(path, _MODES[shape[axis]])
    pixels = np.atleast_3d(_sized(path, image, (width, height), options.get("resize")))
    if options.get("channels") == "bgr":
        pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], 2)
    return pixels.transpose(2, 0, 1) if axis == 1 else pixels


def _open(path: str, mode: str) -> Image.Image:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits in a channel")
            return ImageOps.exif_transpose(image).convert(mode)
    except (
        OSError,
        ValueError,
        SyntaxError,
        Image.DecompressionBombError,
        Image.DecompressionBombWarning,
    ) as error:
        raise InputError(
            f"{path}: not an image that can be read ({first_line(error, 100)}); convert or remove it"
        ) from None


def _sized(path: str, image: Image.Image, size: tuple[int, int], how: Any) -> Array:
    """Brings an image to the model's width and height. `how` is the value of `resize`."""
    if how == "stretch":
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    if how == "crop":
        return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    if not how and image.size == size:
        return np.asarray(image)
    wanted_width, wanted_height = size
    height, width = how or (image.height, image.width)
    if not how or width < wanted_width or height < wanted_height:
        raise InputError(
            f"{path}: is {width} wide and {height} high, but the model takes {wanted_width} by "
            f"{wanted_height}; give `resize: stretch` or `resize: crop` beside `path`"
        )
    left = (width - wanted_width) // 2
    top = (height - wanted_height) // 2
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + wanted_width, top + wanted_height)))
