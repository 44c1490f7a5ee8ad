"""The tests mirror the packages, and the quick ones reach into each."""

import subprocess
import sys

import pytest

from tests.support.project import PATIENCE, REPOSITORY

TESTS, SOURCE = REPOSITORY / "tests", REPOSITORY / "edgebuild"
WITHOUT_A_PACKAGE = {"compatibility", "suite"}
PACKAGES = {file.parent.name for file in SOURCE.glob("*/__init__.py")}
QUICK = [line for line in (TESTS / "quick.txt").read_text().splitlines() if line.startswith("tests/")]


def test_each_package_has_a_folder_of_tests_and_each_folder_a_package():
    folders = {file.parent.relative_to(TESTS) for file in TESTS.glob("*/**/test_*.py")}
    assert PACKAGES - {folder.parts[0] for folder in folders} == set()
    strays = {str(folder) for folder in folders if not (SOURCE / folder / "__init__.py").exists()}
    assert strays == WITHOUT_A_PACKAGE


def test_each_package_has_quick_tests():
    assert PACKAGES - {line.split("/")[1] for line in QUICK} == set()


@pytest.mark.long
def test_each_quick_test_exists():
    command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", *QUICK]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr or done.stdout
