"""YAML as a tree that remembers its lines and leaves scalars as text.

YAML 1.1 guesses types: `no` is false, `010` is 8 and `1e-4` is a string. Here the schema decides
instead, so a value is read as what its key asks for. No tag is ever acted on.
"""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from edgebuild.errors import InputError
from edgebuild.files import read_text

MAX_DEPTH = 32
MAX_VALUES = 2_000_000  # with aliases expanded

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STANDARD_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")
)


@dataclass(slots=True)
class Node:
    file: str
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    key_line: int = 0  # where the key stands, if this is a value in a mapping
    weight: int = 1
    is_quoted: bool = False

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {message}")

    def key_error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.key_line}: {message}")

    def at(self, key: str) -> "Node":
        """Returns the value of a key that this mapping is known to hold, in any letter case."""
        assert isinstance(self.value, dict)
        return next(value for name, value in self.value.items() if name.strip().lower() == key)

    def plain(self) -> Any:
        """Reads a value that no schema knows as PyYAML would, so that it is written back the same."""
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {name: item.plain() for name, item in self.value.items()}
        if self.value is None or self.is_quoted:
            return self.value
        try:
            guess = yaml.load(self.value, _Loader)
        except (yaml.YAMLError, ValueError):
            return self.value
        return guess if isinstance(guess, int | float | datetime.date) else self.value

    def describe(self) -> str:
        if isinstance(self.value, str):
            return repr(self.value if len(self.value) <= 60 else self.value[:57] + "...")
        if self.value is None:
            return "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"


def load(path: str, limit: int) -> Node:
    """Reads the one document in a file of at most `limit` bytes; an empty file gives a null node."""
    text = read_text(path, limit).rstrip("\x1a")
    # Text pasted from a web page is indented with no-break spaces, which YAML takes for letters.
    text = text.replace("\xa0", " ")
    try:
        return _Composer(path, yaml.parse(text, _Loader)).document()
    except yaml.MarkedYAMLError as error:
        lines = text.splitlines()
        mark = error.problem_mark
        index = min(mark.line if mark else 0, len(lines) - 1)
        hint = "indent with spaces, not tabs" if "\t" in lines[index] else "check indentation and quotes"
        raise InputError(
            f"{path}:{index + 1}: not valid YAML: {error.problem}, in {lines[index].strip()[:60]!r}; {hint}"
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path}: holds control characters; save it as plain UTF-8 text") from None


class _Composer:
    def __init__(self, path: str, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        root = Node(self.path, 1, None)
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.node(next(self.events), 0)
                if node.value is not None and root.value is not None:
                    raise node.error("a second YAML document starts here; remove the `---` line")
                if node.value is not None:
                    root = node
        return root

    def node(self, event: Any, depth: int) -> Node:
        node = Node(self.path, event.start_mark.line + 1, None)
        if isinstance(event, yaml.AliasEvent):
            target = self.anchors.get(event.anchor or "")
            if target is None:
                raise node.error(f"*{event.anchor} refers to no earlier anchor; quote it if it is text")
            node.value = target.value
            node.weight = target.weight
            node.is_quoted = target.is_quoted
            return node
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise node.error(f"the tag {event.tag!r} is not allowed; write a plain value")
        if isinstance(event, yaml.ScalarEvent):
            node.value = None if not event.style and event.value in _NULLS else event.value
            node.is_quoted = bool(event.style)
        elif depth >= MAX_DEPTH:
            raise node.error(f"nested more than {MAX_DEPTH} levels deep")
        else:
            children = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(inner, depth + 1))
                node.weight += children[-1].weight
                if node.weight > MAX_VALUES:
                    raise node.error(f"holds more than {MAX_VALUES:,} values")
            node.value = children if isinstance(event, yaml.SequenceStartEvent) else _mapping(children)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error(f"a key must be a name, found {key.describe()}")
        if key.value in entries:
            raise key.error(
                f"{key.value!r} is given twice, first on line {entries[key.value].key_line}; keep one"
            )
        value.key_line = key.line
        entries[key.value] = value
    if merged := entries.pop("<<", None):
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                raise source.error(f"`<<` merges mappings, found {source.describe()}")
            entries = {**source.value, **entries}
    return entries
