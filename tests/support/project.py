"""A project in a temporary folder, built by the real doit."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil
import yaml

from edgebuild.project import layout
from edgebuild.scaffold import init_project
from tests.support.random_onnx import OnnxModel
from tests.support.random_tflite import RandomModel

REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 180


def small_tflite(seed=0, width=8):
    """An int8 dense layer: the quickest model to take through every stage."""
    model = RandomModel(seed)
    weights = model.builder.constant("w", model.random.integers(-127, 128, (3, width)).astype(np.int8), 0.004)
    x, y = model.input((1, width), scale=0.1, zero_point=3), model.value((1, 3), 0.1, -2)
    return model.serialize(model.apply("FULLY_CONNECTED", [x, weights], y))


def profile(name="net", memory=1.5, width=4):
    layers = [
        {"layer": 1, "shape_in": [[3, 2]], "shape_out": [[width]], "memory": memory, "time": 0.25},
        {"layer": 2, "shape_in": [[width]], "shape_out": [[2], []], "memory": 2, "time": 1e-05},
    ]
    content = {
        "model_name": name,
        "dtype": "torch.float32",
        "batch_size": 8,
        "layers": 2,
        "profile_data": layers,
    }
    return yaml.safe_dump(content, default_flow_style=None)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@dataclass
class Result:
    status: int
    output: str
    tasks: dict
    warnings: list

    def having(self, status):
        return {name for name, task in self.tasks.items() if task["status"] == status}

    @property
    def built(self):
        return self.having("built")

    @property
    def cached(self):
        return self.having("cached")

    @property
    def failed(self):
        return self.having("failed")

    def reason(self, task):
        return self.tasks[task]["reason"]


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = []  # of its commands, such as one that enters a namespace
        self.env = {**os.environ, "EDGEBUILD_TEST_PROJECT": str(folder), "PYTHONUNBUFFERED": ""}
        # This checkout's code, whichever is installed.
        self.env["PYTHONPATH"] = ":".join(filter(None, (os.environ.get("PYTHONPATH"), str(REPOSITORY))))
        for name in (
            "GITHUB_STEP_SUMMARY",
            "RIOTBASE",
            "EMULATE",
            "PORT",
            "IOT_LAB_FRONTEND_FQDN",
            "COMPILER_BIN_DIR",
            "COMPILER_BIN",
        ):  # the developer's own boards
            self.env.pop(name, None)
        init_project(folder, samples=False)

    def __truediv__(self, path):
        return self.folder / path

    def write(self, path, content):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def json(self, path):
        return json.loads((self.folder / path).read_text())

    def add_model(self, case, settings="", content=None):
        content = small_tflite() if content is None else content
        if settings:
            self.write(f"cases/{case}/case.yml", settings)
        return self.write(f"cases/{case}/model.{'tflite' if content[4:8] == b'TFL3' else 'onnx'}", content)

    def add_model_with_weights(self, case, settings):
        """An ONNX model whose 4 x 4 floats are in w.bin."""
        model = OnnxModel()
        proto = model.proto(model.op("MatMul", model.input([1, 4]), model.constant(np.ones((4, 4)))))
        file = self.write(f"cases/{case}/case.yml", settings).with_name("m.onnx")
        onnx.save(proto, file, save_as_external_data=True, location="w.bin", size_threshold=0)
        return file

    def add_profile(self, case, **options):
        return self.write(f"cases/{case}/profiler_results.yml", profile(**{"name": case, **options}))

    def extend_dodo(self, code):
        self.write("dodo.py", (self.folder / "dodo.py").read_text() + code)

    def wrap_tool(self, name, script):
        """Puts a shell script in front of a program; $REAL is the program."""
        file = self.write(f"bin/{name}", f"#!/bin/sh\nREAL={shutil.which(name)}\n{script}\n")
        file.chmod(0o755)
        self.env["PATH"] = f"{file.parent}:{os.environ['PATH']}"

    def replace_stage(self, stage, code):
        """Runs `code` in the workers in place of a stage's function; `real(job)` is that function."""
        module, _, function = stage.function.partition(":")
        body = "".join(f"    {line}\n" for line in code.splitlines())
        self.write(
            "hooks/sitecustomize.py",
            f"import os, signal, sys, time\nimport {module} as module\nreal = module.{function}\n"
            f"def stand_in(job):\n{body}module.{function} = stand_in\n",
        )
        self.import_first_from("hooks")

    def restore_stage(self):
        (self.folder / "hooks/sitecustomize.py").unlink()

    def import_first_from(self, folder):
        """Puts a folder of the project at the front of Python's path."""
        self.env["PYTHONPATH"] = f"{self.folder / folder}:{self.env['PYTHONPATH']}"

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "doit", *arguments],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options},
            text=True,
            start_new_session=True,
        )

    def finish(self, process, status=None):
        output, _ = process.communicate(timeout=PATIENCE)
        assert "Traceback" not in output, output
        assert status is None or process.returncode == status, output
        report = self.folder / "build/report.json"
        found = self.json(report) if report.exists() else {"tasks": [], "warnings": []}
        tasks = {task["name"]: task for task in found["tasks"]}
        return Result(process.returncode, output, tasks, found["warnings"])

    def doit(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def edgebuild(self, *arguments, status=0):
        """The output of the `edgebuild` command, with that on standard error after it."""
        command = [Path(sys.executable).with_name("edgebuild"), *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=PATIENCE
        )
        output = done.stdout + done.stderr
        assert "Traceback" not in output and done.returncode == status, output
        return output

    def processes(self):
        """Every living process that descends from one of this project's commands."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("EDGEBUILD_TEST_PROJECT") == str(self.folder):
                    found.append(process)
        return found

    def stop_all(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def outputs_on_disk(self):
        for file in (self.folder / "build").rglob("*"):
            name = file.relative_to(self.folder / "build")
            if (
                file.is_file()
                and name.parts[0] not in (".edgebuild", "logs", "scratch")
                and not file.name.startswith(("report.", "junit.xml"))
            ):
                yield str(name)

    def outputs(self):
        """The content of every result, less dates and measured times."""
        return {name: _without_times(self.folder / "build" / name) for name in self.outputs_on_disk()}

    def bytes(self):
        return {name: (self.folder / "build" / name).read_bytes() for name in self.outputs_on_disk()}

    def worker_of(self, task):
        """The cluster's worker that ran it, if one did."""
        first = (self / layout.log_path(task)).read_text().partition("\n")[0]
        return first.removeprefix("ran on the worker ") if first.startswith("ran on ") else None

    def clone(self, name):
        """All but the build folder, in a folder beside this one."""
        other = Project(self.folder.parent / name)
        ignore = shutil.ignore_patterns(layout.BUILD)
        shutil.copytree(self.folder, other.folder, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        other.env = {**self.env, "EDGEBUILD_TEST_PROJECT": str(other.folder)}
        return other

    def clean_build(self, folder):
        """The same cases, built from nothing in another place."""
        other = Project(folder)
        shutil.copytree(self.folder / "cases", folder / "cases", dirs_exist_ok=True)
        other.doit(status=None)
        return other


def _without_times(file):
    if file.name != "evaluation.json":
        return file.read_bytes()
    record = json.loads(file.read_text())
    del record["datetime"]
    if record["timing"] == "measured":
        del record["trials_record"]["usec"], record["trials_stats_in_usec"]
    return record
