"""Free axes and signatures of TFLite files."""

import numpy as np
import pytest

import edgebuild
from edgebuild.compiler.frontends.tflite.builder import TFLiteBuilder
from edgebuild.compiler.load import load_model
from edgebuild.errors import InputError


def mean_over_time():
    """Returns a model whose batch and time axes are free."""
    builder = TFLiteBuilder()
    x = builder.free_axes(builder.tensor("serving_default_steps:0", (1, 1, 3)), 0, 1)
    positive = builder.operator("RELU", [x], builder.free_axes(builder.tensor("relu", (1, 1, 3)), 0, 1))
    axis = builder.constant("axis", np.int32([1]))
    y = builder.operator("MEAN", [positive, axis], builder.free_axes(builder.tensor("Call:0", (1, 3)), 0))
    builder.signature("serving_default", {"steps": x}, {"mean": y})
    return builder.serialize()


def two_signatures():
    builder = TFLiteBuilder()
    for key, kind in (("add", "ADD"), ("serve", "SUB")):
        left, right = (builder.tensor(f"{key}_{name}:0", (1, 2)) for name in ("left", "right"))
        y = builder.operator(kind, [left, right], builder.tensor(f"{key}:0", (1, 2)))
        builder.signature(key, {"right": right, "left": left}, {"result": y})
    return builder.serialize()


def test_free_axes_are_announced_until_shapes_sets_them(project):
    project.add_model("a", "", mean_over_time())
    assert "has free axes, and is built as [1, 1, 3]" in " ".join(project.doit("inspect").output.split())

    project.add_model("a", "shapes: {steps: [1, 20, 3]}", mean_over_time())
    assert "free axes" not in project.doit().output
    x = np.random.default_rng(0).normal(size=(1, 20, 3)).astype(np.float32)
    model = edgebuild.load(project / "build/compile/a/host")
    np.testing.assert_allclose(model(x), np.maximum(x, 0).mean(1), rtol=1e-5)


@pytest.mark.parametrize("key", ["0", "steps", "serving_default_steps:0"])
def test_shapes_takes_a_position_or_either_name(tmp_path, key):
    (path := tmp_path / "m.tflite").write_bytes(mean_over_time())
    assert load_model(path, shapes={key: [2, 5, 3]}).outputs[0].shape == (2, 3)
    with pytest.raises(InputError, match=r"is \[\?, \?, 3\], which \[1, 5, 4\] in `shapes` does not fit"):
        load_model(path, shapes={key: [1, 5, 4]})


@pytest.mark.long
def test_a_signature_is_chosen_and_names_the_tensors(project):
    project.add_model("a", "", two_signatures())
    assert "choose one with `signature`" in " ".join(project.doit("inspect").output.split())
    project.add_model("a", "signature: srve", two_signatures())
    assert "did you mean 'serve'?" in project.doit("inspect", status=1).reason("inspect:a")

    project.add_model("a", "signature: serve\ndata: x.npz", two_signatures())
    left, right = np.float32([[5, 7]]), np.float32([[1, 2]])
    np.savez(project / "cases/a/x.npz", left=left, **{"serve_right:0": right})
    project.doit()
    np.testing.assert_array_equal(
        np.load(project / "build/evaluate/a/host/outputs.npz")["output_0"], [[4, 5]]
    )
    model = edgebuild.load(project / "build/compile/a/host")
    assert [tensor["name"] for tensor in model.outputs] == ["result"]
    np.testing.assert_array_equal(model(left=left, right=right), [[4, 5]])
    np.testing.assert_array_equal(model(**{"serve_left:0": left, "serve_right:0": right}), [[4, 5]])
