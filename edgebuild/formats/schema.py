"""Types for values in YAML files. One declaration gives the check, message, schema and docs."""

import functools
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edgebuild.errors import InputError, suggest
from edgebuild.formats.yamlfile import Node
from edgebuild.units import Spellings, format_seconds, parse_quantity, parse_seconds

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}(_[0-9]{3})*")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Schema = dict[str, Any]
Names = Mapping[str, tuple[str, ...]]  # those that a project declares, by kind, such as "board"


class Type(ABC):
    @property
    @abstractmethod
    def expected(self) -> str:
        """Completes the sentence "... must be"."""

    @abstractmethod
    def read(self, node: Node, key: str) -> Any: ...

    def refuse(self, node: Node, key: str) -> InputError:
        return node.error(f"{key} must be {self.expected}, found {node.describe()}")

    def json_schema(self) -> Schema:
        """Describes the usual spellings to an editor. Units and other syntax are left to `read`."""
        return {"type": ["string", "number"]}

    def show(self, value: Any) -> str:
        """Writes a value as a user would."""
        return str(value).lower() if isinstance(value, bool) else str(value)

    def with_names(self, names: Names) -> "Type":
        """Returns the same type, which now also admits the names that a project declares."""
        return self


def any_of(*types: Type) -> Schema:
    """Returns the schema of a value that has one of several types."""
    return {"anyOf": [kind.json_schema() for kind in types]}


class Scalar(Type):
    @abstractmethod
    def parse(self, text: str) -> Any:
        """Raises ValueError if `text` is not of this type."""

    def read(self, node: Node, key: str) -> Any:
        if not isinstance(node.value, str):
            raise self.refuse(node, key)
        try:
            return self.parse(node.value.strip())
        except ValueError:
            raise self.refuse(node, key) from None


@dataclass(frozen=True)
class Text(Scalar):
    pattern: str = r"[^\x00]+"
    meaning: str = "text"

    @property
    def expected(self) -> str:
        return self.meaning

    def parse(self, text: str) -> str:
        if not re.fullmatch(self.pattern, text):
            raise ValueError(text)
        return text


class Flag(Scalar):
    expected = "true or false"

    def parse(self, text: str) -> bool:
        if text.lower() not in _TRUTH:
            raise ValueError(text)
        return _TRUTH[text.lower()]

    def json_schema(self) -> Schema:
        return {"enum": [True, False, "yes", "no", "on", "off"]}


@dataclass(frozen=True)
class Integer(Scalar):
    least: int
    most: int

    @property
    def expected(self) -> str:
        return f"a whole number from {self.least} to {self.most}"

    def parse(self, text: str) -> int:
        if not _INTEGER.fullmatch(text) or not self.least <= int(text) <= self.most:
            raise ValueError(text)
        return int(text)

    def json_schema(self) -> Schema:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}


@dataclass(frozen=True)
class Number(Scalar):
    """A whole number stays an int, so that it is written back the way it was read."""

    least: float = -math.inf

    @property
    def expected(self) -> str:
        return "a number" + (f" of at least {self.least:g}" if math.isfinite(self.least) else "")

    def parse(self, text: str) -> float:
        if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)) or float(text) < self.least:
            raise ValueError(text)
        return int(text) if _INTEGER.fullmatch(text) else float(text)

    def json_schema(self) -> Schema:
        bound = {"minimum": self.least} if math.isfinite(self.least) else {}
        return {"type": ["number", "string"], **bound}


@dataclass(frozen=True)
class Quantity(Scalar):
    """A number with one of `units`, in any letter case."""

    meaning: str
    units: Spellings
    most: float = 2.0**62

    @property
    def expected(self) -> str:
        return self.meaning

    def parse(self, text: str) -> float:
        value = parse_quantity(text, self.units)
        if value > self.most:
            raise ValueError(text)
        return value


class Duration(Scalar):
    expected = "a time such as 90 s, 10 min or 2 h"

    def parse(self, text: str) -> float:
        seconds = parse_seconds(text)
        if not seconds:
            raise ValueError(text)
        return seconds

    def show(self, value: float) -> str:
        return format_seconds(value)


@dataclass(frozen=True)
class Choice(Type):
    noun: str
    names: tuple[str, ...]

    @property
    def expected(self) -> str:
        return "one of " + ", ".join(self.names)

    def read(self, node: Node, key: str) -> str:
        if not isinstance(node.value, str):
            raise self.refuse(node, key)
        name = node.value.strip().lower()
        if name not in self.names:
            raise node.error(f"unknown {self.noun} {node.describe()}; {suggest(name, self.names)}")
        return name

    def json_schema(self) -> Schema:
        return {"enum": list(self.names)}


@dataclass(frozen=True)
class File(Type):
    """An existing file, named relative to the YAML file and returned relative to the project."""

    or_folder: bool = False
    expected = "the path of a file"

    def read(self, node: Node, key: str) -> str:
        if not isinstance(node.value, str) or "\0" in node.value:
            raise self.refuse(node, key)
        path = os.path.join(os.path.dirname(node.file), node.value.strip())
        if not os.path.lexists(path):
            path = path.replace("\\", "/")
        if os.path.isfile(path) or (self.or_folder and node.value.strip() and os.path.isdir(path)):
            return _tidy(path)
        if os.path.isdir(path):
            raise node.error(f"{key} names the folder {node.describe()}; name a file in it")
        folder, name = os.path.split(path.rstrip("/"))
        nearby = set(os.listdir(folder) if os.path.isdir(folder) else ()) - {os.path.basename(node.file)}
        alike = [other for other in nearby if other.lower() == name.lower()]
        if len(alike) == 1 and (os.path.isfile(path := os.path.join(folder, alike[0])) or self.or_folder):
            return _tidy(path)  # written on a file system that ignores letter case
        advice = suggest(name, nearby - {name}) if nearby - {name} else "add the file or correct the path"
        raise node.error(f"{key} names {node.describe()}, which does not exist; {advice}")

    def json_schema(self) -> Schema:
        return {"type": "string"}


