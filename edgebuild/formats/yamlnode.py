"""A value of a YAML file, with the line that it stands on."""

import datetime
from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError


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
        import yaml

        try:
            guess = yaml.safe_load(self.value)
        except (yaml.YAMLError, ValueError):
            return self.value
        return guess if isinstance(guess, int | float | datetime.date) else self.value

    def describe(self) -> str:
        if isinstance(self.value, str):
            return repr(self.value if len(self.value) <= 60 else self.value[:57] + "...")
        if self.value is None:
            return "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"
