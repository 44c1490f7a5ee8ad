"""Reading and writing files without leaving half of one behind."""

import contextlib
import json
import math
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TextIO

from edgebuild.errors import InputError, describe_os_error
from edgebuild.units import format_bytes

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

StrPath = str | os.PathLike[str]

# A stream has to drop UTF-8's mark itself, and replaces the five bytes that only Latin-1 defines.
_STREAM_CODECS = {"utf_8": "utf_8_sig", "latin_1": "cp1252"}


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Returns the content of a regular file of at most `limit` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a regular file")
        if status.st_size > limit:
            raise InputError(
                f"{path}: {format_bytes(status.st_size)} is over the limit of {format_bytes(limit)} "
                "for this kind of file"
            )
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise InputError(describe_os_error(error)) from None


def read_text(path: StrPath, limit: int) -> str:
    """Returns the text of a user's file of at most `limit` bytes, however their editor saved it."""
    return as_text(read_bytes(path, limit))


def as_text(content: bytes) -> str:
    """Returns the text of a user's file that has been read already."""
    return str(_decode(content))


def open_text(path: StrPath, newline: str | None = "") -> TextIO:
    """Opens a user's text file of any size as a stream, in the encoding that its start has.

    `newline` is as for `open`.
    """
    with open(path, "rb") as file:
        start = bytearray(file.read(2**16))
        while not start[-2:].isascii() and (more := file.read(4)):  # so that no character is cut in two
            start += more
    encoding = _decode(bytes(start)).encoding
    return open(path, encoding=_STREAM_CODECS.get(encoding, encoding), errors="replace", newline=newline)


def _decode(raw: bytes) -> "CharsetMatch":
    """Reads bytes in the first encoding that they are valid in: Unicode, Windows-1252 or Latin-1.

    The library's statistics are given no sample and no threshold, which turns them off. On texts as
    short as a case.yml they take `\xb5s` for two letters, and Windows-1252 for Chinese. Without
    them it cannot tell UTF-16 that has no mark, so the standard library names the form of Unicode.
    """
    from charset_normalizer import from_bytes  # most stages read no text of a user's

    encodings = [json.detect_encoding(raw).removesuffix("-sig"), "cp1252", "latin_1"]
    return from_bytes(
        raw, cp_isolation=encodings, steps=1, chunk_size=0, threshold=math.inf, preemptive_behaviour=False
    )[0]


def write_atomically(path: StrPath, text: str) -> None:
    """Replaces a file so that readers see the old content or the new. The caller is its only writer."""
    partial = f"{path}.partial"
    try:
        Path(partial).write_text(text, encoding="utf-8", errors="backslashreplace")
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def replace_users_file(path: StrPath, text: str) -> None:
    """Replaces a file safely against a power cut, keeping links and permissions. It has no other writer."""
    real = Path(os.path.realpath(path))
    partial = real.with_name(f".{real.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if real.exists():
            partial.chmod(stat.S_IMODE(real.stat().st_mode))
        os.replace(partial, real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_new(path: Path, content: bytes) -> Path:
    """Writes `path` or, if that exists, the first free name with a number added, and returns it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    candidate = path
    number = 1
    while True:
        try:
            with candidate.open("xb") as file:
                file.write(content)
            return candidate
        except FileExistsError:
            number += 1
            candidate = path.with_stem(f"{path.stem}_{number}")


def chunks(file: IO[bytes], tick: Callable[[], object] | None = None) -> Iterator[bytes]:
    while chunk := file.read(2**20):
        yield chunk
        if tick:
            tick()


def is_executable(path: str) -> bool:
    return bool(os.stat(path).st_mode & stat.S_IXUSR)


def create(path: str, executable: bool = False) -> IO[bytes]:
    """Opens a file that must not exist yet, and makes the folders on the way."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666), "wb")


def copy_file(source: str, target: str, tick: Callable[[], object]) -> None:
    """Copies a file, and calls `tick` whenever some of it has been copied."""
    with open(source, "rb") as old, open(target, "wb") as new:
        new.writelines(chunks(old, tick))


def parse_json(path: StrPath, limit: int) -> Any:
    """Reads a user's JSON file."""
    try:
        return json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON: {error.msg}; correct or remove it"
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: holds a number or a nesting too large to read") from None


def write_json(path: StrPath, value: Any) -> None:
    Path(path).write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: StrPath) -> Any:
    return json.loads(Path(path).read_bytes())


def files_below(folder: StrPath) -> list[str]:
    """Lists the files at any depth by their paths from `folder`, sorted."""
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    )


def inside(path: str, folder: str = "") -> str | None:
    """Returns the way from `folder` down to an absolute path, or None if it does not lie there."""
    top = os.path.abspath(folder).rstrip("/") + "/"
    return (path[len(top) :] or ".") if f"{path}/".startswith(top) and "/../" not in path else None


def is_plain_name(name: str) -> bool:
    """Says whether a path stays below the folder that it starts from."""
    return "\0" not in name and not {"", ".", ".."}.intersection(name.split("/"))


def remove_empty_folders(folder: str, below: str) -> None:
    """Removes `folder` and then its parents for as long as they are empty, sparing `below`."""
    while folder.startswith(below + "/"):
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            pass
        except OSError:
            return
        folder = os.path.dirname(folder)


def signature(path: str) -> str | None:
    """Returns a text that changes with every write, even one that restores size and modification time."""
    try:
        return signature_of(os.stat(path))
    except OSError:
        return None


def signature_of(status: os.stat_result) -> str:
    return f"{status.st_size},{status.st_mtime_ns},{status.st_ctime_ns},{status.st_ino}"


def written_since(path: str, time_ns: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns >= time_ns
    except OSError:
        return True
