"""Bad models, data and firmware: each fails one task, with the cause, and leaves no outdated result."""

import re

import numpy as np
import pytest

from edgebuild.plan.stages import CODEGEN, COMPILE
from tests.support.images import bottleneck
from tests.support.project import REPOSITORY, small_tflite
from tests.support.random_onnx import OnnxModel, small_onnx
from tests.support.random_tflite import RandomModel
from tests.support.toolchain import installed_board


def test_bad_cases_fail_alone(project):
    model = OnnxModel()
    unsupported = model.serialize(
        model.op(
            "Multinomial", model.op("RandomNormalLike", model.input([2, 2]), name="first"), name="second"
        )
    )
    project.add_model("good")
    project.add_model("cut", content=small_tflite()[:150])
    project.add_model("noise", content=b"\xff" * 99)
    project.add_model("operator", content=unsupported)
    project.add_model("data", "data: x.npz")
    np.savez(project / "cases/data/x.npz", x=np.zeros((3, 9), np.int8))
    project.write("cases/missing/case.yml", "model: gone.onnx")
    project.write("cases/nothing/case.yml", "")
    expected = {
        "inspect:cut": "cases/cut/model.tflite: the model is truncated or corrupt",
        "inspect:noise": "cases/noise/model.onnx: not an ONNX model",
        "inspect:operator": "2 nodes cannot be built:\nnode 0 'first' (RandomNormalLike): this operator",
        "inspect:missing": "cases/missing/case.yml:1: model names 'gone.onnx', which does not exist",
        "inspect:nothing": "cases/nothing: nothing to build",
        "reference:data": "cases/data/x.npz: x: sample 0 has the shape [9]",
    }
    result = project.doit(status=1)
    assert result.failed == expected.keys()
    for task, message in expected.items():
        assert message in result.reason(task)
    assert result.reason("evaluate:cut@host") == "inspect:cut failed"
    assert {"evaluate:good@host", "compile:good@host", "firmware:data@host"} <= result.built


def test_a_failure_removes_the_old_results_downstream(project):
    project.add_model("a")
    project.doit()
    project.add_model("a", content=small_tflite()[:150])
    project.doit("inspect", status=1)
    assert sorted(project.outputs()) == ["device_types.yml", "models.yml"]


@pytest.mark.long
def test_an_image_too_large_for_its_board(project):
    installed_board("qemu-m4")
    model = RandomModel(0)
    x = model.input((1, 2100, 2100, 1))
    project.add_model("ram", "boards: [qemu-m4]", model.serialize(model.reshape(x, (1, 2100 * 2100))))
    # The weights alone just fit, so it is the linker that finds out.
    model = RandomModel(0)
    weights = model.builder.constant("w", np.zeros((8, 2**19 - 16), np.int8), 0.01)
    y = model.apply("FULLY_CONNECTED", [model.input((1, 2**19 - 16)), weights], model.value((1, 8)))
    project.add_model("flash", "boards: [qemu-m4]", model.serialize(y))
    result = project.doit("firmware", status=1)
    assert (
        "too large for qemu-m4: it overflows the 4.0 MiB of RAM by at least 236,176 bytes"
        in result.reason("firmware:ram@qemu-m4")
    )
    assert "overflows the 4.0 MiB of flash by " in result.reason("firmware:flash@qemu-m4")


@pytest.mark.long
def test_weights_beyond_the_flash_are_refused_before_they_become_text(project):
    model, width = RandomModel(0), 2**19 + 16
    weights = model.builder.constant("w", np.full((8, width), -100, np.int8), 0.01)
    y = model.apply("FULLY_CONNECTED", [model.input((1, width)), weights], model.value((1, 8)))
    project.add_model("a", "boards: [qemu-m4]", model.serialize(y))
    measuring = """import tracemalloc
tracemalloc.start()
try:
    real(job)
finally:
    print(tracemalloc.get_traced_memory()[1], file=open('peak', 'w'))"""
    project.replace_stage(CODEGEN, measuring)
    reason = project.doit("firmware", status=1).reason("codegen:a@qemu-m4")
    assert "overflows the 4.0 MiB of flash by at least" in reason
    assert int((project / "peak").read_text()) < 15 * 8 * width

    project.restore_stage()
    project.edgebuild("export", "a", "exported")
    assert (project / "exported/a.c").read_text().count("-100") >= 8 * width


