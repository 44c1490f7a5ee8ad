"""Finds the files beside an ONNX model that hold its weights."""

import os

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from edgebuild.compiler.frontends.onnx.rewrites import stored_tensors


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return list(filter(external_data_helper.uses_external_data, stored_tensors(model)))


def location_of(tensor: onnx.TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def weight_files(path: str, model: onnx.ModelProto) -> list[str]:
    """Lists the files that the model names, whether or not they exist."""
    names = set(map(location_of, external_tensors(model)))
    usable = (name for name in names if isinstance(name, str) and name and "\0" not in name)
    return sorted(os.path.join(os.path.dirname(path), name) for name in usable)


def named_by(path: str) -> list[str]:
    """Lists the weight files of a model. If it is no model, whoever reads it will complain."""
    try:
        return weight_files(path, onnx.load(path, format="protobuf", load_external_data=False))
    except DecodeError:
        return []
