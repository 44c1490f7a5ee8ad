"""Files by their digest, and how they are cut up for the way between two machines."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from edgebuild.engine.digests import content_digest
from edgebuild.files import chunks, create

BATCH_BYTES = 4 * 1024**2  # Dask holds a message in memory, on the scheduler too
BATCH_FILES = 1000

# A digest, the file's size, and the offset and length of one part of it.
Span = tuple[str, int, int, int]


class CorruptError(Exception):
    """A file's content is not what its digest says."""


def is_digest(text: str | None) -> bool:
    return bool(text and re.fullmatch("[0-9a-f]{32}", text))


def batches(sizes: Mapping[str, int]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    room = BATCH_BYTES
    for digest, size in sizes.items():
        for offset in range(0, size or 1, BATCH_BYTES):
            length = min(BATCH_BYTES, size - offset)
            if length > room or len(batch) == BATCH_FILES:
                yield batch
                batch, room = [], BATCH_BYTES
            batch.append((digest, size, offset, length))
            room -= length
    if batch:
        yield batch


def read(spans: Sequence[Span], path_of: Callable[[str], str]) -> bytes:
    parts = []
    for digest, _, offset, length in spans:
        with open(path_of(digest), "rb") as file:
            file.seek(offset)
            parts.append(file.read(length).ljust(length, b"\0"))  # if it shrank, its digest will tell
    return b"".join(parts)


class Blobs:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, exist_ok=True)

    def path(self, digest: str) -> str:
        if not is_digest(digest):
            raise ValueError(f"{digest!r} is no digest")
        return f"{self._folder}/{digest}"

    def has(self, digest: str) -> bool:
        """Says whether a file is here, and marks it as used."""
        try:
            os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def take(self, path: str) -> str:
        """Moves a file in, and returns its digest."""
        digest = content_digest(path)
        shutil.move(path, self.path(digest))
        os.utime(self.path(digest))  # marks it as used
        return digest

    def accept(self, spans: Sequence[Span], data: bytes, sender: str) -> None:
        """Stores parts of files, which a sender sends in order. A file appears with its last part."""
        rest = memoryview(data)
        for digest, size, offset, length in spans:
            partial = f"{self.path(digest)}.{sender}"
            with open(partial, "ab" if offset else "wb") as file:
                file.write(rest[:length])
            rest = rest[length:]
            if offset + length == size:
                if content_digest(partial) != digest:
                    os.unlink(partial)
                    raise CorruptError("a file changed on its way")
                os.replace(partial, self.path(digest))

    def copy(self, digest: str, target: str, executable: bool) -> bool:
        """Copies a file out, and says whether it was here and whole. A tool might write through a link."""
        if not self.has(digest):
            return False
        found = hashlib.sha256()
        with open(self.path(digest), "rb") as source, create(target, executable) as file:
            for chunk in chunks(source):
                found.update(chunk)
                file.write(chunk)
        is_whole = found.hexdigest().startswith(digest)
        if not is_whole:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path(digest))
        return is_whole

    def trim(self, max_bytes: int, spared_seconds: float) -> None:
        """Removes what was used longest ago."""
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        excess = sum(size for _, size, _ in files) - max_bytes
        for used, size, path in sorted(files):
            if excess <= 0 or used > time.time() - spared_seconds:
                return
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            excess -= size
