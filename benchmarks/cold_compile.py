"""A cold `doit compile` of many small models, beside a pool that starts an interpreter for each."""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.projects import DOIT, REPOSITORY, empty_project, timed, verdict

MODELS = 40
RUNS = 3


def main() -> int:
    with empty_project() as project:
        add_small_networks(project)
        rounds = [(_doit(project, 2), _doit(project, 1), _pool(project)) for _ in range(RUNS)]
    two, one, pool = map(median, zip(*rounds, strict=True))
    verdicts = [
        f"speed over the pool's: {verdict(pool / two, 3, at_most=False)}",
        f"speed over -n 1: {verdict(one / two, 1.6, at_most=False)}",
    ]
    print(f"doit -n 2: {two:.1f} s, doit -n 1: {one:.1f} s, pool of 2: {pool:.1f} s", *verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


def add_small_networks(project: Path) -> None:
    sizes = itertools.product((12, 16, 20, 24, 28), (4, 6, 8, 10), (3, 5))
    for number, (size, channels, kernel) in zip(range(MODELS), sizes, strict=True):
        (project / f"cases/m{number}").mkdir()
        onnx.save(_small_network(size, channels, kernel), project / f"cases/m{number}/model.onnx")


def _small_network(size: int, channels: int, kernel: int) -> onnx.ModelProto:
    random = np.random.default_rng([size, channels, kernel])
    shapes = {
        "w1": (channels, 1, kernel, kernel),
        "w2": (2 * channels, channels, 3, 3),
        "w3": (2 * channels * (size // 4) ** 2, 10),
    }
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["a"], auto_pad="SAME_UPPER"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["c", "w2"], ["d"], auto_pad="SAME_UPPER", strides=[2, 2]),
        helper.make_node("Relu", ["d"], ["e"]),
        helper.make_node("Flatten", ["e"], ["f"]),
        helper.make_node("Gemm", ["f", "w3"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, size, size])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 10])],
        [
            numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), name)
            for name, shape in shapes.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _doit(project: Path, workers: int) -> float:
    shutil.rmtree(project / "build", ignore_errors=True)
    return timed([*DOIT, "-n", str(workers), "compile"], project)[0]


def _pool(project: Path) -> float:
    shutil.rmtree(project / "build", ignore_errors=True)
    started = time.perf_counter()
    with multiprocessing.Pool(2) as pool:
        pool.map(_in_a_new_interpreter, sorted((project / "cases").iterdir()), chunksize=1)
    return time.perf_counter() - started


def _in_a_new_interpreter(case: Path) -> None:
    out = case.parent.parent / "build" / case.name
    command = [sys.executable, "-m", "benchmarks.compile_one", str(case / "model.onnx"), str(out)]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(command, cwd=REPOSITORY, env=env, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main())
