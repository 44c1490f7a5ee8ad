"""Makes the stored project: `python -m tests.compatibility.record CHECKOUT`, with the release in CHECKOUT."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests.compatibility import stored
from tests.support import tflite_layers
from tests.support.networks import mobile_net, three_layers

CONFIG = b"""\
cache: cache
device_types: {pi: {mem_MB: 64, bw_Mbps: 1000}}
hosts: {pi: [a, b]}
platforms: {host: {cpu: x86-64}}  # so that any such processor can load the stored libraries
"""
SAMPLES = 40
ON_ONE_BOARD = b"boards: [qemu-m4]\nplatforms: []\n"
FILES = {
    "edgebuild.yml": CONFIG,
    # Wide enough for another release of the C compiler.
    "cases/defaults.yml": b"regression: 30%\ntrials: 2\nschedule: false\n",
    "cases/digits/defaults.yml": b"name: digits\nboards: [qemu-m4]\ndata: test.npz\n",
    "cases/digits/profile/case.yml": b"schedule: true\nprofiles: {profiler_results.yml: pi}\n",
    "cases/digits/quantized/case.yml": b"model: ../float/digits.onnx\nquantize: ../test.npz\nplatforms: []\n",
    "cases/layers/case.yml": ON_ONE_BOARD,
    "cases/layers/model.tflite": three_layers(16),
    "cases/memory/case.yml": ON_ONE_BOARD,
    "cases/memory/model.tflite": tflite_layers.layer("lstm", 0, "int8"),
    "cases/mobile/case.yml": ON_ONE_BOARD,
    "cases/mobile/model.onnx": mobile_net(),
}


def build(checkout, folder):
    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        return subprocess.check_output(words, cwd=folder, env=environment)

    edgebuild = Path(sys.executable).with_name("edgebuild")
    run(edgebuild, "init")
    for name, content in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    data = dict(np.load(folder / "cases/digits/test.npz"))
    np.savez(folder / "cases/digits/test.npz", x=data["x"][:SAMPLES], y=data["y"][:SAMPLES])
    run(sys.executable, "-m", "doit", "baseline")
    for name, case in stored.EXPORTS.items():
        run(edgebuild, "export", case, f"app/{name}")
    run(sys.executable, "-m", "doit")
    (folder / "script.json").write_bytes(run(sys.executable, stored.USER / "script.py"))
    (folder / "interface.json").write_bytes(run(sys.executable, stored.HERE / "interface.py"))


def forget_this_machine(folder):
    """Drops what names the places of the project, the checkout, Python and the C library's sources."""
    for name in ("build/logs", "cache/edgebuild-1/firmware", *folder.rglob("__pycache__")):
        shutil.rmtree(folder / name)
    for file in list(folder.glob("build/firmware/**/firmware.*")):
        file.unlink()
    with contextlib.closing(sqlite3.connect(folder / stored.STATE, isolation_level=None)) as state:
        state.execute("DELETE FROM digests WHERE key LIKE '/%'")
        state.execute("VACUUM")


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary)
        build(Path(sys.argv[1]).resolve(), project)
        forget_this_machine(project)
        with tarfile.open(stored.ARCHIVE, "w:xz") as archive:
            for path in sorted(project.iterdir()):
                archive.add(path, path.name, filter=without_owner)
