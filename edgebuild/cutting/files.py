"""Opens a model file so that it can be split."""

from collections.abc import Mapping, Sequence

from edgebuild.compiler.load import read_graph
from edgebuild.cutting.parts import ModelFile
from edgebuild.files import StrPath


def open_model_file(
    path: StrPath,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
) -> ModelFile:
    """Takes the arguments of `load_model`."""
    graph = read_graph(path, dims, shapes, signature)
    # Each format brings a large library with it, so only the one in use is imported.
    if graph.format == "tflite":
        from edgebuild.cutting.tflite_parts import TfliteFile

        return TfliteFile(str(path), graph)
    from edgebuild.cutting.onnx_parts import OnnxFile

    return OnnxFile(str(path), graph, dims or {}, shapes or {})
