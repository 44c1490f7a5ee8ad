"""A C program that was written against the libraries which edgebuild 0.1.0 exported."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.compatibility import stored
from tests.support.results import sample_inputs
from tests.support.runtimes import assert_matches_runtime

MODELS = {"digits": "digits.tflite", "memory": "model.tflite", "mobile": "model.onnx"}


def build_app(folder):
    shutil.copytree(stored.USER / "app", folder, dirs_exist_ok=True)
    subprocess.run(["cmake", "-S", ".", "-B", "out"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "out"], cwd=folder, check=True)


def run_app(folder, *words, feed=b""):
    return subprocess.check_output([folder / "out/app", *words], input=feed)


@pytest.fixture(scope="module")
def apps(rebuilt, tmp_path_factory):
    """The program's folder with the stored libraries, and with new ones exported over a copy of them."""
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    project, _ = rebuilt
    folder = tmp_path_factory.mktemp("apps")
    before, after = (shutil.copytree(project / "app", folder / name) for name in ("before", "after"))
    for name, case in stored.EXPORTS.items():
        (after / name / f"{name}.c").write_text(_first_line(before / name / f"{name}.c"))  # so none is reused
        project.edgebuild("export", case, after / name)
    build_app(before)
    build_app(after)
    return before, after


def _first_line(file):
    return file.read_text().splitlines()[0]


@pytest.mark.parametrize("name", stored.EXPORTS)
def test_both_libraries_give_the_runtimes_answers(rebuilt, apps, name):
    project, _ = rebuilt
    case = stored.EXPORTS[name]
    content = (project / "cases" / case / MODELS[name]).read_bytes()
    (samples,) = sample_inputs(project, case)
    (output,) = project.json(f"build/inspect/{case}/model.json")["outputs"]
    for folder in apps:
        answers = np.frombuffer(run_app(folder, name, feed=samples.tobytes()), samples.dtype)
        assert_matches_runtime(content, [samples], [answers.reshape(-1, *output["shape"])])


def test_the_headers_say_the_same(apps):
    before, after = apps
    assert b"without an arena: -1" in run_app(before)
    assert run_app(after) == run_app(before)


@pytest.mark.parametrize("name", stored.EXPORTS)
def test_no_macro_or_function_is_gone(apps, name):
    pattern = re.compile(rf"\b{name}_\w+", re.IGNORECASE)
    before, after = (set(pattern.findall((folder / name / f"{name}.h").read_text())) for folder in apps)
    assert f"{name}_run" in before and before <= after
