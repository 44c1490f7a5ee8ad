"""The peak memory of a build whose data is 10,000 one-second clips, beside one with 1,000."""

import sys
from pathlib import Path

import numpy as np
import onnx
import soundfile
from onnx import TensorProto, helper, numpy_helper

from benchmarks.projects import DOIT, empty_project, timed, verdict
from edgebuild.files import read_json
from edgebuild.units import format_bytes

RATE = 16000
FEATURES = 49 * 10
CLASSES = 4
SETTINGS = """\
platforms: []
boards: [host]
data: {path: clips, transform: {name: mfcc, frame: 30 ms, hop: 20 ms, coefficients: 10}}
"""


def main() -> int:
    peaks = []
    for clips in (1000, 10000):
        seconds, peak = _build(clips)
        features = clips * FEATURES * 4
        peaks.append(peak - features)
        print(
            f"{clips:,} clips: {seconds:.1f} s, {format_bytes(peak)}, {format_bytes(features)} of it features"
        )
    line = f"memory for 10 times the clips, less the features: {verdict(peaks[1] / peaks[0], 1.5)}"
    print(line)
    return int("MISSED" in line)


def _build(clips: int) -> tuple[float, int]:
    """Returns the seconds and the peak memory of the task that reads the clips, and builds the rest too."""
    random = np.random.default_rng(0)
    with empty_project() as project:
        case = project / "cases/words"
        for clip in range(clips):
            folder = case / "clips" / str(clip % CLASSES)
            folder.mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / f"{clip}.wav", random.uniform(-0.5, 0.5, RATE), RATE)
        _write_classifier(case / "words.onnx", random)
        (case / "case.yml").write_text(SETTINGS)
        measured = timed([*DOIT, "reference"], project)
        timed(DOIT, project)
        record = read_json(project / "build/evaluate/words/host/evaluation.json")
    if record["verification"]["samples"] < clips:
        sys.exit("not every clip was run")
    return measured


def _write_classifier(path: Path, random: np.random.Generator) -> None:
    weights = random.normal(0, 0.05, (FEATURES, CLASSES)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])],
        "words",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 49, 10))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, CLASSES))],
        [numpy_helper.from_array(weights, "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


if __name__ == "__main__":
    sys.exit(main())
