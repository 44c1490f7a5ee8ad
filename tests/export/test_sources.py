"""`edgebuild export`."""

import shutil
import subprocess
from pathlib import Path

import pytest


def test_an_export_builds_with_cmake(project):
    project.add_model("audio/kws", "boards: [host, qemu-m4, qemu-m0]")
    assert "name one of them with --board" in project.edgebuild("export", "audio/kws", "app/kws", status=1)
    assert "did you mean 'audio/kws'" in project.edgebuild("export", "audio/kw", "app/kws", status=1)
    words = ("export", "cases/audio/kws/", "--board", "qemu-m4")
    shutil.copytree(Path(__file__).with_name("app"), project / "app")
    assert "is not from an earlier export" in project.edgebuild(*words, "app", status=1)
    for _ in range(2):
        project.edgebuild(*words, "app/kws")
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    for command in (["cmake", "-S", "app", "-B", "out"], ["cmake", "--build", "out"]):
        subprocess.run(command, cwd=project.folder, check=True)
    assert subprocess.run([project / "out/app"]).returncode == 42
