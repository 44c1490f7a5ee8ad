"""A vision transformer on two local hosts, beside its schedule and one host; and a long run's memory."""

import itertools
import sys
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime
import psutil
from onnx import TensorProto, helper, numpy_helper

import edgebuild
from benchmarks.networks import vision_transformer
from benchmarks.projects import DOIT, empty_project, timed, verdict
from edgebuild.files import read_json

ROUNDS = 3
INPUTS = 100_000
_WIDTH = 1024
_FAST_LINK = "device_types: {host: {mem_MB: 1000, bw_Mbps: 10000}}\n"


def main() -> int:
    verdicts = [*_throughput("ViT-Small", heads=6), *_throughput("ViT-Tiny", heads=3), *_memory()]
    print(*verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def _add_case(project: Path, model: onnx.ModelProto, fleet: str) -> None:
    (project / "cases/net").mkdir()
    onnx.save(model, project / "cases/net/net.onnx")
    (project / "cases/net/case.yml").write_text("platforms: []\nboards: []\ntrials: 20")
    (project / "edgebuild.yml").write_text(fleet)
    timed([*DOIT, "split:net"], project)


def _measure(project: Path) -> dict[str, Any]:
    timed([*DOIT, "forget", "pipeline:net"], project)
    timed([*DOIT, "pipeline:net"], project)
    record: dict[str, Any] = read_json(project / "build/pipeline/net/pipeline.json")
    return record


def _throughput(name: str, heads: int) -> list[str]:
    with empty_project() as single, empty_project() as double:
        _add_case(single, vision_transformer(blocks=6, heads=heads), f"{_FAST_LINK}hosts: [a]")
        _add_case(double, vision_transformer(blocks=6, heads=heads), f"{_FAST_LINK}hosts: [a, b]")
        rounds = [(_measure(single), _measure(double)) for _ in range(ROUNDS)]
        print((double / "build/pipeline/net/pipeline.txt").read_text())
        difference = _difference_in_turn(double)
    one, two = (median(record["measured_throughput"] for record in own) for own in zip(*rounds, strict=True))
    predicted = rounds[0][1]["predicted_throughput"]
    print(f"{name}, samples/s: {one:.1f} on one host, {two:.1f} on two, {predicted:.1f} predicted for two\n")
    return [
        "the stages in turn on ONNX Runtime, largest difference in millionths: "
        f"{verdict(1e6 * difference, 10)}",
        f"{name}, measured over predicted, off 1 by: {verdict(abs(two / predicted - 1), 0.25)}",
        f"{name}, two hosts over one: {verdict(two / one, 1.6, at_most=False)}",
    ]


def _difference_in_turn(project: Path) -> float:
    def run(path: Path, values: dict[str, Any]) -> dict[str, Any]:
        session = onnxruntime.InferenceSession(path)
        return dict(zip((y.name for y in session.get_outputs()), session.run(None, values), strict=True))

    image = {"image": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)}
    whole = run(project / "cases/net/net.onnx", image)
    parts = run(
        project / "build/split/net/b/model.onnx", run(project / "build/split/net/a/model.onnx", image)
    )
    return max(float(np.abs(whole[name] - parts[name]).max()) for name in whole)


def _lopsided() -> onnx.ModelProto:
    """Returns two layers, of which the second has sixteen times the work."""
    random = np.random.default_rng(0)
    shapes = {"first": (_WIDTH // 4, _WIDTH), "second": (_WIDTH, 4 * _WIDTH)}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "first"], ["product"]),
            helper.make_node("Relu", ["product"], ["hidden"]),
            helper.make_node("MatMul", ["hidden", "second"], ["y"]),
        ],
        "lopsided",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, _WIDTH // 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 4 * _WIDTH])],
        [numpy_helper.from_array(random.random(shape, np.float32), name) for name, shape in shapes.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _memory() -> list[str]:
    """Sums the resident memory of the application and both hosts. The model fits only when it is split."""
    fleet = "device_types: {host: {mem_MB: 17.5, bw_Mbps: 10000}}\nhosts: [a, b]"
    sizes = []
    with empty_project() as project:
        _add_case(project, _lopsided(), fleet)
        with edgebuild.load_pipeline(project / "build/split/net") as pipeline:
            processes = [psutil.Process(), *psutil.Process().children()]
            inputs = itertools.repeat(np.ones((1, _WIDTH // 4), np.float32), INPUTS)
            for number, _ in enumerate(pipeline.run(inputs), 1):
                if number % (INPUTS // 20) == 0:
                    sizes.append(sum(process.memory_info().rss for process in processes) / 2**20)
            first, last = (account["seconds"] for account in pipeline.accounts())
    print(f"computing: {first['compute']:.0f} s in the first stage, {last['compute']:.0f} s in the last")
    print(f"MiB: {sizes[0]:.1f} after {INPUTS // 20:,} inputs, {sizes[-1]:.1f} after {INPUTS:,}\n")
    return [f"most memory over that after a twentieth: {verdict(max(sizes) / sizes[0], 1.05)}"]


if __name__ == "__main__":
    sys.exit(main())
