import platform

import pytest

from tests.compatibility import stored
from tests.support.project import Project
from tests.support.toolchain import installed_board


def _old_project(folder):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the stored project is for x86-64 Linux")
    installed_board("qemu-m4")
    project = Project(folder)
    stored.unpack(folder)  # over dodo.py and doit.cfg too
    return project


@pytest.fixture
def old(tmp_path):
    """The stored project, as edgebuild 0.1.0 left it."""
    project = _old_project(tmp_path / "old project")
    yield project
    project.stop_all()


@pytest.fixture(scope="session")
def rebuilt(tmp_path_factory):
    """The stored project after one `doit`, and that run's result."""
    project = _old_project(tmp_path_factory.mktemp("rebuilt") / "old project")
    return project, project.doit(status=None)
