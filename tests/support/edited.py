"""A copy of edgebuild with a change to its source, to show how little an extension takes."""

import shutil

from tests.support.project import REPOSITORY


def edited_package(folder, file, after, addition):
    """Copies the package into `folder`, adds lines to one file, and returns the value for PYTHONPATH."""
    shutil.copytree(REPOSITORY / "edgebuild", folder / "edgebuild")
    path = folder / "edgebuild" / file
    before, found, rest = path.read_text().partition(after)
    assert found, f"{file} has no {after!r}"
    path.write_text(before + after + addition + rest)
    return str(folder)
