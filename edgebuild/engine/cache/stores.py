"""Where the cache's entries lie: in a folder, or behind a URL."""

import contextlib
import datetime
import functools
import os
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from edgebuild.engine.cache import heartbeat
from edgebuild.errors import describe_os_error, first_line
from edgebuild.files import copy_file
from edgebuild.project.keys.sharing import CacheSettings, is_url

FORMAT = 1
TOP = f"edgebuild-{FORMAT}"  # another format gets another folder, so that both can share a location
MARK = "README"
ABOUT = "edgebuild's cache. Any file here may be deleted at any time.\n"

_NAME = re.compile(r"(\w+)/[0-9a-f]{2}/[0-9a-f]{62}(\.[0-9a-f]{32}\.partial)?")
# These show an object only when all of it has arrived, and have no folders to make.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "az", "oss"}

Tick = Callable[[], object]  # called whenever data has moved


class Item(NamedTuple):
    name: str
    stage: str
    size: int
    used: float  # when it was last written or, in a folder, restored
    is_partial: bool


def name_for(stage: str, key: str) -> str:
    return f"{stage}/{key[:2]}/{key[2:]}"


def describe(error: BaseException, settings: CacheSettings) -> str:
    if isinstance(error, ImportError) and settings.location.startswith("s3"):
        return "S3 needs the extra `s3`: pip install 'path/to/edgebuild[s3]'"
    if isinstance(error, ImportError):
        return f"{first_line(error)}; install fsspec and its package for this kind of URL"
    text = describe_os_error(error) if isinstance(error, OSError) and error.strerror else first_line(error)
    return re.sub(r"\?\S*", "", re.sub(r"://[^/\s]*@", "://", text))


