"""Quantised models beside their float builds and beside TFLite's own int8; and calibration's memory."""

import itertools
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.generated_code import figures
from benchmarks.projects import DATA, DOIT, empty_project, timed, verdict
from edgebuild.files import read_json
from edgebuild.formats.calibration import METHODS
from edgebuild.table import align

BOARD = "qemu-m4"
_CALIBRATE = "import sys; from edgebuild.quantize import quantize; quantize(*sys.argv[1:])"


def main() -> int:
    if not (DATA / "models").is_dir():
        print(f"skipped: {DATA} has no models; set EDGEBUILD_TEST_DATA")
        return 0
    with empty_project() as project:
        verdicts = [*_mnist(project), *_resnet(project), *_memory(project)]
    print(*verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def _build(project: Path, cases: dict[str, str]) -> dict[str, dict[str, Any]]:
    for name, settings in cases.items():
        (project / "cases" / name).mkdir()
        (project / "cases" / name / "case.yml").write_text(f"boards: [{BOARD}]\ntrials: 3\n{settings}")
    timed([*DOIT, "evaluate"], project)
    records = {
        name: read_json(project / "build/evaluate" / name / BOARD / "evaluation.json") for name in cases
    }
    found = {
        name: {**figures(project, BOARD, record), "accuracy": record["accuracy"]}
        for name, record in records.items()
    }
    rows = [
        [
            name,
            *(f"{result[key]:,}" for key in ("instructions", "flash", "ram")),
            f"{result['accuracy']:.1%}" if result["accuracy"] else "-",
        ]
        for name, result in found.items()
    ]
    print(*align([["Emulated", "Instructions", "Flash", "RAM", "Accuracy"], *rows], "<>>>>"), "", sep="\n")
    return found


def _mnist(project: Path) -> list[str]:
    common = f"model: {DATA}/models/mnist-8.onnx\ndata: {DATA}/datasets/mnist_test.npz\n"
    cases, calibration = {}, f"calibration: {DATA}/datasets/mnist_calibration.npz"
    for method, asymmetry, per_channel in itertools.product(METHODS, (True, False), (True, False)):
        name = method
        if not asymmetry:
            name += "-symmetric"
        if not per_channel:
            name += "-per-tensor"
        switches = f"asymmetry: {asymmetry}, per_channel: {per_channel}"
        cases[name] = f"{common}quantize: {{{calibration}, method: {method}, {switches}}}"
    found = _build(project, {"float": common, **cases})
    real = found.pop("float")
    worst = {key: max(result[key] for result in found.values()) for key in ("instructions", "flash", "ram")}
    loss = max(abs(real["accuracy"] - result["accuracy"]) for result in found.values())
    return [
        f"mnist-8, points of accuracy, worst: {verdict(round(100 * loss, 6), 0.5)}",
        f"mnist-8, million instructions, worst: {verdict(worst['instructions'] / 1e6, 1.5)}",
        *(
            f"mnist-8, {key} over float, worst: {verdict(worst[key] / real[key], 0.6)}"
            for key in ("flash", "ram")
        ),
    ]


def _images(path: Path, count: int) -> Path:
    """Writes random images piece by piece, since a child starts with its parent's peak of memory."""
    random = np.random.default_rng(0)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, 3, 32, 32)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(random.uniform(0, 255, 3 * 32 * 32).astype("<f4").tobytes() for _ in range(count))
    return path


def _resnet(project: Path) -> list[str]:
    ours = f"model: {DATA}/models/pretrainedResnet.onnx\nquantize: {_images(project / 'some.npy', 50)}"
    found = _build(
        project, {"resnet": ours, "resnet-tflite": f"model: {DATA}/models/pretrainedResnet_quant.tflite"}
    )
    ratios = {key: found["resnet"][key] / found["resnet-tflite"][key] for key in ("instructions", "ram")}
    return [
        f"ResNet-8, {key} over TFLite's int8 model: {verdict(ratio, 1.1)}" for key, ratio in ratios.items()
    ]


def _memory(project: Path) -> list[str]:
    peaks = []
    for count in (500, 5000):
        data = _images(project / f"{count}.npy", count)
        child = subprocess.Popen(
            [sys.executable, "-c", _CALIBRATE, DATA / "models/pretrainedResnet.onnx", data]
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("the calibration failed")
        peaks.append(usage.ru_maxrss)
        print(f"calibrating ResNet-8 on {count:,} samples: {usage.ru_maxrss / 1024:.0f} MiB")
    return [f"memory for 10 times the samples: {verdict(peaks[1] / peaks[0], 1.2)}"]


if __name__ == "__main__":
    sys.exit(main())
