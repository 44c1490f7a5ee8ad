"""Dataclasses whose fields are the keys of a settings file."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from edgebuild.formats.schema import Key, Type


def setting(
    type: Type,
    doc: str,
    default: Any = dataclasses.MISSING,
    *,
    factory: Callable[[], Any] | None = None,
    default_doc: str = "",
    required: bool = False,
) -> Any:
    """Declares a field that is also a key. `factory` makes a default that is mutable; see `Key`."""
    shown = None if default is dataclasses.MISSING else default
    metadata = {"key": Key(type, doc, required, shown, default_doc)}
    if factory:
        return dataclasses.field(default_factory=factory, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def keys_of(settings: Any) -> dict[str, Key]:
    """Returns the keys that a dataclass declares with `setting`, in its order."""
    return {field.name: field.metadata["key"] for field in dataclasses.fields(settings) if field.metadata}


def defaults_of(keys: Mapping[str, Key]) -> dict[str, Any]:
    """Returns the default of each key that has one."""
    return {name: key.default for name, key in keys.items() if key.default is not None}
