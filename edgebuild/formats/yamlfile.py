"""YAML as a tree that remembers its lines and leaves scalars as text.

YAML 1.1 guesses types: `no` is false, `010` is 8 and `1e-4` is a string. Here the schema decides
instead, so a value is read as what its key asks for. No tag is ever acted on.
"""

from collections.abc import Callable

from edgebuild.files import read_bytes
from edgebuild.formats.yamlnode import Node

__all__ = ["Load", "Node", "load", "parse"]

Load = Callable[[str, int], Node]  # `load`, or what stands in for it


def load(path: str, limit: int) -> Node:
    """Reads the one document in a file of at most `limit` bytes; an empty file gives a null node."""
    return parse(path, read_bytes(path, limit))


def parse(path: str, content: bytes) -> Node:
    """Parses the content of the file at `path`."""
    from edgebuild.formats import yamlparser  # PyYAML is slow to import, and many runs parse nothing

    return yamlparser.parse(path, content)
