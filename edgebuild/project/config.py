"""edgebuild.yml: what a project adds to the built-in targets. It is trusted, like dodo.py."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgebuild.errors import InputError
from edgebuild.formats import yamlfile
from edgebuild.formats.declarations import keys_of, setting
from edgebuild.formats.schema import Flag, Record
from edgebuild.project.keys.boards import (
    BOARD_KEYS,
    CONNECTION_KEYS,
    IOTLAB_KEYS,
    TARGET_NAME,
    BoardName,
    Boards,
)
from edgebuild.project.keys.fleet import FLEET_KEYS, Fleet, TargetName, read_fleet
from edgebuild.project.keys.functions import Functions
from edgebuild.project.keys.platforms import Platforms
from edgebuild.project.keys.sharing import CACHE_KEYS, CLUSTER_KEYS, CacheSettings, ClusterSettings, Service
from edgebuild.targets import riot
from edgebuild.targets.boards import boards
from edgebuild.targets.chips import SIZE_KEYS, chips
from edgebuild.targets.platforms import built_in

__all__ = [
    "BOARD_KEYS",
    "CONFIG_KEYS",
    "FILE",
    "IOTLAB_KEYS",
    "BoardName",
    "Config",
    "config_file",
    "read_config",
]

FILE = "edgebuild.yml"
MAX_FILE_BYTES = 1024**2


@dataclass(frozen=True)
class Config:
    boards: Mapping[str, Mapping[str, Any]] = setting(
        Boards(),
        "[Chips](chips.md#your-own-chip) and [RIOT boards](riot.md) with settings of their own",
        factory=dict,
    )
    # It holds the built-in ones too.
    platforms: Mapping[str, Mapping[str, Any]] = setting(
        Platforms(TARGET_NAME),
        "Further processors, and outside compilers, as [platforms](platforms.md)",
        factory=built_in,
    )
    folder: str = ""
    allow_pytorch: bool = setting(
        Flag(), "Load [PyTorch files](models.md), which can run code", default=False
    )
    metrics: Mapping[str, Mapping[str, Any]] = setting(
        Functions(are_metrics=True), "[Your own metrics](metrics.md#your-own), by name", factory=dict
    )
    transforms: Mapping[str, Mapping[str, Any]] = setting(
        Functions(are_metrics=False),
        "[Your own transforms](data.md#your-own-transform), by name",
        factory=dict,
    )
    fleet: Fleet = field(default_factory=Fleet)
    cache: CacheSettings | None = setting(
        Service(CACHE_KEYS, CacheSettings),
        "Where clones and machines [share results](cache.md)",
        default=None,
    )
    cluster: ClusterSettings | None = setting(
        Service(CLUSTER_KEYS, ClusterSettings),
        "The [Dask cluster](cluster.md) that runs the steps",
        default=None,
    )

    def board_settings(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the settings of a step that builds for the board, and those that running on it adds."""
        given = self.boards.get(name, {})
        if not given and name in boards():
            return {"board": name}, {}
        if not given and name in chips() and name not in riot.board_names():
            given = {"like": name}
        if "like" in given:
            sizes = {key: given[key] for key in SIZE_KEYS if key in given}
            return {"board": name, "chip": sizes}, {"chip": dict(given)}
        build: dict[str, Any] = {"board": given.get("riot", name), "make": given.get("make", {})}
        connection = {key: given[key] for key in CONNECTION_KEYS if key in given}
        # RIOT's own way to ask for it. To pass it over would flash a board that was meant to be spared.
        wished = os.environ.get("EMULATE") == "1"
        if given.get("emulate", wished) and not build["board"].startswith("native"):
            build["emulate"] = True
        return {"board": name, "riot": build}, {"connection": connection} if connection else {}


CONFIG_KEYS = {**keys_of(Config), **FLEET_KEYS}


def config_file(folder: str = "") -> str | None:
    found = sorted(
        os.path.join(folder, name)
        for name in os.listdir(folder or ".")
        if re.fullmatch(r"edgebuild\.ya?ml", name, re.IGNORECASE)
    )
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} both configure the project; keep one")
    return found[0] if found else None


def read_config(folder: str = "", load: yamlfile.Load = yamlfile.load) -> Config:
    path = config_file(folder)
    if not path:
        return Config(folder=folder)
    given = Record(CONFIG_KEYS).read(load(path, MAX_FILE_BYTES), "the file")
    target = TargetName(BoardName(tuple(given.get("boards", ()))), tuple(given.get("platforms", built_in())))
    fleet = read_fleet(given.pop("device_types", None), given.pop("hosts", None), target)
    return Config(**given, folder=folder, fleet=fleet)
