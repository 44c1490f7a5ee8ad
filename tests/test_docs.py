"""What the docs tell a user to type works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import onnx
import onnx.parser
import pytest
import yaml

from edgebuild.project import json_schema
from tests.support.project import PATIENCE, REPOSITORY
from tests.support.random_onnx import small_onnx

DOCS, PROGRAMS = REPOSITORY / "docs", Path(sys.executable).parent


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_tutorial(project, tmp_path):
    for file in ("float/digits.onnx", "test.npz"):
        shutil.copy(REPOSITORY / "cases/digits" / file, tmp_path)
    env, printed = {**project.env, "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}, []
    for commands in blocks("tutorial.md", "sh"):
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr
        printed.append(done.stdout)
    assert "accuracy 98.9% to" in printed[1] and "the layers that grew most" in printed[3]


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
        "require: {host: {rom: 1}}",
        "hosts: 3",
    ):
        assert not any(each.is_valid(yaml.safe_load(text)) for each in validators), text


def test_every_link_leads_somewhere():
    for page in (REPOSITORY / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else ()
            assert not anchor or anchor in (
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ), (page.name, anchor)
