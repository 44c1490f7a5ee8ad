"""`edgebuild init`, and the package as pip installs it."""

import os
import shutil
import site
import subprocess
import sys
import venv

import pytest

from edgebuild.cli import main
from edgebuild.engine.digests import Digests
from edgebuild.engine.versions import Versions
from edgebuild.plan.stages import STAGES
from tests.support.project import REPOSITORY
from tests.support.toolchain import installed_board


def test_init_overwrites_nothing(project, capsys):
    mine = {
        "dodo.py": "# mine\n",
        "doit.cfg": "[GLOBAL]\nverbosity = 2\n",
        ".gitignore": "mine",
        "cases/digits/mine": "",
    }
    for path, text in mine.items():
        project.write(path, text)
    assert main(["init", str(project.folder)]) == 0
    assert {path: (project / path).read_text() for path in mine} == mine
    assert os.listdir(project / "cases/digits") == ["mine"]

    line = "from edgebuild.engine.loader import task_cases"
    assert line in capsys.readouterr().out
    assert line in project.doit(status=3).output
    project.extend_dodo(line)
    project.add_profile("a")
    assert project.doit().built == {"layers:a", "models", "device_types"}


def test_init_on_a_file(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["init", str(tmp_path / "file")]) == 1
    assert "is a file" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["dodo.py", "doit.cfg"])
def test_this_repository_is_set_up_like_a_new_project(project, name):
    assert (project / name).read_text() == (REPOSITORY / name).read_text()


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_package_builds_the_samples(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its edgebuild."""
    installed_board("qemu-m4")

    def run(*command, cwd=tmp_path):
        return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout

    copy = tmp_path / "source"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
        ):
            run("git", *command, cwd=copy)
        package = f"git+{copy.as_uri()}"
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    next((tmp_path / "env/lib").glob("*/site-packages")).joinpath("borrowed.pth").write_text(
        site.getsitepackages()[0]
    )
    shutil.rmtree(copy)

    assert run(python, "-c", "import edgebuild; print(edgebuild.__file__)").startswith(str(tmp_path / "env"))
    # A cluster's worker with the installed package must fit a clone.
    code = "from edgebuild.engine.versions import *; print(Versions(Digests(None)).package())"
    assert run(python, "-c", code).strip() == Versions(Digests(None)).package()
    code = (
        "from edgebuild.engine.versions import *; from edgebuild.plan.stages import STAGES; "
        "print(*map(Versions(Digests(None)).code, STAGES))"
    )
    assert run(python, "-c", code).split() == list(map(Versions(Digests(None)).code, STAGES))
    run(tmp_path / "env/bin/edgebuild", "init", "new project")
    assert "Tasks: 24 built, 2 cached" in run(python, "-m", "doit", cwd=tmp_path / "new project")
