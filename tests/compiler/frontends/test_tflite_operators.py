"""Each further TFLite operator: int8 against TFLite Micro bit for bit, and float against LiteRT."""

import numpy as np
import pytest

import edgebuild
from edgebuild.compiler.ir.interpreter import run_graph
from edgebuild.compiler.reference.runtimes import reference_runtime
from tests.support import tflite_layers
from tests.support.toolchain import Subject

KINDS = [
    *((kind, dtype) for kind in tflite_layers.BOTH for dtype in ("int8", "float32")),
    *((kind, "float32") for kind in tflite_layers.FLOAT_ONLY),
    *((kind, "hybrid") for kind in tflite_layers.HYBRID),
]
BOARDS = ("qemu-m4", "qemu-m0", "qemu-m55", "qemu-rv32")


@pytest.mark.parametrize(("kind", "dtype"), KINDS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 8))])
def test_generated_code(tmp_path, kind, dtype, seed):
    subject = Subject(tmp_path, tflite_layers.layer(kind, seed, dtype), count=6)
    if seed % 2:
        subject.on_board(BOARDS[seed // 2], exact=dtype == "int8")
    else:
        subject.sanitized(exact=dtype == "int8")


@pytest.mark.parametrize("kind", [kind for kind in tflite_layers.BOTH if kind not in ("lstm", "svdf")])
@pytest.mark.long
def test_the_arithmetic_on_many_more(tmp_path, kind):
    for seed in range(100, 130):
        subject = Subject(tmp_path, tflite_layers.layer(kind, seed, "int8"), count=6)
        samples = subject.samples
        results = [run_graph(subject.graph, [array[row] for array in samples.inputs]) for row in range(6)]
        subject.compare([np.stack(column) for column in zip(*results, strict=True)], exact=True)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["lstm", "svdf"])
def test_state_is_kept_and_reset(project, tmp_path, kind):
    for seed in range(20):
        subject = Subject(tmp_path, content := tflite_layers.layer(kind, seed, "int8"))
        runtime, x = reference_runtime(str(subject.path), subject.graph), subject.samples.inputs[0][3]
        first, second = runtime.run([np.stack([x, x])]).values[0]
        if not np.array_equal(first, second):
            break
    assert not np.array_equal(first, second)

    project.add_model("m", "boards: [qemu-m4]\ndata: x.npz\ntrials: 7", content)
    np.savez(project / "cases/m/x.npz", x=np.stack([x] * 3))
    project.doit("evaluate", "compile", "operators", "profile")
    np.testing.assert_array_equal(
        np.load(project / "build/evaluate/m/qemu-m4/outputs.npz")["output_0"][:2], [first, second]
    )
    assert "#define M_STATE_BYTES 0" not in (project / "build/codegen/m/qemu-m4/m.h").read_text()

    model = edgebuild.load(project / "build/compile/m/host")
    np.testing.assert_array_equal([model(x), model(x)], [first, second])
    model.reset()
    np.testing.assert_array_equal(model(x), first)
