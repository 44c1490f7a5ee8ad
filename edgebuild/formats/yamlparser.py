"""Turns PyYAML's events into a tree of nodes, within limits on its depth and size."""

from collections.abc import Iterator
from typing import Any

import yaml

from edgebuild.errors import InputError
from edgebuild.files import as_text
from edgebuild.formats.yamlnode import Node

MAX_DEPTH = 32
MAX_VALUES = 2_000_000  # with aliases expanded

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STANDARD_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")
)


def parse(path: str, content: bytes) -> Node:
    """Parses the content of the file at `path`."""
    text = as_text(content).rstrip("\x1a")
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
