"""edgebuild.yml: what a project adds to the built-in targets. It is trusted, like dodo.py."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgebuild.errors import InputError, suggest
from edgebuild.formats import yamlfile
from edgebuild.formats.schema import Duration, Flag, Integer, Key, MapOf, Record, Text, Type
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.fleet import Fleet, read_fleet
from edgebuild.project.keys.platforms import Platforms
from edgebuild.project.keys.sharing import CACHE_KEYS, CLUSTER_KEYS, CacheSettings, ClusterSettings, Service
from edgebuild.targets import riot
from edgebuild.targets.boards import boards
from edgebuild.targets.platforms import built_in

FILE = "edgebuild.yml"
MAX_FILE_BYTES = 1024**2

_TARGET_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_NAME = Text(_TARGET_NAME, "a name of letters, digits, `-`, `_` and `.`")
# RIOT's makefiles put these into commands unquoted.
_WORD = Text(r"[A-Za-z0-9_./:+,@=-]+", "one word of letters, digits and `_./:+,@=-`")


@dataclass(frozen=True)
class BoardName(Type):
    """A built-in board, one that the project declares, or one of RIOT's."""

    declared: tuple[str, ...] = ()
    only_riot: bool = False
    expected = "the name of a board"

    def read(self, node: Node, key: str) -> str:
        if not isinstance(node.value, str):
            raise self.refuse(node, key)
        own = () if self.only_riot else (*boards(), *self.declared)
        name = node.value.strip().lower()
        if name in own:
            return name
        riots = riot.board_names()
        if name in riots:
            return riots[name]
        # With no checkout to ask, what does not look like a slip is left for its tasks to report.
        is_slip = name.startswith("qemu") or difflib.get_close_matches(name, own, cutoff=0.7)
        if riots or is_slip or not re.fullmatch(_TARGET_NAME, name):
            raise node.error(f"unknown board {node.describe()}; {suggest(name, (*own, *riots))}")
        return name


IOTLAB_KEYS = {
    "site": Key(Text(r"[a-z]+", "a site such as grenoble"), "Where to start an experiment"),
    "node": Key(
        Text(r"[a-z0-9-]+-[0-9]+\.[a-z]+\.iot-lab\.info", "a node such as m3-1.grenoble.iot-lab.info"),
        "A node in a running experiment of yours, which is left running",
    ),
    "wait": Key(Duration(), "How long to wait for the experiment to start"),
    "duration": Key(Duration(), "How long to reserve the node for"),
}
_BUILD_KEYS = {
    "riot": Key(BoardName(only_riot=True), "RIOT's name for the board"),
    "emulate": Key(Flag(), "Run on QEMU"),
    "make": Key(
        MapOf(Text(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name"), Text(r"[^\x00\n]*")),
        "Variables for RIOT's build system",
    ),
}
_CONNECTION_KEYS = {
    "port": Key(_WORD, "The serial port"),
    "serial": Key(_WORD, "The serial number of the debug adapter"),
    "retries": Key(Integer(0, 100), "Further attempts after a failed flash or a disturbed exchange"),
    "answer_timeout": Key(Duration(), "How long the firmware may take to answer"),
    "flash_timeout": Key(Duration(), "How long flashing may take"),
    "iotlab": Key(Record(IOTLAB_KEYS), "Use a node of FIT IoT-LAB"),
}
BOARD_KEYS = {**_BUILD_KEYS, **_CONNECTION_KEYS}


class Boards(Type):
    expected = "a mapping from names to boards"

    def read(self, node: Node, key: str) -> dict[str, dict[str, Any]]:
        if node.value is None:
            return {}
        if not isinstance(node.value, dict):
            raise self.refuse(node, key)
        found = {}
        for written, entry in node.value.items():
            name_node = Node(node.file, entry.key_line, written)
            name = _NAME.read(name_node, "a board's name").lower()
            if name in boards() or name in found:
                raise entry.key_error(f"there is a board {name!r} already; choose another name")
            found[name] = given = Record(BOARD_KEYS).read(entry, f"the board {name}")
            if "riot" not in given:
                given["riot"] = BoardName(only_riot=True).read(name_node, key)
            places = [place for place in ("emulate", "port", "serial") if given.get(place)]
            places += ["iotlab"] if "iotlab" in given else []
            if len(places) > 1 and places != ["port", "serial"]:
                raise entry.key_error(f"{name} has both `{places[0]}` and `{places[-1]}`; keep one")
        return found


class _Later(Type):
    """Read once the project's boards are known."""

    expected = "anything"

    def read(self, node: Node, key: str) -> Node:
        return node


CONFIG_KEYS = {
    "boards": Key(Boards(), "RIOT boards with settings of their own"),
    "platforms": Key(Platforms(_NAME), "Further processors, and outside compilers"),
    "allow_pytorch": Key(Flag(), "Load PyTorch files, which can run code"),
    "device_types": Key(_Later(), "Memory and bandwidth of each kind of host, or a device_types.yml"),
    "hosts": Key(_Later(), "The hosts of each device type, or a devices.yml"),
    "cache": Key(Service(CACHE_KEYS, CacheSettings), "Where clones and machines share results"),
    "cluster": Key(Service(CLUSTER_KEYS, ClusterSettings), "The Dask cluster that runs the steps"),
}


@dataclass(frozen=True)
class Config:
    boards: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    platforms: Mapping[str, Mapping[str, Any]] = field(default_factory=built_in)  # the built-in ones too
    folder: str = ""
    allow_pytorch: bool = False
    fleet: Fleet = field(default_factory=Fleet)
    cache: CacheSettings | None = None
    cluster: ClusterSettings | None = None

    def board_settings(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a step that builds for the board is told, and what one that runs on it is told too."""
        if name in boards():
            return {"board": name}, {}
        given = self.boards.get(name, {})
        build: dict[str, Any] = {"board": given.get("riot", name), "make": given.get("make", {})}
        connection = {key: given[key] for key in _CONNECTION_KEYS if key in given}
        # RIOT's own way to ask for it. To pass it over would flash a board that was meant to be spared.
        wished = os.environ.get("EMULATE") == "1"
        if given.get("emulate", wished) and not build["board"].startswith("native"):
            build["emulate"] = True
        return {"board": name, "riot": build}, {"connection": connection} if connection else {}


def config_file(folder: str = "") -> str | None:
    found = sorted(
        os.path.join(folder, name)
        for name in os.listdir(folder or ".")
        if re.fullmatch(r"edgebuild\.ya?ml", name, re.IGNORECASE)
    )
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} both configure the project; keep one")
    return found[0] if found else None


def read_config(folder: str = "") -> Config:
    path = config_file(folder)
    if not path:
        return Config(folder=folder)
    given = Record(CONFIG_KEYS).read(yamlfile.load(path, MAX_FILE_BYTES), "the file")
    target = BoardName(tuple(given.get("boards", ())))
    fleet = read_fleet(given.pop("device_types", None), given.pop("hosts", None), target)
    return Config(**given, folder=folder, fleet=fleet)
