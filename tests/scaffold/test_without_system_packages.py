"""`pip install 'edgebuild[toolchain]'` into a new environment, with nothing else on PATH but a shell."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.networks import mobile_net, three_layers
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.long


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_from_the_install_to_verified_figures(tmp_path, source):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, REPOSITORY], check=True)
        wanted = f"{next(tmp_path.glob('*.whl'))}[toolchain]"
    else:
        wanted = f"edgebuild[toolchain] @ git+file://localhost{REPOSITORY}"  # older pips need a host
    programs = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", wanted], check=True)
    (programs / "sh").symlink_to(shutil.which("sh"))
    project = tmp_path / "project"
    project.mkdir()
    (project / "kws.tflite").write_bytes(three_layers(64))
    (project / "real.onnx").write_bytes(mobile_net())

    def run(line):
        env = {"PATH": str(programs), "HOME": os.environ["HOME"]}
        done = subprocess.run(["sh", "-ec", line], cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("edgebuild init; edgebuild new kws.tflite kws --board stm32l4r5")
    run("edgebuild new real.onnx --board stm32g0b1 --board stm32u575 --board stm32h7a3")
    run("echo 'platforms: [linux-x86_64, raspberry-pi-5, linux-armv7, linux-riscv64]' >> cases/real/case.yml")
    run("echo 'threads: 2' >> cases/real/case.yml")
    run("doit compile firmware 'evaluate:*@stm32*' 'evaluate:*@host'")
    for result in ("kws/stm32l4r5", "real/stm32g0b1", "real/stm32h7a3", "digits/float/host"):
        record = json.loads((project / "build/evaluate" / result / "evaluation.json").read_text())
        assert record["verification"]["passed"] and record["toolchain"]["compiler"].startswith("zig cc")
    for platform in ("raspberry-pi-5", "linux-armv7", "linux-riscv64"):
        assert (project / "build/compile/real" / platform / "real.so").exists()
    assert "# Operators" in run("edgebuild docs docs/operators.md")
    assert "0 built" in run("doit 'evaluate:*@stm32*'")
