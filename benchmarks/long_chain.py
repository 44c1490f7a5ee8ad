"""The time to read a model and generate its C, for chains of 200 and of 2,000 nodes."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.projects import verdict
from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from edgebuild.table import align

CHAINS = {
    "dense layers": ("MatMul", "Relu"),
    "elementwise": ("Add", "Tanh", "Mul", "Sigmoid"),
    "formulas": ("Erf", "PRelu", "Softsign", "Neg"),
    "residual blocks": ("MatMul", "Gelu", "MatMul", "Sum"),
}


def chain(kinds: tuple[str, ...], count: int) -> onnx.ModelProto:
    random, nodes, weights = np.random.default_rng(0), [], []
    for number in range(count):
        kind, inputs = kinds[number % len(kinds)], [f"v{number}"]
        if kind in ("MatMul", "Add", "Mul", "PRelu"):
            values = random.normal(0, 0.25, (16, 16) if kind == "MatMul" else 16).astype(np.float32)
            weights.append(numpy_helper.from_array(values, f"w{number}"))
            inputs.append(f"w{number}")
        if kind == "Sum":
            inputs.append(f"v{number - 3}")
        nodes.append(helper.make_node(kind, inputs, [f"v{number + 1}"]))
    ends = [[helper.make_tensor_value_info(f"v{at}", onnx.TensorProto.FLOAT, [1, 16])] for at in (0, count)]
    graph = helper.make_graph(nodes, "chain", ends[0], ends[1], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def seconds(model: onnx.ModelProto) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.onnx")
        onnx.save(model, path)
        started = time.perf_counter()
        generate(load_model(path), "chain", "cortex-m4")
        return time.perf_counter() - started


def main() -> int:
    rows, verdicts = [["Chain", "200 nodes", "2,000 nodes"]], []
    for name, kinds in CHAINS.items():
        seconds(chain(kinds, 40))  # so that no import is counted
        short, long = (min(seconds(chain(kinds, count)) for _ in range(2)) for count in (200, 2000))
        rows.append([name, f"{short:.2f} s", f"{long:.2f} s"])
        verdicts.append(f"{name}, 2,000 nodes over 200: {verdict(long / short, 12)}")
    print(*align(rows, "<>>"), "", *verdicts, sep="\n")
    return int(any("MISSED" in line for line in verdicts))


if __name__ == "__main__":
    sys.exit(main())