def test_a_wrong_result_fails_the_task(project):
    project.add_model("a", "", small_onnx())
    project.add_model("b", content=bottleneck())
    flip_a_bit = "s/^    return 0;/((char *)NAME_output_0(arena))[2] ^= 64; return 0;/"
    edits = "\n".join(
        f"sed -i '{flip_a_bit}' NAME.c model/NAME.c 2>/dev/null".replace("NAME", name) for name in "ab"
    )
    project.wrap_tool("cc", f'{edits}\nexec $REAL "$@"')
    project.write("cases/b/case.yml", "threads: 2")  # for which the calls are in C
    result = project.doit(status=1)
    assert result.failed == {"compile:b@host", "evaluate:a@host", "evaluate:b@host"}
    assert "differs from ONNX Runtime" in result.reason("evaluate:a@host")
    assert re.search("differs from (TFLite Micro|LiteRT)", result.reason("compile:b@host"))
    assert not (project / "build/evaluate").exists()


@pytest.mark.long
def test_a_wrong_kernel_in_a_binary_is_named(project):
    project.add_model("a", "boards: []", (REPOSITORY / "cases/digits/float/digits.onnx").read_bytes())
    importing = "from edgebuild.compiler.codegen.kernels.vector import operations"
    project.replace_stage(COMPILE, f"{importing}\noperations.combined = lambda _, a, b: a + b\nreal(job)")
    assert "the first layer that differs is 'conv1.pool'" in project.doit(status=1).reason("compile:a@host")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["float/digits.onnx", "int8/digits.tflite"])
def test_the_first_layer_that_differs_is_named(project, kind):
    project.add_model("a", "platforms: []", (REPOSITORY / "cases/digits" / kind).read_bytes())
    spoil = r"s/^\(    eb_max_pool_[12](.*, \(EB_AT([0-9]*)\));\)/\1 memset(\2, 70, 8);/"
    project.wrap_tool("cc", f"sed -i '{spoil}' model/a.c 2>/dev/null\nexec $REAL \"$@\"")
    reason = project.doit(status=1).reason("evaluate:a@host")
    assert "the first layer that differs is 'conv1.pool' (max_pool)" in reason


@pytest.mark.long
def test_a_wrong_pool_of_one_dimension_is_named(project):
    m = OnnxModel()
    pooled = m.op("MaxPool", m.input([1, 2, 12]), kernel_shape=[2], strides=[2], name="pool")
    project.add_model("a", "platforms: []", m.serialize(m.op("Softmax", pooled)))
    spoil = r"s/^\(    eb_max_pool_[0-9](.*, \(EB_AT([0-9]*)\));\)/\1 memset(\2, 64, 4);/"
    project.wrap_tool("cc", f"sed -i '{spoil}' model/a.c 2>/dev/null\nexec $REAL \"$@\"")
    assert "the first layer that differs is 'pool'" in project.doit(status=1).reason("evaluate:a@host")


@pytest.mark.long
@pytest.mark.parametrize(
    ("statement", "message"), [("__builtin_trap();", "faulted"), ("for (;;) {}", "hangs")]
)
def test_a_fault_or_a_hang_fails_one_evaluation(project, statement, message):
    installed_board("qemu-m4")
    project.add_model("a", "boards: [host, qemu-m4]")
    project.wrap_tool(
        "arm-none-eabi-gcc", f'sed -i "s/^    return 0;/{statement}/" model/a.c 2>/dev/null\nexec $REAL "$@"'
    )
    result = project.doit(status=1)
    assert result.failed == {"evaluate:a@qemu-m4"}
    assert f"the firmware {message}" in result.reason("evaluate:a@qemu-m4")
