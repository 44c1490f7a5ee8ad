"""What the docs tell a user to type works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import onnx.parser
import pytest
import soundfile
import yaml

from edgebuild.project import json_schema
from edgebuild.scaffold import init_project
from tests.support.images import bottleneck
from tests.support.project import PATIENCE, REPOSITORY
from tests.support.random_onnx import OnnxModel, small_onnx

DOCS, PROGRAMS = REPOSITORY / "docs", Path(sys.executable).parent


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def type_in(commands, folder, project):
    env = {**project.env, "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_figures(text):
    return [
        re.sub(r"\d[\d,.]*", "0", " ".join(line.split())) for line in text.splitlines() if line.strip(".")
    ]


@pytest.mark.long
def test_the_tutorial(project, tmp_path):
    for file in ("float/digits.onnx", "test.npz"):
        shutil.copy(REPOSITORY / "cases/digits" / file, tmp_path)
    steps = re.findall(
        r"```sh\n(.*?)```\n\n(?:```text\n(.*?)```)?", (DOCS / "tutorial.md").read_text(), re.DOTALL
    )
    assert sum(bool(shown) for _, shown in steps) == 7
    for commands, shown in steps:
        printed = without_figures(type_in(commands, tmp_path, project))
        assert [line for line in without_figures(shown) if line not in printed] == []


def recipe(title):
    section = (DOCS / "recipes.md").read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@pytest.mark.long
def test_the_recipe_for_streaming_audio(project):
    m = OnnxModel()
    frame, state = m.input([1, 160], "frame"), m.input([1, 16], "state")
    m.op("Tanh", m.op("Add", m.op("MatMul", frame, m.weights(160, 16)), state))
    m.nodes[-1].output[0] = new = "next_state"
    correction = m.op("MatMul", new, m.constant(np.full((16, 160), 1e-3)))
    project.write("denoiser.onnx", m.serialize(m.op("Add", frame, correction), new))
    for name in ("a", "b"):
        tone = 0.5 * np.sin(np.arange(1600) * m.random.random())
        for folder, noise in (("clean", 0), ("noisy", 0.05)):
            (project / folder).mkdir(exist_ok=True)
            soundfile.write(project / f"{folder}/{name}.wav", m.random.normal(tone, noise), 16000)
    (commands,) = recipe("A streaming audio model")
    type_in(commands, project.folder, project)
    assert 10 < project.json("build/evaluate/denoiser/stm32l4r5/evaluation.json")["metrics"]["snr"] < 20
    assert "denoiser_reset" in (project / "modules/denoiser/denoiser.h").read_text()


@pytest.mark.long
def test_the_recipe_for_a_transformer(project):
    m = OnnxModel()
    x = m.op("Gather", m.weights(50, 32), m.input(["batch", "tokens"], "ids", onnx.TensorProto.INT64))
    queries, keys, values = (m.op("MatMul", x, m.weights(32, 32)) for _ in range(3))
    scores = m.op("Softmax", m.op("MatMul", queries, m.op("Transpose", keys, perm=[0, 2, 1])))
    mixed = m.op("Add", x, m.op("MatMul", scores, values))
    project.write("encoder.onnx", m.serialize(m.op("LayerNormalization", mixed, m.constant(np.ones(32)))))
    np.savez(project / "sentences.npz", ids=m.random.integers(50, size=(32, 16)))
    (commands,) = recipe("A transformer on a Raspberry Pi")
    type_in(commands, project.folder, project)
    assert project.json("build/compile/encoder/raspberry-pi-5/compile.json")["verification"]["passed"]


@pytest.mark.long
def test_the_recipe_for_a_model_that_does_not_fit(project):
    project.write("camera.tflite", bottleneck())
    failing, fitting = recipe("A model that does not fit")
    assert "over its budget of" in type_in(failing, project.folder, project)
    type_in(fitting, project.folder, project)
    assert project.json("build/codegen/camera/stm32l4r5/manifest.json")["arena"] < 20 * 1024


@pytest.mark.long
def test_the_python_example(project):
    init_project(project.folder)
    project.doit("compile:digits/float@host")
    project.write("example.py", blocks("python.md", "python")[0])
    type_in("python example.py", project.folder, project)
    assert (project / "digits.c").exists()


def test_the_manual_is_at_hand(project):
    assert project.edgebuild("docs", "docs/operators.md") == (DOCS / "operators.md").read_text()
    assert "troubleshooting" in project.edgebuild("docs")
    assert "did you mean 'recipes'" in project.edgebuild("docs", "recipe", status=1)


def test_the_model_goes_through_the_passes_as_shown(tmp_path):
    (text,) = blocks("architecture.md", "onnx")
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    command = [sys.executable, "-m", "edgebuild.compiler", tmp_path / "model.onnx"]
    stages = subprocess.check_output(command, text=True).split("\n\n")
    shown = blocks("architecture.md", "text")
    assert len(shown) > 4
    for block in shown:
        title, lines = block.strip().split("\n", 1)
        assert any(stage.startswith(title) and lines in stage for stage in stages), block


def test_the_examples_of_what_to_add_are_real_code():
    source = " ".join(" ".join(file.read_text() for file in REPOSITORY.glob("edgebuild/**/*.py")).split())
    examples = blocks("architecture.md", "python")
    assert len(examples) > 3
    assert [text for text in examples if " ".join(text.split()) not in source] == []


def test_a_new_case_takes_its_weights_along_and_overwrites_nothing(project, tmp_path):
    file = tmp_path / "my net.onnx"
    onnx.save(
        onnx.load_from_string(small_onnx()),
        file,
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    project.edgebuild("new", file, "audio/a", "--board", "HOST")
    assert "evaluate:audio/a@host" in project.doit("evaluate").built
    for name, message in [
        ("audio/a", "exists already"),
        ("audio/a/b", "inside the case"),
        ("../x", "cannot name a case"),
    ]:
        assert message in project.edgebuild("new", file, name, status=1)


@pytest.mark.parametrize(("number", "service"), [(2, "github-workflows"), (3, "gitlab-ci")])
def test_the_ci_examples(tmp_path, number, service):
    (tmp_path / "ci.yml").write_text(blocks("ci.md", "yaml")[number])
    subprocess.run(
        [PROGRAMS / "check-jsonschema", "--builtin-schema", f"vendor.{service}", tmp_path / "ci.yml"],
        check=True,
    )


def test_the_schemas_take_every_example_and_refuse_mistakes():
    validators = [
        jsonschema.Draft7Validator(json_schema.for_file(name)) for name in ("defaults", "edgebuild")
    ]
    examples = [
        text for page in DOCS.glob("*.md") for text in blocks(page.name, "yaml") if "apt-get" not in text
    ]
    assert len(examples) > 8
    for text in examples:
        assert any(each.is_valid(yaml.safe_load(text)) for each in validators), text
    for text in (
        "trails: 3",
        "trials: many",
        "quantize: {method: best}",
        "require: {host: {ram: [1]}}",
        "hosts: 3",
    ):
        assert not any(each.is_valid(yaml.safe_load(text)) for each in validators), text


def test_every_link_leads_somewhere():
    for page in (*REPOSITORY.glob("*.md"), *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else ()
            assert not anchor or anchor in (
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ), (page.name, anchor)
