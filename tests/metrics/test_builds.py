"""Metrics and the project's own functions, from recordings to the gate, by the real doit."""

import numpy as np
import pytest
import soundfile
from sklearn.metrics import mean_absolute_error

from tests.support.random_onnx import OnnxModel
from tests.support.reports import page_data, rows_in

FUNCTIONS = """\
from helper import GAIN

def loudness(sound, rate):
    return GAIN * abs(sound).reshape(4, -1).mean(1) * rate / 8000
"""
SCORES = """\
def largest_miss(labels, outputs):
    return abs(outputs[:, 0] - labels).max()
"""
DECLARATIONS = """\
transforms: {loudness: code/features.py:loudness}
metrics: {miss: {function: code/scores.py:largest_miss, better: lower}}
"""


def projection(keeps_low):
    """Returns an autoencoder of 16 samples that keeps either the slow waves or the fast ones."""
    m = OnnxModel()
    waves = np.cos(np.pi * np.outer(np.arange(16) + 0.5, np.arange(16)) / 16) / 8**0.5
    waves[:, 0] /= 2**0.5
    kept = waves[:, :8] if keeps_low else waves[:, 8:]
    return m.serialize(m.op("MatMul", m.op("MatMul", m.input([1, 16]), m.constant(kept)), m.constant(kept.T)))


def write_clips(project, case):
    random = np.random.default_rng(0)
    for folder, hertz in (("normal", 300), ("anomaly", 3200)):
        (project / f"cases/{case}/clips/{folder}").mkdir(parents=True)
        for number in range(5):
            sound = random.uniform(0.3, 0.6) * np.sin(2 * np.pi * hertz * np.arange(64) / 8000 + number)
            soundfile.write(project / f"cases/{case}/clips/{folder}/{number}.wav", sound, 8000)


def test_a_folder_of_sounds_is_gated_by_auc(project):
    settings = "data: {path: clips, stride: 1 ms}\nmetrics: [auc]\nrequire: {auc: 0.9}\nplatforms: []"
    project.add_model("m", settings, projection(keeps_low=True))
    write_clips(project, "m")
    result = project.doit("baseline")
    assert "its error is taken for the score of an anomaly" in result.output
    evaluation = project.json("build/evaluate/m/host/evaluation.json")
    assert evaluation["metrics"] == {"auc": 1} and evaluation["verification"]["samples"] == 70
    assert project.doit().built == {"check:m@host", "models", "device_types"}

    project.add_model("m", settings, projection(keeps_low=False))
    reason = project.doit(status=1).reason("check:m@host")
    assert "auc is 0.0000, under its budget of 0.9000" in reason and "auc regressed from 1.0000" in reason
    assert float(rows_in(project)["m", "host"]["auc_baseline"]) == 1
    assert "AUC" in page_data(project)["figures"]


def add_own_functions(project):
    m = OnnxModel()
    content = m.serialize(m.op("MatMul", m.input([1, 4]), m.constant(np.ones((4, 1)))))
    project.write("edgebuild.yml", DECLARATIONS)
    project.write("code/features.py", FUNCTIONS)
    project.write("code/helper.py", "GAIN = 1\n")
    project.write("code/scores.py", SCORES)
    project.write("cases/defaults.yml", "platforms: []")
    project.add_model("own", "data: {path: clips, transform: loudness}\nmetrics: [mae, miss]", content)
    project.add_model("other", content=content)
    write_clips(project, "own")


def test_editing_the_users_code_rebuilds_just_what_depends_on_it(project):
    add_own_functions(project)
    project.doit("-n", "1")
    files = sorted((project / "cases/own/clips").glob("*/*.wav"))
    sums = np.array([4 * np.abs(soundfile.read(file)[0]).mean() for file in files])
    labels = np.repeat([0, 1], 5)

    def metrics():
        return project.json("build/evaluate/own/host/evaluation.json")["metrics"]

    assert metrics() == pytest.approx(
        {"mae": mean_absolute_error(labels, sums), "miss": abs(sums - labels).max()}
    )
    project.write("code/helper.py", "GAIN = 2\n")
    assert project.doit().built == {"reference:own", "evaluate:own@host"}
    assert metrics()["mae"] == pytest.approx(mean_absolute_error(labels, 2 * sums))
    project.write("code/scores.py", SCORES.replace(".max()", ".min()"))
    project.write(
        "cases/own/case.yml", (project / "cases/own/case.yml").read_text() + "\nrequire: {miss: 0.01}"
    )
    result = project.doit(status=1)
    assert result.built == {"evaluate:own@host"} and "over its budget of 0.01" in result.reason(
        "check:own@host"
    )

    project.write("code/features.py", FUNCTIONS.replace("reshape(4", "reshape(5"))
    reason = project.doit(status=1).reason("reference:own")
    assert reason.startswith(
        "code/features.py:4: the transform loudness failed on cases/own/clips/anomaly/0.wav"
    )


@pytest.mark.long
def test_the_users_code_is_part_of_a_cache_key(project, tmp_path_factory):
    add_own_functions(project)
    project.env["EDGEBUILD_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    project.doit()
    project.write("code/helper.py", "GAIN = 2\n")
    assert project.doit().built == {"reference:own", "evaluate:own@host"}
    project.write("code/helper.py", "GAIN = 1\n")
    assert project.doit().cached == {"reference:own", "evaluate:own@host"}


def test_a_streaming_model_starts_anew_with_each_file(project):
    m = OnnxModel()
    total = m.op("Add", m.input([1, 1], "sum"), m.op("ReduceSum", m.input([1, 8], "x")))
    settings = (
        f"state: {{sum: {total}}}\ndata: {{path: clips, stride: 8, pool: last}}\nmetrics: mae\nplatforms: []"
    )
    project.add_model("m", settings, m.serialize(m.op("Neg", total), total))
    write_clips(project, "m")
    assert "keeps state" not in project.doit().output
    sums = [-soundfile.read(file)[0].sum() for file in sorted((project / "cases/m/clips").glob("*/*.wav"))]
    found = project.json("build/evaluate/m/host/evaluation.json")["metrics"]["mae"]
    assert found == pytest.approx(mean_absolute_error(np.repeat([0, 1], 5), sums), abs=1e-5)
