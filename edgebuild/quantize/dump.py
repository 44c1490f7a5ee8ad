"""A network as two files that need no ONNX to read: graph and scales in YAML, and tensors in .npz."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from google.protobuf import json_format
from onnx import numpy_helper

from edgebuild.compiler.ir.types import Array
from edgebuild.datasets.arrays import StoredArray
from edgebuild.errors import InputError, first_line
from edgebuild.files import StrPath, read_text

MAX_FILE_BYTES = 256 * 1024**2


def _paths(folder: StrPath, name: str, prefix: str, postfix: str) -> tuple[Path, Path]:
    return Path(folder, f"{prefix}{name}{postfix}.yaml"), Path(folder, f"{prefix}{name}{postfix}.npz")


def dump_network(
    model: onnx.ModelProto, folder: StrPath, name: str, prefix: str = "", postfix: str = ""
) -> None:
    conversions = (
        node for node in model.graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")
    )
    parameters = {source for node in conversions for source in node.input[1:]}
    bare = onnx.ModelProto.FromString(model.SerializeToString())
    del bare.graph.initializer[:]
    content: dict[str, Any] = {"format": 1, "scales": {}, "tensors": {}}
    arrays: dict[str, Any] = {}
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if not np.issubdtype(values.dtype, np.number):  # a type that .npz cannot hold
            bare.graph.initializer.append(tensor)
        elif tensor.name in parameters and values.ndim <= 1:
            content["scales"][tensor.name] = {"dtype": values.dtype.name, "values": values.tolist()}
        else:  # under a key of our own, as a tensor's name may be anything
            key = f"tensor_{len(arrays)}"
            content["tensors"][tensor.name] = key
            arrays[key] = values
    content["model"] = json_format.MessageToDict(bare, preserving_proto_field_name=True)
    text, tensors = _paths(folder, name, prefix, postfix)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text.write_text(
        yaml.dump(content, Dumper=dumper, default_flow_style=None, sort_keys=False), encoding="utf-8"
    )
    np.savez(tensors, **arrays)


def load_network(folder: StrPath, name: str, prefix: str = "", postfix: str = "") -> onnx.ModelProto:
    text, tensors = _paths(folder, name, prefix, postfix)
    try:
        content = yaml.load(read_text(text, MAX_FILE_BYTES), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if content["format"] != 1:
            raise ValueError(f"its format is {content['format']}")
        model = json_format.ParseDict(content["model"], onnx.ModelProto())
        values: dict[str, Array] = {
            key: np.array(scale["values"], scale["dtype"]) for key, scale in content["scales"].items()
        }
        for key, stored in content["tensors"].items():
            values[key] = StoredArray(str(tensors), f"{stored}.npy").whole()
    except (yaml.YAMLError, json_format.ParseError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{text}: not a network dump ({first_line(error, 100)}); write it again") from None
    model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in values.items())
    return model
