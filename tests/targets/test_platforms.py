"""The platforms that a project declares."""

import pytest

from tests.support.random_onnx import small_onnx


@pytest.mark.parametrize(
    ("entry", "message"),
    [("cpu: cortex-a722", "did you mean 'cortex-a72"), ("features: +nene", "feature '+nene'")],
)
@pytest.mark.long
def test_what_llvm_does_not_know_is_refused(project, entry, message):
    project.write("edgebuild.yml", f"platforms:\n  linux-arm64: {{{entry}}}")
    project.add_model("a", "platforms: linux-arm64\nboards: []", small_onnx())
    assert message in project.doit(status=1).reason("compile:a@linux-arm64")
