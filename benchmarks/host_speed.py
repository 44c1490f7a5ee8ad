"""`compile:CASE@host` beside ONNX Runtime on one thread, and beside its profile; a compile's cost."""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnx
import onnxruntime
import psutil

import edgebuild
from benchmarks import networks
from benchmarks.projects import DATA, DOIT, empty_project, timed, verdict
from edgebuild.files import read_json
from edgebuild.table import align

PUBLISHED = ("pretrainedResnet", "mnist-8", "ad01_fp32")
ROUNDS = 9


def main() -> int:
    if not (DATA / "models").is_dir():
        print(f"skipped: {DATA} has no models; set EDGEBUILD_TEST_DATA")
        return 0
    models = {name: onnx.load(DATA / f"models/{name}.onnx") for name in PUBLISHED}
    models.update(resnet18=networks.resnet18(), mobilenet_v2=networks.mobilenet_v2())
    rows, ratios = [["Model", "edgebuild", "ONNX Runtime", "Ratio", "Sum of the layers"]], []
    shares = {}
    with empty_project() as project:
        for name, model in models.items():
            (project / "cases" / name).mkdir()
            onnx.save(model, project / "cases" / name / "model.onnx")
        seconds, memory = _cost([*DOIT, "compile:resnet18@host"], project)
        timed([*DOIT, "compile"], project)
        timed([*DOIT, "profile"], project)
        for name in models:
            ours, theirs = _race(project, name)
            ratios.append(ours / theirs)
            profile = read_json(project / "build/profile" / name / "host/profile.json")
            layers = sum(layer["time"] for layer in profile["profile_data"])
            shares[name] = layers / profile["whole_time"]
            times = [f"{taken * 1000:.3f} ms" for taken in (ours, theirs, layers)]
            rows.append([name, *times[:2], f"{ratios[-1]:.2f}", times[2]])
    worst = max(abs(share - 1) for share in shares.values())
    verdicts = [
        f"time over ONNX Runtime's, geometric mean: {verdict(geometric_mean(ratios), 1.5)}",
        f"seconds to compile and verify ResNet-18: {verdict(seconds, 60)}",
        f"GB of memory for that, all processes: {verdict(memory / 1e9, 2)}",
        f"per cent between the layers' sum and a whole run, worst: {verdict(100 * worst, 25)}",
    ]
    print(*align(rows, "<>>>>"), "", *verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def _cost(command: Sequence[str], folder: Path) -> tuple[float, int]:
    """Returns the seconds and the peak resident memory of doit and all below it, sampled every 10 ms."""
    started, peak = time.perf_counter(), 0
    child = psutil.Popen(command, cwd=folder, stdout=sys.stderr)
    while child.poll() is None:
        try:
            processes = [child, *child.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.01)
    if child.wait():
        sys.exit("the compile failed")
    return time.perf_counter() - started, peak


def _race(project: Path, name: str) -> list[float]:
    """Times one call from Python, copies included. In turns, so that a busy moment hits both alike."""
    model = edgebuild.load(project / "build/compile" / name / "host")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(project / "cases" / name / "model.onnx", options)
    x = np.random.default_rng(0).random(model.inputs[0]["shape"], np.float32)
    calls = functools.partial(model, x), functools.partial(session.run, None, {model.inputs[0]["name"]: x})
    rounds = [[_time(call) for call in calls] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def _time(call: Callable[[], object]) -> float:
    call()
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < 0.2:
        call()
        count += 1
    return (time.perf_counter() - started) / count


if __name__ == "__main__":
    sys.exit(main())
