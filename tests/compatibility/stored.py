"""The project that edgebuild 0.1.0 built, and the user's own files that go with it."""

import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "project-0.1.0.tar.xz"
USER = HERE / "user"
STATE = "build/.edgebuild/state.sqlite"
EXPORTS = {
    "digits": "digits/int8",
    "memory": "memory",
    "mobile": "mobile",
}  # the case for each folder in app/


def files():
    """Returns the content of each stored file, by its path in the project."""
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(folder)
