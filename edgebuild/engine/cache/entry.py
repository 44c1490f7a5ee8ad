"""One entry as a file: a line with the SHA-256 of its key and of all that follows, then a ZIP archive."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

from edgebuild.engine.cache.stores import Tick
from edgebuild.files import chunks, create, is_executable, is_plain_name

MAX_BYTES = 4 * 1024**3  # of one result's files
_MAX_FACTS_BYTES = 64 * 1024**2
_SEAL_BYTES = 65
_FACTS, _FILES = "entry.json", "files/"


class DamagedError(Exception):
    """Completes the sentence "The entry ..."."""


class ChangedError(Exception):
    """An output is no longer what its step wrote."""


def _seal(key: str, file: IO[bytes], tick: Tick) -> bytes:
    digest = hashlib.sha256(key.encode())
    file.seek(_SEAL_BYTES)
    for chunk in chunks(file, tick):
        digest.update(chunk)
    return digest.hexdigest().encode() + b"\n"


def pack(
    target: str, key: str, facts: Mapping[str, Any], folder: str, digests: Mapping[str, str], tick: Tick
) -> None:
    """Writes an entry to `target`. `digests` are those of the files in `folder`, by name."""
    files = [[name, is_executable(f"{folder}/{name}")] for name in digests]
    with open(target, "w+b") as file:
        file.write(bytes(_SEAL_BYTES))
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(_FACTS, json.dumps({**facts, "files": files}))
            # By number: an archive cannot hold every name that a file system can.
            for number, (name, expected) in enumerate(digests.items()):
                digest = hashlib.sha256()
                with (
                    open(f"{folder}/{name}", "rb") as source,
                    archive.open(f"{_FILES}{number}", "w", force_zip64=True) as member,
                ):
                    for chunk in chunks(source, tick):
                        digest.update(chunk)
                        member.write(chunk)
                if not digest.hexdigest().startswith(expected):
                    raise ChangedError(name)
        seal = _seal(key, file, tick)
        file.seek(0)
        file.write(seal)


def unpack(
    source: str, key: str, folder: str, is_expected: Callable[[set[str]], bool], tick: Tick
) -> dict[str, Any]:
    """Returns the facts. It writes only new, regular files, and only below `folder`, which it makes."""
    with open(source, "rb") as file:
        if file.read(_SEAL_BYTES) != _seal(key, file, tick):
            raise DamagedError("does not match its digest")
        try:
            with zipfile.ZipFile(file) as archive:
                return _extract(archive, folder, is_expected, tick)
        except (FileExistsError, NotADirectoryError):
            raise DamagedError("names one file twice") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError):
            raise DamagedError("is not in this format") from None


def _extract(
    archive: zipfile.ZipFile, folder: str, is_expected: Callable[[set[str]], bool], tick: Tick
) -> dict[str, Any]:
    if archive.getinfo(_FACTS).file_size > _MAX_FACTS_BYTES:
        raise DamagedError("is too large")
    facts = json.loads(archive.read(_FACTS))
    files = [(os.fspath(name), bool(flag)) for name, flag in facts["files"]]
    members = [archive.getinfo(f"{_FILES}{number}") for number in range(len(files))]
    if sum(member.file_size for member in members) > MAX_BYTES:
        raise DamagedError("is too large")
    names = {name for name, _ in files}
    if not all(map(is_plain_name, names)) or (names and not is_expected(names)):
        raise DamagedError("holds other files than the task's")
    os.makedirs(folder, exist_ok=True)
    for (name, executable), member in zip(files, members, strict=True):
        with archive.open(member) as content, create(f"{folder}/{name}", executable) as file:
            file.writelines(chunks(content, tick))
    return facts