def _tidy(path: str) -> str:
    """Drops `.` and `..`, unless a symbolic link on the way would make that another file."""
    short = os.path.normpath(path)
    return short if short == path or os.path.realpath(short) == os.path.realpath(path) else path


@dataclass(frozen=True)
class ListOf(Type):
    item: Type
    is_set: bool = False  # repeats are dropped, and one item needs no brackets

    @property
    def expected(self) -> str:
        return f"a list, each item {self.item.expected}"

    def read(self, node: Node, key: str) -> tuple[Any, ...]:
        if self.is_set and isinstance(node.value, str):
            return (self.item.read(node, key),)
        if not isinstance(node.value, list):
            raise self.refuse(node, key)
        items = [self.item.read(item, f"an item of {key}") for item in node.value]
        return tuple(dict.fromkeys(items) if self.is_set else items)

    def json_schema(self) -> Schema:
        many = {"type": "array", "items": self.item.json_schema()}
        return {"anyOf": [many, self.item.json_schema()]} if self.is_set else many

    def show(self, value: Any) -> str:
        return f"[{', '.join(map(self.item.show, value))}]"

    def with_names(self, names: Names) -> Type:
        return replace(self, item=self.item.with_names(names))


@dataclass(frozen=True)
class MapOf(Type):
    keys: Type
    values: Type

    @property
    def expected(self) -> str:
        return f"a mapping, each key {self.keys.expected} and each value {self.values.expected}"

    def read(self, node: Node, key: str) -> dict[Any, Any]:
        if not isinstance(node.value, dict):
            raise self.refuse(node, key)
        found = {}
        for written, value in node.value.items():
            name = self.keys.read(Node(node.file, value.key_line, written), key)
            if name in found:
                raise value.key_error(f"{name!r} is given twice; keep one")
            found[name] = self.values.read(value, f"{key}.{written}")
        return found

    def json_schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.values.json_schema()}

    def with_names(self, names: Names) -> Type:
        return MapOf(self.keys.with_names(names), self.values.with_names(names))


@dataclass(frozen=True)
class OrNothing(Type):
    type: Type

    @property
    def expected(self) -> str:
        return self.type.expected

    def read(self, node: Node, key: str) -> Any:
        return None if node.value is None else self.type.read(node, key)

    def json_schema(self) -> Schema:
        return {"anyOf": [self.type.json_schema(), {"type": "null"}]}

    def with_names(self, names: Names) -> Type:
        return OrNothing(self.type.with_names(names))


@dataclass(frozen=True)
class Key:
    type: Type
    doc: str = ""  # Markdown, with links as from docs/
    required: bool = False
    default: Any = None  # for the docs and for whoever uses the key; reading does not fill it in
    default_doc: str = ""  # where no one value says what happens without the key

    @property
    def plain_doc(self) -> str:
        """Returns `doc` without its links."""
        return re.sub(r"\[([^][]*)\]\([^)]*\)", r"\1", self.doc)

    def json_schema(self) -> Schema:
        description = {"description": self.plain_doc} if self.doc else {}
        return {**description, **self.type.json_schema()}


@dataclass(frozen=True)
class Record(Type):
    """A mapping with declared keys, in any letter case. The result holds those that were given."""

    keys: Mapping[str, Key]
    allow_other_keys: bool = False
    keep_other_keys: bool = False  # for a file that is written back

    @property
    def expected(self) -> str:
        return "a mapping of `key: value` lines"

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in self.keys}

    def read(self, node: Node, key: str) -> dict[str, Any]:
        if node.value is not None and not isinstance(node.value, dict):
            raise self.refuse(node, key)
        found: dict[str, Any] = {}
        for written, value in (node.value or {}).items():
            name = self._spellings.get(plain := written.strip().lower(), plain)
            if name in found:
                raise value.key_error(f"{name!r} is given twice; keep one")
            if name in self.keys:
                found[name] = self.keys[name].type.read(value, name)
            elif self.keep_other_keys:
                found[written] = value.plain()
            elif not self.allow_other_keys:
                raise value.key_error(f"unknown key {written!r}; {suggest(name, self.keys)}")
        for name, declared in self.keys.items():
            if declared.required and name not in found:
                raise node.error(f"{key} lacks the key {name!r}, which must be {declared.type.expected}")
        return found

    def json_schema(self) -> Schema:
        properties = {name: key.json_schema() for name, key in self.keys.items()}
        required = [name for name, key in self.keys.items() if key.required]
        kind = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
        return {**kind, "properties": properties, "additionalProperties": False}

    def with_names(self, names: Names) -> "Record":
        keys = {name: replace(key, type=key.type.with_names(names)) for name, key in self.keys.items()}
        return replace(self, keys=keys)
