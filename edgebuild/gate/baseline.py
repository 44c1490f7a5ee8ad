"""baseline.json: the accepted figures, by `CASE@BOARD`. Sorted, a line for each layer, to suit a diff."""

import json
import os
from collections.abc import Mapping
from typing import Any

from edgebuild.errors import InputError
from edgebuild.figures import FIGURES, LAYER_FIGURES
from edgebuild.files import parse_json, replace_users_file

FILE = "baseline.json"
FORMAT = 1
MAX_FILE_BYTES = 64 * 1024**2


def read(path: str = FILE) -> dict[str, Any]:
    """Returns the checked entries; none if there is no file."""
    if not os.path.lexists(path):
        return {}
    content = parse_json(path, MAX_FILE_BYTES)
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, and this edgebuild knows {FORMAT}; upgrade edgebuild"
        )
    entries = content.get("figures") if version == FORMAT else None
    if not isinstance(entries, dict):
        raise _damaged(path, "figures")
    for name, entry in entries.items():
        if not _is_sound(entry):
            raise _damaged(path, name)
    return entries


def _damaged(path: str, key: str) -> InputError:
    return InputError(f"{path}: {key!r} is damaged; restore the file, or delete it and run `doit baseline`")


def _are_numbers(values: Any, count: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) == count
        and all(isinstance(value, int | float) and abs(value) < 2**63 for value in values)
    )


def _are_names(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _is_sound(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("metrics", {}), dict)
        and all(
            entry.get(key) is None or _are_numbers([entry[key]], 1)
            for key in (*FIGURES, *entry.get("metrics", ()))
        )
        and (entry.get("interval") is None or _are_numbers(entry["interval"], 2))
        and all(isinstance(entry.get(key, {}), dict) for key in ("layers", "fused", "toolchain"))
        and all(_are_numbers(layer, len(LAYER_FIGURES)) for layer in entry.get("layers", {}).values())
        and all(_are_names(names) for names in entry.get("fused", {}).values())
    )


def write(entries: Mapping[str, Mapping[str, Any]], path: str = FILE) -> None:
    """Replaces the file with these entries, less the figures that are missing."""
    figures = {
        name: {key: value for key, value in entry.items() if value is not None}
        for name, entry in entries.items()
    }
    replace_users_file(path, _to_json({"format": FORMAT, "figures": figures}) + "\n")


def _to_json(value: Any, indent: str = "") -> str:
    """Writes JSON with a line for each key, sorted, and each list on one line."""
    if not (isinstance(value, dict) and value):
        return json.dumps(value)
    inner = indent + "  "
    lines = [f"{inner}{json.dumps(key)}: {_to_json(value[key], inner)}" for key in sorted(value)]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
