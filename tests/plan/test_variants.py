"""`variants` and `matrix`, and the steps that their cases share."""

import numpy as np
import pytest

from edgebuild.project.discovery import discover
from tests.support.networks import three_layers
from tests.support.project import small_tflite


def test_a_matrix_builds_what_its_cases_share_once(project):
    project.add_model("kws", "platforms: []\nmatrix: {optimize: [speed, ram]}")
    result = project.doit()
    assert {name for name in result.tasks if name.startswith("evaluate")} == {
        "evaluate:kws+speed@host",
        "evaluate:kws+ram@host",
    }
    for stage in ("inspect", "reference"):
        assert sorted(result.tasks[f"{stage}:kws+{goal}"]["status"] for goal in ("speed", "ram")) == [
            "built",
            "cached",
        ]

    project.write("cases/kws/case.yml", "platforms: []\nmatrix: {optimize: [flash, speed, ram]}")
    result = project.doit()
    assert result.cached == {"inspect:kws+flash", "reference:kws+flash"}
    assert result.built == {f"{stage}:kws+flash@host" for stage in ("codegen", "firmware", "evaluate")}

    project.write("cases/kws/case.yml", "matrix: {optimize: [sped]}")
    assert "case.yml:1: unknown goal 'sped'" in project.doit("evaluate:kws+ram@host", status=1).output
    assert not (project / "build/evaluate/kws+ram").exists()
    project.write("cases/kws/case.yml", "platforms: []\nmatrix: {optimize: [speed, ram, flash]}")
    assert not project.doit().built

    project.add_model("kws", content=small_tflite(1))
    assert len([name for name in project.doit().built if name.startswith("reference")]) == 1


def test_a_copied_step_names_its_own_files(project):
    settings = "platforms: []\nquantize: x.npy\nvariants: {tight: {require: {ram: 1}}, float: {quantize: no}}"
    project.add_model("é m", settings, three_layers(8))
    np.save(project / "cases/é m/x.npy", np.random.default_rng(0).normal(size=(16, 16)))
    result = project.doit(status=1)
    assert result.failed == {"check:é m+tight@host"}
    for task in ("quantize:é m{}", "evaluate:é m{}@host"):
        assert sorted(result.tasks[task.format(name)]["status"] for name in ("", "+tight")) == [
            "built",
            "cached",
        ]
    assert result.tasks["reference:é m+float"]["status"] == "built"
    for case in ("é m", "é m+tight"):
        path = project.json(f"build/evaluate/{case}/host/evaluation.json")["model_path"]
        assert path == f"build/quantize/{case}/e_m.tflite"
        assert f"build/quantize/{case}\n" in (project / f"build/quantize/{case}/e_m.yaml").read_text()


def found(project, settings):
    project.add_model("m", settings)
    project.write("cases/m/x.npy", b"")
    return discover(str(project / "cases"))


def test_names_and_values(project):
    matrix = "matrix: {boards: [[host], [qemu-m0, qemu-m4]], quantize.weights: [int8, int4]}"
    cases = {case.name: case.settings for case in found(project, f"quantize: x.npy\n{matrix}").cases}
    assert list(cases) == [
        f"m+{boards}-{bits}" for boards in ("host", "qemu-m0_qemu-m4") for bits in ("int8", "int4")
    ]
    assert (
        cases["m+host-int4"].quantize["weights"] == "int4" and "calibration" in cases["m+host-int4"].quantize
    )
    named = found(project, "matrix: {quantize: {float: no, int8: x.npy}}\nvariants: {few: {trials: 1}}")
    assert [case.name for case in named.cases] == ["m+float", "m+int8", "m+few"]


def test_variants_may_each_name_a_model(project):
    project.write("cases/m/other.tflite", small_tflite(1))
    result = found(project, "matrix: {model: [model.tflite, other.tflite]}")
    assert len(result.cases) == 2 and not result.warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("matrix: {optimise: [ram]}", "unknown key 'optimise'; did you mean 'optimize'?"),
        ("matrix: {optimize: ram}", "must be a list of values"),
        ("matrix: {optimize: [ram, ram]}", "gives two variants 'ram'"),
        ("variants: {a/b: {}}", "must be a name of letters"),
        ("variants: {a: {matrix: {}}}", "unknown key 'matrix'"),
        ("variants: {ram: {}}\nmatrix: {optimize: [ram]}", "there would be two cases m+ram"),
    ],
)
def test_what_is_refused(project, settings, message):
    (broken,) = found(project, settings).broken
    assert message in broken.problem


def test_a_huge_matrix_is_refused_without_being_expanded(project):
    values = list(range(1, 2001))
    (broken,) = found(project, f"matrix: {{trials: {values}, seed: {values}, timeout: {values}}}").broken
    assert "makes 8,000,000,000 variants, over the limit of 256" in broken.problem
