"""A case's `variants` and `matrix` keys. Each is read as the settings that differ, by each variant's name."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from edgebuild.errors import suggest
from edgebuild.formats.schema import Key, MapOf, Names, Record, Schema, Text, Type
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.quantizing import QUANTIZE_KEYS
from edgebuild.project.keys.sources import DATA_KEYS

MAX_VARIANTS = 256
MAX_NAME_LENGTH = 100

_NAME = Text(rf"[\w.-]{{1,{MAX_NAME_LENGTH}}}", "a name of letters, digits, `_`, `.` or `-`")
_INNER_KEYS = {
    f"{outer}.{name}": key
    for outer, keys in (("quantize", QUANTIZE_KEYS), ("data", DATA_KEYS))
    for name, key in keys.items()
}

Changes = dict[str, Any]  # a key with a dot is one within `quantize` or `data`


@dataclass(frozen=True)
class _Varying(Type):
    case_keys: Callable[[], Mapping[str, Key]]  # which these keys are among
    names: Names | None = None

    def with_names(self, names: Names) -> Type:
        return replace(self, names=names)

    def _changes(self) -> Record:
        own = {name: key for name, key in self.case_keys().items() if not isinstance(key.type, _Varying)}
        record = Record({**own, **{name: replace(key, required=False) for name, key in _INNER_KEYS.items()}})
        return record.with_names(self.names) if self.names else record

    def _check_count(self, node: Node, key: str, count: int) -> None:
        if count > MAX_VARIANTS:
            raise node.error(
                f"{key} makes {count:,} variants, over the limit of {MAX_VARIANTS}; take fewer values"
            )


class Variants(_Varying):
    expected = "a mapping of names to settings"

    def read(self, node: Node, key: str) -> dict[str, Changes]:
        self._check_count(node, key, len(node.value) if isinstance(node.value, dict) else 0)
        return MapOf(_NAME, self._changes()).read(node, key)

    def json_schema(self) -> Schema:
        return {"type": "object", "additionalProperties": {"type": ["object", "null"]}}


class Matrix(_Varying):
    expected = "a mapping of settings to lists of their values"

    def read(self, node: Node, key: str) -> dict[str, Changes]:
        if not isinstance(node.value, dict):
            raise self.refuse(node, key)
        for written, values in node.value.items():
            if not values.value or isinstance(values.value, str):
                raise values.error(f"{key}.{written} must be a list of values, found {values.describe()}")
        self._check_count(node, key, math.prod(len(values.value or ()) for values in node.value.values()))
        changes = self._changes()
        axes = [self._axis(changes, written, values) for written, values in node.value.items()]
        found: dict[str, Changes] = {}
        for chosen in itertools.product(*axes) if axes else ():
            name = "-".join(word for word, _ in chosen)
            if name in found or len(name) > MAX_NAME_LENGTH:
                problem = "two variants" if name in found else "a variant too long a name,"
                raise node.error(
                    f"{key} gives {problem} {name[:60]!r}; name the values, as in `KEY: {{NAME: VALUE}}`"
                )
            found[name] = {setting: value for _, change in chosen for setting, value in change.items()}
        return found

    def json_schema(self) -> Schema:
        return {"type": "object", "additionalProperties": {"type": ["array", "object"]}}

    def _axis(self, changes: Record, written: str, values: Node) -> list[tuple[str, Changes]]:
        """Reads a setting's values, each with its part of a variant's name."""
        setting = written.strip().lower()
        if setting not in changes.keys:
            raise values.key_error(f"unknown key {written!r}; {suggest(setting, changes.keys)}")
        if isinstance(values.value, dict):
            named = [
                (_NAME.read(replace(values, value=name), "a name"), one) for name, one in values.value.items()
            ]
        else:
            assert isinstance(values.value, list)
            named = [(_word(one), one) for one in values.value]
        return [(word, {setting: changes.keys[setting].type.read(one, setting)}) for word, one in named]


def _word(value: Node) -> str:
    """Spells a value as a part of a name."""
    if isinstance(value.value, str):
        return re.sub(r"[^\w.-]+", "_", value.value.strip()) or "none"
    parts = value.value.values() if isinstance(value.value, dict) else value.value or ()
    return "_".join(map(_word, parts)) or "none"


def changed(values: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """Returns a case's settings with those of one of its variants."""
    result = {**values, **{key: value for key, value in changes.items() if "." not in key}}
    for key in filter(_INNER_KEYS.__contains__, changes):
        outer, _, inner = key.partition(".")
        if isinstance(result.get(outer), Mapping):  # a float variant stays so, whatever `quantize.io` says
            result[outer] = {
                **result[outer],
                inner: list(changes[key]) if isinstance(changes[key], tuple) else changes[key],
            }
    return result
