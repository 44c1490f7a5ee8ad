"""After random edits of all that the reports show, and runs of some tasks, they equal a clean build's."""

import random
import shutil

import numpy as np
import pytest

from tests.support.networks import three_layers
from tests.support.project import profile
from tests.support.random_onnx import small_onnx
from tests.support.reports import page_data, reports_without_times

PROJECT = """
platforms:
  chip: {command: [cp, '{model}', '{out}/net.bin'], outputs: [net.bin]}
device_types:
  pi: {mem_MB: 1024, bw_Mbps: 100}
hosts: {pi: [one, two]}
"""
MODELS = {
    "model.tflite": [three_layers(8), three_layers(40), three_layers(40, "renamed"), b"torn"],
    "model.onnx": [small_onnx(0), small_onnx(1), b"torn"],
}
# The first value of each is the one that a case starts with. None leaves the key out.
SETTINGS = {
    "boards": ["[qemu-m4]", "[qemu-m4, qemu-m3]", "[qemu-m3]"],
    "platforms": ["[chip]", "[]"],
    "require": [None, "{ram: 1}", "{flash: 1 MiB}", "{accuracy: 1%}"],
    "regression": [None, "off"],
    "trials": ["1", "2", "many"],
    "schedule": ["yes", "no"],
}
ONNX_SETTINGS = {"quantize": ["../../data.npz", None], "data": ["../../data.npz", None]}
DEFAULTS = ["", "require: {qemu-m3: {ram: 1}}", "require: {flash: 1 MiB}"]
SELECTIONS = [("inspect",), ("firmware",), ("evaluate",), ("quantize",), ("schedule",), ("baseline",)]


class Cases:
    """A case for each kind of model, and the edits to them."""

    def __init__(self, project, seed):
        self.project = project
        self.chance = random.Random(seed)
        self.names = {"model.tflite": "a", "model.onnx": "b"}
        self.choices = {"model.tflite": SETTINGS, "model.onnx": SETTINGS | ONNX_SETTINGS}
        self.settings = {
            file: {key: values[0] for key, values in choices.items()}
            for file, choices in self.choices.items()
        }
        project.write("edgebuild.yml", PROJECT)
        samples = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
        np.savez(project / "data.npz", x=samples, y=np.arange(12) % 3)
        for file, name in self.names.items():
            project.write(f"cases/{name}/{file}", MODELS[file][0])
            project.write(f"cases/{name}/pi.yml", profile(file))
            self.save(file)

    def save(self, file):
        lines = [f"{key}: {value}\n" for key, value in self.settings[file].items() if value]
        self.project.write(f"cases/{self.names[file]}/case.yml", "".join(lines) + "profiles: {pi.yml: pi}")

    def edit(self):
        """Makes one edit, and says which."""
        file = self.chance.choice(list(self.names))
        folder = self.project / "cases" / self.names[file]
        kind = self.chance.choice(
            [*self.choices[file], "model", "model", "rename", "defaults", "run", "damage"]
        )
        if kind == "model":
            (folder / file).write_bytes(self.chance.choice(MODELS[file]))
        elif kind == "rename":
            self.names[file] += "x"
            folder.rename(folder.with_name(self.names[file]))
        elif kind == "defaults":
            self.project.write("cases/defaults.yml", self.chance.choice(DEFAULTS))
        elif kind == "run":
            self.project.doit(*self.chance.choice(SELECTIONS), status=None)
        elif kind == "damage":
            files = sorted((self.project / "build").glob("[!.]*/**/*.json"))
            self.chance.choice([*files, self.project / "build/report.md"]).write_text("{}")
        else:
            others = [value for value in self.choices[file][kind] if value != self.settings[file][kind]]
            self.settings[file][kind] = self.chance.choice(others)
            self.save(file)
        return f"{kind} of {self.names[file]}"


@pytest.mark.parametrize(
    ("seed", "rounds"), [(0, 1), *(pytest.param(seed, 5, marks=pytest.mark.long) for seed in range(1, 9))]
)
def test_reports_equal_those_of_a_clean_build(project, seed, rounds):
    cases = Cases(project, seed)
    project.doit("baseline")
    project.doit()
    assert set(page_data(project)["cases"]["b"]) == {"quantize", "schedule"}
    edits = []
    for _ in range(rounds):
        edits += [cases.edit() for _ in range(4)]
        project.doit(status=None)
        clean = project.clone("clean")
        clean.doit(status=None)
        expected = reports_without_times(clean)
        assert reports_without_times(project) == expected, edits
        project.doit(status=None)
        assert reports_without_times(project) == expected, edits
        shutil.rmtree(clean.folder)
