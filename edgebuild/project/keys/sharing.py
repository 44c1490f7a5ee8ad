"""The `cache` and `cluster` keys of edgebuild.yml, and what overrides them for one run."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edgebuild.errors import InputError
from edgebuild.formats.declarations import keys_of, setting
from edgebuild.formats.schema import Duration, Flag, Key, MapOf, Record, Scalar, Schema, Text, Type, any_of
from edgebuild.formats.yamlfile import Node

CACHE_VARIABLE = "EDGEBUILD_CACHE"
READ_ONLY_VARIABLE = "EDGEBUILD_CACHE_READ_ONLY"
_OFF = ("off", "no", "false", "none", "0")
_ON = ("on", "yes", "true", "1")


def is_url(location: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.:-]*://", location))


def is_off(word: str) -> bool:
    return word.strip().lower() in _OFF


def anchored(location: str, folder: str) -> str:
    """Names the same place so that it can be reached from outside `folder`."""
    if is_url(location) or is_off(location):
        return location
    return os.path.join(folder, os.path.expanduser(location))


class Location(Scalar):
    expected = "a folder, a URL such as s3://bucket/folder, or off"

    def parse(self, text: str) -> str:
        if not re.fullmatch(r"[^\x00\n]+", text) or text.lower() in _ON:
            raise ValueError(text)
        return text

    def json_schema(self) -> Schema:
        return {"type": ["string", "boolean"]}


class Address(Scalar):
    expected = "a Dask scheduler's address such as tcp://10.0.0.5:8786, or off"

    def parse(self, text: str) -> str:
        match = re.fullmatch(r"(?i)([a-z]+://)?(\[[0-9a-f:.]+\]|[\w.-]+):([0-9]{1,5})/?", text)
        if match and 0 < int(match[3]) < 2**16:
            return f"{(match[1] or '').lower()}{match[2]}:{match[3]}"
        if not is_off(text):
            raise ValueError(text)
        return text

    def json_schema(self) -> Schema:
        return {"type": ["string", "boolean"]}


class Option(Scalar):
    expected = "text, a whole number, true or false"

    def parse(self, text: str) -> str | bool | int:
        if re.fullmatch(r"0|[1-9][0-9]{0,8}", text):
            return int(text)
        return {"true": True, "false": False}.get(text.lower(), text)

    def json_schema(self) -> Schema:
        return {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class CacheSettings:
    location: str = setting(
        Location(),
        "A folder, from that of `edgebuild.yml`, or any [fsspec](https://filesystem-spec.readthedocs.io) "
        f"URL. `{CACHE_VARIABLE}` overrides it, and `off` there turns the cache off",
        required=True,
    )
    read_only: bool = setting(
        Flag(), f"Restore, but store nothing. `{READ_ONLY_VARIABLE}=yes` or `no` overrides it", default=False
    )
    timeout: float = setting(
        Duration(), "How long the store may stay silent before the run goes on without it", default=30.0
    )
    options: Mapping[str, str | bool | int] = setting(
        MapOf(Text(), Option()), "Arguments for the URL's file system", factory=dict
    )

    @property
    def shown(self) -> str:
        """Returns the location less a URL's password and query, which do not belong in a report."""
        if not is_url(self.location):
            return self.location
        return re.sub(r"://[^/]*@", "://", self.location).partition("?")[0]


@dataclass(frozen=True)
class ClusterSettings:
    address: str = setting(Address(), "The Dask scheduler", required=True)
    wait: float = setting(
        Duration(), "How long to wait for the scheduler, and for a fitting worker", default=30.0
    )


CACHE_KEYS = keys_of(CacheSettings)
CLUSTER_KEYS = keys_of(ClusterSettings)


@dataclass(frozen=True)
class Service(Type):
    """A mapping with `keys`, or the value of the first one alone. Reads to None if that is `off`."""

    keys: Mapping[str, Key]
    settings: type

    @property
    def first(self) -> tuple[str, Type]:
        name = next(iter(self.keys))
        return name, self.keys[name].type

    @property
    def expected(self) -> str:
        return self.first[1].expected

    def read(self, node: Node, key: str) -> Any:
        if node.value is None:
            return None
        name, kind = self.first
        is_long = isinstance(node.value, dict)
        given = Record(self.keys).read(node, key) if is_long else {name: kind.read(node, key)}
        return None if is_off(given[name]) else self.settings(**given)

    def json_schema(self) -> Schema:
        _, short_form = self.first
        return any_of(short_form, Record(self.keys))


def _typed(name: str, kind: Scalar, text: str) -> Any:
    try:
        return kind.parse(text.strip())
    except ValueError:
        raise InputError(f"{name} must be {kind.expected}, found {text!r}") from None


def cache_in_force(
    configured: CacheSettings | None, folder: str = "", named: str | None = None
) -> CacheSettings | None:
    """Applies the environment and the command line's `named` location to the configured cache.

    `folder` holds edgebuild.yml. An empty variable counts as unset, as CI leaves a missing secret.
    """
    chosen = configured and replace(configured, location=anchored(configured.location, folder))
    if text := named or os.environ.get(CACHE_VARIABLE, "").strip():
        location = anchored(_typed("the cache" if named else CACHE_VARIABLE, Location(), text), "")
        if is_off(location):
            return None
        chosen = chosen or CacheSettings(location)
        is_alike = location.partition("://")[0] == chosen.location.partition("://")[0]
        chosen = replace(chosen, location=location, options=chosen.options if is_alike else {})
    if chosen and (text := os.environ.get(READ_ONLY_VARIABLE, "").strip()):
        word = {"1": "yes", "0": "no"}.get(text, text)
        chosen = replace(chosen, read_only=_typed(READ_ONLY_VARIABLE, Flag(), word))
    return chosen


def cluster_in_force(configured: ClusterSettings | None, variable: str | None) -> ClusterSettings | None:
    if not variable:
        return configured
    if is_off(address := _typed("cluster", Address(), variable)):
        return None
    return replace(configured, address=address) if configured else ClusterSettings(address)
