"""JSON Schemas for editors, from the declarations that read the files."""

from edgebuild.formats.schema import Record, Schema, Type
from edgebuild.project import config, settings

FILES = {"case": settings.CASE_KEYS, "defaults": settings.DEFAULTS_KEYS, "edgebuild": config.CONFIG_KEYS}


def for_file(name: str) -> Schema:
    """Returns the schema of one of `FILES`."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"edgebuild's {name}.yml",
        **of(Record(FILES[name])),
    }


def of(kind: Type) -> Schema:
    """Returns the schema of one value."""
    return kind.json_schema()
