"""JSON Schemas for editors, from the declarations that read the files.

They describe the usual spellings. The readers also take any letter case, and numbers in quotes.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

from edgebuild.formats import schema
from edgebuild.formats.schema import Key, ListOf, MapOf, Record, Text
from edgebuild.project import config, settings
from edgebuild.project.keys import budgets, fleet, quantizing, sharing, sources
from edgebuild.project.keys import platforms as platform_keys
from edgebuild.targets.boards import boards
from edgebuild.targets.platforms import built_in

Schema = dict[str, Any]
FILES = ("case", "defaults", "edgebuild")


def for_file(name: str) -> Schema:
    keys = {"case": settings.CASE_KEYS, "defaults": settings.DEFAULTS_KEYS, "edgebuild": config.CONFIG_KEYS}[
        name
    ]
    if name == "edgebuild":
        types = MapOf(Text(), Record(fleet.type_keys(config.BoardName())))
        hosts = _any(schema.File(), ListOf(Text()), MapOf(Text(), schema.OrNothing(ListOf(Text()))))
        later = {"device_types": _any(schema.File(), types), "hosts": hosts}
        body = _record({key: each for key, each in keys.items() if key not in later})
        body["properties"] |= {key: {"description": keys[key].doc, **each} for key, each in later.items()}
    else:
        body = _record(keys)
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"edgebuild's {name}.yml", **body}


def _record(keys: Mapping[str, Key]) -> Schema:
    properties = {
        name: {**({"description": key.doc} if key.doc else {}), **of(key.type)} for name, key in keys.items()
    }
    required = [name for name, key in keys.items() if key.required]
    kind = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return {**kind, "properties": properties, "additionalProperties": False}


def _any(*types: schema.Type) -> Schema:
    return {"anyOf": list(map(of, types))}


@functools.singledispatch
def of(kind: schema.Type) -> Schema:
    """A value with a unit or a syntax of its own is left to the reader."""
    return {"type": ["string", "number"]}


@of.register
def _(kind: Record) -> Schema:
    return _record(kind.keys)


@of.register
def _(kind: schema.Choice) -> Schema:
    return {"enum": list(kind.names)} if kind.names else {"type": "string", "examples": list(built_in())}


@of.register
def _(kind: schema.Number) -> Schema:
    return {"type": ["number", "string"], **({"minimum": kind.least} if math.isfinite(kind.least) else {})}


@of.register
def _(kind: ListOf) -> Schema:
    many = {"type": "array", "items": of(kind.item)}
    return {"anyOf": [many, of(kind.item)]} if kind.is_set else many


_RULES: dict[type, Any] = {
    schema.Flag: lambda _: {"enum": [True, False, "yes", "no", "on", "off"]},
    schema.File: lambda _: {"type": "string"},
    schema.Integer: lambda kind: {"type": "integer", "minimum": kind.least, "maximum": kind.most},
    schema.OrNothing: lambda kind: {"anyOf": [of(kind.type), {"type": "null"}]},
    MapOf: lambda kind: {"type": "object", "additionalProperties": of(kind.values)},
    config.BoardName: lambda _: {"type": "string", "examples": list(boards())},
    config.Boards: lambda _: of(MapOf(Text(), Record(config.BOARD_KEYS))),
    platform_keys.Platforms: lambda _: of(MapOf(Text(), Record(platform_keys.PLATFORM_KEYS))),
    fleet.ScheduleOptions: lambda _: _any(schema.Flag(), Record(fleet.SCHEDULE_KEYS)),
    sharing.Location: lambda _: {"type": ["string", "boolean"]},
    sharing.Address: lambda _: {"type": ["string", "boolean"]},
    sharing.Service: lambda kind: _any(kind.first[1], Record(kind.keys)),
    sharing.Option: lambda _: {"type": ["string", "number", "boolean"]},
    sources.Source: lambda _: _any(schema.File(), Record(sources.SOURCE_KEYS)),
    sources.ByChannel: lambda kind: _any(kind.item, ListOf(kind.item)),
    sources.Resize: lambda _: _any(sources.WAYS_TO_RESIZE, ListOf(schema.Integer(1, 2**14))),
    sources.Names: lambda _: of(ListOf(Text())),
    quantizing.Quantize: lambda _: _any(schema.Flag(), schema.File(), Record(quantizing.QUANTIZE_KEYS)),
    budgets.Allowance: lambda _: {"type": ["string", "number", "boolean"]},
    budgets.Regression: lambda _: _any(budgets.Allowance(), Record(budgets.ALLOWANCE_KEYS)),
    budgets.Require: lambda _: {
        **_record(budgets.LIMIT_KEYS),
        "additionalProperties": _record(budgets.LIMIT_KEYS),
    },
}
for _kind, _rule in _RULES.items():
    of.register(_kind, _rule)
