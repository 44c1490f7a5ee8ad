"""Remembers the YAML of settings files, since parsing them all would be much of a run with nothing to do."""

import functools
import json
from importlib.util import find_spec
from typing import Any

from edgebuild.engine.digests import Digests
from edgebuild.formats import yamlfile
from edgebuild.formats.yamlfile import Node

_MAX_VALUES = 10_000  # aliases can make a small file a huge tree
_READERS = (__name__, "edgebuild.files", "edgebuild.formats.yamlparser", "yaml")


class SettingsMemo:
    """Only the tree is remembered. What its values mean is worked out in every run."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        sources = [spec.origin for spec in map(find_spec, _READERS) if spec and spec.origin]
        self._version = "".join((digests.of(path) or "")[:8] for path in sources)

    def load(self, path: str, limit: int) -> Node:
        """Does what `yamlfile.load` does, but parses a file only when its content is new."""
        stored = self._digests.derive(path, self._version, functools.partial(_parse, path), limit)
        try:
            return _unpack(path, json.loads(stored))
        except (ValueError, TypeError):  # the file cannot be read or is too large, or the state is damaged
            return yamlfile.load(path, limit)


def _parse(path: str, content: bytes) -> str:
    root = yamlfile.parse(path, content)
    if root.weight > _MAX_VALUES:
        return ""
    return json.dumps(_pack(root), separators=(",", ":"))


def _pack(node: Node) -> list[Any]:
    value: Any = node.value
    if isinstance(value, list):
        value = [_pack(item) for item in value]
    elif isinstance(value, dict):
        value = {key: _pack(item) for key, item in value.items()}
    return [node.line, value, node.key_line, node.weight, node.is_quoted]


def _unpack(path: str, packed: list[Any]) -> Node:
    line, value, key_line, weight, is_quoted = packed
    if isinstance(value, list):
        value = [_unpack(path, item) for item in value]
    elif isinstance(value, dict):
        value = {key: _unpack(path, item) for key, item in value.items()}
    return Node(path, line, value, key_line, weight, is_quoted)
