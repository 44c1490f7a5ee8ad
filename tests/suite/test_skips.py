"""With `--strict-skips`, a skip that is not on the list fails the run."""

import os
import subprocess
import sys

import pytest

from tests.support.project import PATIENCE, REPOSITORY

TESTS = """
import pytest

@pytest.fixture
def tool():
    pytest.skip("in a fixture")

def test_expected():
    pytest.skip("no reference data at ../data")

def test_with_the_message_of_another():
    pytest.skip("cannot mount a small file system here")

def test_fixture(tool):
    pass

@pytest.mark.skipif(True, reason="by a mark")
def test_mark():
    pass
"""


@pytest.fixture
def run_pytest(tmp_path):
    (tmp_path / "conftest.py").write_text("from tests.conftest import pytest_addoption, pytest_configure\n")
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_package')\n")

    def run(*options):
        command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options]
        environment = {**os.environ, "PYTHONPATH": str(REPOSITORY)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )

    return run


@pytest.mark.long
def test_any_skip_is_allowed_without_the_option(run_pytest):
    done = run_pytest()
    assert done.returncode == 0 and " 5 skipped in " in done.stdout, done.stdout


def test_only_a_listed_skip_is_allowed_with_it(run_pytest):
    done = run_pytest("--strict-skips")
    assert done.returncode == 1 and " 1 failed, 1 skipped, 3 errors in " in done.stdout, done.stdout
    for message in ("cannot mount", "in a fixture", "by a mark", "could not import 'no_such_package'"):
        assert f"Unexpected skip: {message}" in done.stdout
