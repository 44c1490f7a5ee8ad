"""Adds one profile to a user's models.yml or device_types.yml, by the rules of PipeEdge's converters.

Each function returns the lines that the converter would print.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from edgebuild.files import replace_users_file
from edgebuild.formats import pipeedge_files
from edgebuild.locks import holding
from edgebuild.profiles import pipeedge
from edgebuild.profiles.pipeedge import Profile, RefusalError

_CAPACITIES = {"mem_MB": ("memory", "-dtm"), "bw_Mbps": ("bandwidth", "-dtb")}


@contextlib.contextmanager
def _rewriting(path: str, read: Callable[[str], dict[str, Any]]) -> Iterator[dict[str, Any]]:
    with holding(os.path.realpath(path)):
        content = read(path) if os.path.exists(path) else {}
        yield content
        replace_users_file(path, pipeedge.dump(content))


def add_model(path: str, profile: Profile, overwrite: bool) -> list[str]:
    name = profile.model_name
    lines = []
    with _rewriting(path, pipeedge_files.read_models) as models:
        if name in models:
            old = f"{path}: {name}: {_shown(models[name])}"
            if not overwrite:
                raise RefusalError(
                    f"{path} has {name!r} already; -f replaces it", f"Model already exists: {old}"
                )
            lines.append(f"Overwriting existing model: {old}")
        models.update(pipeedge.merge_models([profile]))
    return lines


def add_timing(path: str, profile: Profile, given: Mapping[str, float | None], overwrite: bool) -> list[str]:
    """Adds the profile's times to a device_types.yml. `given` has the type's mem_MB and bw_Mbps."""
    name = str(profile.device_type)
    model = profile.model_name
    new = profile.timing()
    lines = []
    with _rewriting(path, pipeedge_files.read_device_types) as types:
        _check_capacities(path, name, types.get(name), given)
        timings = pipeedge.timings_of(types.setdefault(name, dict(given)), model)
        places = [at for at, old in enumerate(timings) if pipeedge.identity(old) == pipeedge.identity(new)]
        if not places:
            timings.append(new)
        else:
            old = f"{path}: {name}: {model}: {_shown(timings[places[-1]])}"
            if not overwrite:
                raise RefusalError(
                    f"{path} has this profile of {model!r} on {name!r} already; -f replaces it",
                    f"Model profile already exists: {old}",
                )
            lines.append(f"Overwriting existing model profile: {old}")
            timings[places[-1]] = new  # of several, the scheduler takes the last
    return lines


def _check_capacities(
    path: str, name: str, stored: Mapping[str, Any] | None, given: Mapping[str, float | None]
) -> None:
    for key, (noun, flag) in _CAPACITIES.items():
        if stored is None and given[key] is None:
            raise RefusalError(
                f"{name!r} is new to {path}; give its {noun} with {flag}",
                f"New device type: must specify {noun} argument",
            )
        if stored is not None and given[key] not in (None, stored[key]):
            raise RefusalError(
                f"{path} has another {noun} for {name!r}; leave out {flag}, or edit the file",
                f"Mismatch for existing device type: {key}: {stored[key]} != {given[key]}",
            )


def _shown(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in entry.items()}
