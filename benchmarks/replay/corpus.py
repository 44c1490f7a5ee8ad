"""The models that are replayed: the samples, seeded random graphs, and published ones."""

import functools
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.projects import DATA, REPOSITORY
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference.probes import seeded_inputs
from tests.support import random_onnx, random_tflite, tflite_layers

GOALS = ("speed", "speed", "ram", "flash")
CALIBRATION_SAMPLES = 8

_RANDOM: dict[str, Callable[[int], bytes]] = {
    "int8-graph": random_tflite.random_graph,
    "int8-layer": random_tflite.random_layer,
    "float-graph": functools.partial(random_tflite.random_graph, dtype="float32"),
    "onnx-graph": random_onnx.random_onnx,
    "onnx-chain": random_onnx.chain_onnx,
    "onnx-wide": random_onnx.wide_onnx,
}
_QUANTIZED = ("onnx-graph", "onnx-wide")


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    settings: dict[str, object] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # beside the model

    @property
    def model_name(self) -> str:
        return "model.tflite" if self.model[4:8] == b"TFL3" else "model.onnx"


def cases(seeds: int) -> Iterator[Case]:
    """Yields the corpus, with `seeds` random models of each kind."""
    yield from _stored("sample", REPOSITORY / "cases")
    yield from _stored("data", DATA)
    for seed in range(seeds):
        yield from _random_graphs(seed)
    yield from _tflite_operators()


def _stored(prefix: str, folder: Path) -> Iterator[Case]:
    for path in sorted([*folder.rglob("*.onnx"), *folder.rglob("*.tflite")]):
        name = path.parent.name if path.stem == "model" else path.name
        yield Case(f"{prefix}-{name}", path.read_bytes())


def _random_graphs(seed: int) -> Iterator[Case]:
    settings: dict[str, object] = {"optimize": GOALS[seed % len(GOALS)]}
    for kind, make in _RANDOM.items():
        model = make(seed)
        yield Case(f"{kind}-{seed}", model, settings)
        if kind in _QUANTIZED:
            quantizing = {**settings, "quantize": "calibration.npz"}
            files = {"calibration.npz": _calibration(model)}
            yield Case(f"{kind}-quantized-{seed}", model, quantizing, files)


def _tflite_operators() -> Iterator[Case]:
    kinds = {"int8": tflite_layers.BOTH, "float32": {**tflite_layers.BOTH, **tflite_layers.FLOAT_ONLY}}
    for dtype, operators in kinds.items():
        for operator in operators:
            yield Case(f"{dtype}-{operator}", tflite_layers.layer(operator, 0, dtype))


def _calibration(model: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        graph = load_model(path)
    arrays = seeded_inputs(graph, CALIBRATION_SAMPLES, seed=0)
    named = {
        tensor.name: array.reshape(-1, *tensor.shape[1:])
        for tensor, array in zip(graph.inputs, arrays, strict=True)
    }
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **named)
    return content.getvalue()
