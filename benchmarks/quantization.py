"""Quantised models beside their float builds and beside TFLite's own int8; and calibration's memory."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.generated_code import figures
from benchmarks.projects import DATA, DOIT, empty_project, timed, verdict
from edgebuild.compiler.load import load_model
from edgebuild.files import read_json
from edgebuild.formats.calibration import METHODS
from edgebuild.table import align

BOARD = "qemu-m4"
_TINY = {
    "ad01": ("ad01_fp32.tflite", "ad01_int8.tflite"),
    "kws": ("kws_ref_model_float32.tflite", "kws_ref_model.tflite"),
}
_MINILM = "Xenova/all-MiniLM-L6-v2"
_TOKENS = 32
_CALIBRATE = "import sys; from edgebuild.quantize import quantize; quantize(*sys.argv[1:])"


def main() -> int:
    if not (DATA / "models").is_dir():
        print(f"skipped: {DATA} has no models; set EDGEBUILD_TEST_DATA")
        return 0
    with empty_project() as project:
        verdicts = _memory(project)  # first, since a child starts with its parent's peak of memory
        verdicts += [*_mnist(project), *_resnet(project), *_from_tflite(project), *_minilm(project)]
    print(*verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def _build(project: Path, cases: dict[str, str], board: str = BOARD) -> dict[str, dict[str, Any]]:
    for name, settings in cases.items():
        (project / "cases" / name).mkdir(exist_ok=True)
        (project / "cases" / name / "case.yml").write_text(f"boards: [{board}]\ntrials: 3\n{settings}")
    timed([*DOIT, "evaluate"], project)
    records = {
        name: read_json(project / "build/evaluate" / name / board / "evaluation.json") for name in cases
    }
    found = {
        name: {**figures(project, board, record), "accuracy": record["accuracy"]}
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
    print(
        *align([[f"Emulated on {board}", "Instructions", "Flash", "RAM", "Accuracy"], *rows], "<>>>>"),
        "",
        sep="\n",
    )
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
    narrow = f"{common}quantize: {{{calibration}, weights: int4}}"
    found = _build(project, {"float": common, "int4": narrow, **cases})
    real, int4 = found.pop("float"), found.pop("int4")
    int4_loss = real["accuracy"] - int4["accuracy"]
    weights = [
        read_json(project / "build/firmware" / name / BOARD / "memory.json")["flash"]["parts"]["weights"]
        for name in ("int4", "mse")
    ]
    worst = {key: max(result[key] for result in found.values()) for key in ("instructions", "flash", "ram")}
    loss = max(abs(real["accuracy"] - result["accuracy"]) for result in found.values())
    return [
        f"mnist-8, points of accuracy, worst: {verdict(round(100 * loss, 6), 0.5)}",
        f"mnist-8, int4 weights' flash over int8's: {verdict(weights[0] / weights[1], 0.55)}",
        f"mnist-8, points lost with int4: {verdict(round(100 * int4_loss, 6), 1)}",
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


def _from_tflite(project: Path) -> list[str]:
    """Quantises MLPerf Tiny's float files. No recordings of machines are at hand, so spectra are made up."""
    random, models = np.random.default_rng(0), DATA / "models"
    spectra = (
        np.tile(np.linspace(-18, -42, 128), 5)
        + random.normal(0, 4, (300, 640))
        + random.normal(0, 3, (300, 1))
    )
    np.save(project / "ad01.npy", spectra.astype(np.float32))
    (features,) = load_model(models / "kws_ref_model.tflite").inputs
    np.save(project / "kws.npy", features.q.real_values(np.load(DATA / "datasets/kws01.npz")["x"]))
    cases, verdicts = {}, []
    for name, (real, published) in _TINY.items():
        cases[name] = f"model: {models / real}\nquantize: {{calibration: {project / name}.npy, io: int8}}"
        cases[f"{name}-published"] = f"model: {models / published}"
    for board in ("qemu-m0", "qemu-m4"):
        found = _build(project, cases, board)
        for name, key in itertools.product(_TINY, ("instructions", "flash")):
            ratio = found[name][key] / found[f"{name}-published"][key]
            verdicts.append(f"{name} on {board}, {key} over the published file's: {verdict(ratio, 1.05)}")
    for name in _TINY:
        graph = load_model(project / f"build/quantize/{name}/{name}.tflite")
        floats = [node for node in graph.nodes if "float32" in (node.inputs[0].dtype, node.output.dtype)]
        verdicts.append(f"{name}, layers with floats: {verdict(len(floats), 0)}")
    return verdicts


def _minilm(project: Path) -> list[str]:
    """Calibrates on some sentences of the manual, and compares the embeddings of others on ONNX Runtime."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model = hf_hub_download(_MINILM, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(_MINILM, "tokenizer.json")).compile()
    text = " ".join(page.read_text() for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md")))
    sentences = sorted(set(re.findall(r"[A-Z][a-z]+ [a-zA-Z ,']{25,150}\.", text)))
    chosen = np.random.default_rng(0).permutation(sentences)[:128]
    encoded = [list(tokenizer.encode(str(sentence)).ids)[:_TOKENS] for sentence in chosen]
    ids = np.array([row + [0] * (_TOKENS - len(row)) for row in encoded], np.int64)
    arrays: dict[str, Any] = {
        "input_ids": ids,
        "attention_mask": np.minimum(ids, 1),
        "token_type_ids": 0 * ids,
    }
    folder = project / "cases/minilm"
    folder.mkdir()
    np.savez(folder / "sentences.npz", **{name: values[:64] for name, values in arrays.items()})
    dims = f"dims: {{batch_size: 1, sequence_length: {_TOKENS}}}"
    (folder / "case.yml").write_text(f"model: {model}\n{dims}\nboards: []\nquantize: sentences.npz")
    timed([*DOIT, "quantize:minilm"], project)
    result = project / "build/quantize/minilm/minilm.onnx"

    def embeddings(path: str | Path) -> Any:
        session, rows = onnxruntime.InferenceSession(path), []
        for at in range(64, len(encoded)):
            feeds = {name: values[at : at + 1] for name, values in arrays.items()}
            rows.append(feeds["attention_mask"][0] @ session.run(None, feeds)[0][0])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    cosine = float((embeddings(model) * embeddings(result)).sum(1).mean())
    graph = load_model(result)
    in_float = sum(node.macs for node in graph.nodes if node.output.dtype == "float32") / graph.macs
    return [
        f"MiniLM, 1 less the mean cosine: {verdict(1 - cosine, 0.02)}",
        f"MiniLM, share of MACs in float: {verdict(in_float, 0.1)}",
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