class Store(ABC):
    @abstractmethod
    def get(self, name: str, target: str, tick: Tick) -> None:
        """Copies an entry to `target`, or raises FileNotFoundError if there is none."""

    @abstractmethod
    def put(self, name: str, source: str, tick: Tick) -> None:
        """Writes an entry. Readers see the old one or the new one, however many write at once."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None:
        """Asks for entries to be deleted. A server may refuse some or all; `items` tells what is gone."""

    @abstractmethod
    def _files(self) -> Iterator[tuple[str, int, float]]: ...

    def touch(self, name: str) -> None:
        """Marks an entry as used, if the store can."""
        return

    def items(self) -> list[Item]:
        """Lists what edgebuild wrote, and nothing else that lies there."""
        return [
            Item(name, match[1], size, used, bool(match[2]))
            for name, size, used in self._files()
            if (match := _NAME.fullmatch(name))
        ]


def _partial(path: str) -> str:
    return f"{path}.{uuid.uuid4().hex}.partial"


class Folder(Store):
    def __init__(self, path: str) -> None:
        self._top = os.path.join(path, TOP)

    def get(self, name: str, target: str, tick: Tick) -> None:
        copy_file(f"{self._top}/{name}", target, tick=tick)

    def put(self, name: str, source: str, tick: Tick) -> None:
        path = f"{self._top}/{name}"
        partial = _partial(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            copy_file(source, partial, tick=tick)
            os.replace(partial, path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)

    def touch(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(f"{self._top}/{name}")

    def remove(self, names: Sequence[str]) -> None:
        for name in names:  # the folders stay: a build may be about to write into one
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._top}/{name}")

    def _files(self) -> Iterator[tuple[str, int, float]]:
        for parent, _, names in os.walk(self._top, onerror=_unless_missing):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    path = f"{parent}/{name}"
                    status = os.lstat(path)
                    yield path[len(self._top) + 1 :], status.st_size, status.st_mtime


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class Remote(Store):
    def __init__(self, settings: CacheSettings) -> None:
        import fsspec

        self._system, top = fsspec.core.url_to_fs(settings.location, **settings.options)
        self._timeout = settings.timeout
        self._top = f"{top.rstrip('/')}/{TOP}"
        self._is_atomic = settings.location.partition("://")[0] in _OBJECT_STORES

    def get(self, name: str, target: str, tick: Tick) -> None:
        with self._transfer(tick) as callback:
            self._system.get_file(f"{self._top}/{name}", target, callback=callback)

    def put(self, name: str, source: str, tick: Tick) -> None:
        path = f"{self._top}/{name}"
        with self._transfer(tick, os.path.getsize(source)) as callback:
            if self._is_atomic:
                self._system.put_file(source, path, callback=callback)
                return
            self._system.makedirs(path.rpartition("/")[0], exist_ok=True)
            partial = _partial(path)
            self._system.put_file(source, partial, callback=callback)
            self._system.mv(partial, path)

    @contextlib.contextmanager
    def _transfer(self, tick: Tick, size: int | None = None) -> Iterator[Any]:
        """Gives fsspec's callback for one transfer. A download learns its size from the store."""
        from fsspec.callbacks import Callback

        callback = Callback(size, hooks={"tick": lambda *_, **__: tick()})
        with heartbeat.beating(self._ask_for_mark, tick, self._timeout / 4, lambda: callback.size or 0):
            yield callback

    def _ask_for_mark(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # an answer all the same
            self._system.cat_file(f"{self._top}/{MARK}")

    def remove(self, names: Sequence[str]) -> None:
        if names:
            with contextlib.suppress(PermissionError):
                self._system.rm([f"{self._top}/{name}" for name in names])
            self._system.invalidate_cache()

    def _files(self) -> Iterator[tuple[str, int, float]]:
        for path, facts in self._system.find(self._top, detail=True).items():
            yield path.rpartition(f"{TOP}/")[2], facts["size"], self._written(path, facts)

    def _written(self, path: str, facts: dict[str, Any]) -> float:
        """Returns when a file was written, for which each file system has its own word and type."""
        when = next((facts[key] for key in ("LastModified", "mtime", "last_modified") if key in facts), None)
        if isinstance(when, int | float):
            return when
        if isinstance(when, datetime.datetime):
            return when.timestamp()
        try:
            return self._system.modified(path).timestamp()
        except NotImplementedError:
            return time.time()


class S3(Store):
    """Reads with a light client for as long as that works. All else is left to s3fs, loaded when needed."""

    def __init__(self, settings: CacheSettings) -> None:
        from fsspec.config import conf

        from edgebuild.engine.cache.s3_reader import S3Reader, plain_settings

        self._settings = settings
        bucket, _, prefix = settings.location.removeprefix("s3://").partition("/")
        self._top = f"{prefix.rstrip('/')}/{TOP}" if prefix else TOP
        plain = plain_settings({**conf.get("s3", {}), **settings.options})
        self._reader = S3Reader(bucket, plain, settings.timeout) if plain else None

    @functools.cached_property
    def _remote(self) -> Remote:
        return Remote(self._settings)

    def get(self, name: str, target: str, tick: Tick) -> None:
        if reader := self._reader:
            try:
                reader.get(f"{self._top}/{name}", target, tick)
                return
            except FileNotFoundError:
                raise
            except Exception:  # a bucket in another region, say; s3fs follows it or names the cause
                self._reader = None
        self._remote.get(name, target, tick)

    def put(self, name: str, source: str, tick: Tick) -> None:
        self._remote.put(name, source, tick)

    def remove(self, names: Sequence[str]) -> None:
        self._remote.remove(names)

    def _files(self) -> Iterator[tuple[str, int, float]]:
        return self._remote._files()


def open_store(settings: CacheSettings) -> Store:
    if not is_url(settings.location):
        return Folder(settings.location)
    if settings.location.startswith("file://"):
        return Folder(unquote(settings.location.removeprefix("file://")))
    return S3(settings) if settings.location.startswith("s3://") else Remote(settings)
