"""Firmware is made from the manifest's facts, which must be those of the C."""

from edgebuild.boards.harness_files import ModelCode
from tests.support.random_onnx import OnnxModel

LAYER = "größe */ 1?"  # which no comment in C can hold


def test_the_manifest_agrees_with_the_header_and_names_layers_as_the_model_does(project):
    model = OnnxModel()
    product = model.op("MatMul", model.input([1, 64]), model.constant([[1.0] * 64] * 64))
    proto = model.proto(model.op("Add", product, model.input([1, 64])))
    proto.graph.node[0].name = LAYER
    project.add_model("a", "boards: [host]", proto.SerializeToString())
    project.doit("firmware")

    manifest = project.json("build/codegen/a/host/manifest.json")
    header = (project / "build/codegen/a/host/a.h").read_text()
    sizes = ModelCode("a", header="", source="", manifest=manifest).sizes
    assert sizes == ModelCode("a", header, source="").sizes
    assert (sizes.input_count, sizes.output_count) == (2, 1)
    assert [tensor["shape"] for tensor in manifest["inputs"]] == [[1, 64], [1, 64]]

    largest = project.json("build/firmware/a/host/memory.json")["flash"]["largest"][0]
    assert (largest["part"], largest["bytes"], largest["layer"]) == ("weights", 64 * 64 * 4, LAYER)
