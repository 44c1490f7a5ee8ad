"""The device types and hosts that models are split over, and a case's wishes for its schedule."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edgebuild.errors import InputError, suggest
from edgebuild.formats import pipeedge_files
from edgebuild.formats.schema import (
    Choice,
    Duration,
    File,
    Flag,
    Integer,
    Key,
    ListOf,
    MapOf,
    Names,
    OrNothing,
    Record,
    Schema,
    Text,
    Type,
    any_of,
)
from edgebuild.formats.yamlfile import Node
from edgebuild.project.keys.boards import BoardName
from edgebuild.targets.boards import boards

ASSUMED_MBPS = 1000

_BUFFERS = Integer(0, 2**16)
SCHEDULE_KEYS = {
    "dtype": Key(
        Text(),
        "With `batch_size`, chooses among a model's profiles",
        default_doc="that of the case's profiles; of several, `torch.float32` if that has batch size 8",
    ),
    "batch_size": Key(
        Integer(1, 2**31 - 1),
        "The microbatch's size",
        default_doc="that of the case's profiles; of several, 8, or else the smallest",
    ),
    "buffers_in": Key(_BUFFERS, "Microbatches queued before a stage", default=2),
    "buffers_out": Key(_BUFFERS, "Microbatches queued after a stage", default=2),
    "time_limit": Key(Duration(), "After this long, take the best split found", default=60.0),
    "transfer": Key(
        Choice("type", ("float", "int8")),
        "How float tensors travel between stages: as `float`, or as `int8`, which changes the results",
        default="float",
    ),
}
PIPELINE_KEYS = {
    "duration": Key(Duration(), "How long the pipeline is timed", default=3.0),
    "timeout": Key(Duration(), "How long a host may stay silent, or spend on one microbatch", default=30.0),
}


@dataclass(frozen=True)
class TargetName(Type):
    """A Linux platform or a board. `host` is the former."""

    board: Type = field(default_factory=BoardName)
    platforms: tuple[str, ...] = ()
    expected = "the name of a board or of a Linux platform"

    def read(self, node: Node, key: str) -> str:
        if not isinstance(node.value, str):
            raise self.refuse(node, key)
        name = node.value.strip().lower()
        if name in self.platforms:
            return name
        if difflib.get_close_matches(name, self.platforms, cutoff=0.85):
            raise node.error(f"unknown platform {node.describe()}; {suggest(name, self.platforms)}")
        board: str = self.board.read(node, key)
        return board

    def json_schema(self) -> Schema:
        return self.board.json_schema()

    def with_names(self, names: Names) -> Type:
        return TargetName(self.board.with_names(names), names["platform"])


class ScheduleOptions(Type):
    expected = "true, false, or a mapping with some of " + ", ".join(SCHEDULE_KEYS)

    def read(self, node: Node, key: str) -> Any:
        if isinstance(node.value, dict):
            return Record(SCHEDULE_KEYS).read(node, key) or True
        try:
            return Flag().read(node, key)
        except InputError:
            raise self.refuse(node, key) from None

    def json_schema(self) -> Schema:
        return any_of(Flag(), Record(SCHEDULE_KEYS))


@dataclass
class Fleet:
    types: dict[str, dict[str, Any]] = field(default_factory=dict)  # mem_MB and bw_Mbps of each
    targets: dict[str, str] = field(default_factory=dict)  # device type -> where its times are measured
    hosts: dict[str, list[str]] = field(default_factory=dict)
    types_file: str | None = None
    hosts_file: str | None = None
    timed: set[str] = field(default_factory=set)  # the types for which `types_file` has times
    assumption: str | None = None
    problem: str | None = None  # with one of the two files; it fails only the tasks that use them


def type_keys(target: Type) -> dict[str, Key]:
    return {
        **pipeedge_files.CAPACITY_KEYS,
        "profile_on": Key(target, "The board or Linux platform that it is"),
    }


@dataclass(frozen=True)
class _Later(Type):
    """Is left to `read_fleet`, which needs both keys and the project's boards."""

    forms: tuple[Type, ...]
    expected = "anything"

    def read(self, node: Node, key: str) -> Node:
        return node

    def json_schema(self) -> Schema:
        return any_of(*self.forms)


FLEET_KEYS = {
    "device_types": Key(
        _Later((File(), MapOf(Text(), Record(type_keys(TargetName()))))),
        "Memory and bandwidth of each [kind of host](scheduling.md), or a `device_types.yml`",
    ),
    "hosts": Key(
        _Later((File(), ListOf(Text()), MapOf(Text(), OrNothing(ListOf(Text()))))),
        "The hosts of each device type, or a `devices.yml`",
    ),
}


def read_fleet(types: Node | None, hosts: Node | None, target: Type) -> Fleet:
    """Reads the values of FLEET_KEYS and the files that they name. `target` reads a `profile_on`."""
    fleet = Fleet()
    if types:
        _read_types(fleet, types, target)
    if hosts:
        _read_hosts(fleet, hosts)
    try:
        _read_files(fleet)
    except InputError as error:
        fleet.problem = str(error)
        return fleet

    if "host" in fleet.hosts and "host" not in fleet.types:
        _assume_this_machine(fleet)
    if hosts and not fleet.hosts_file:
        _refuse_unknown_types(fleet, hosts)
    for name, given in fleet.types.items():
        if where := given.pop("profile_on", name if name in boards() else None):
            fleet.targets[name] = where
    return fleet


def _read_types(fleet: Fleet, types: Node, target: Type) -> None:
    if isinstance(types.value, str):
        fleet.types_file = File().read(types, "device_types")
    elif types.value is not None:
        fleet.types = MapOf(Text(), Record(type_keys(target))).read(types, "device_types")


def _read_hosts(fleet: Fleet, hosts: Node) -> None:
    if isinstance(hosts.value, str):
        fleet.hosts_file = File().read(hosts, "hosts")
    elif isinstance(hosts.value, list):
        fleet.hosts = {"host": list(ListOf(Text()).read(hosts, "hosts"))}
        pipeedge_files.refuse_repeats(fleet.hosts, hosts)
    else:
        fleet.hosts = pipeedge_files.hosts_by_type(hosts)


def _refuse_unknown_types(fleet: Fleet, hosts: Node) -> None:
    for name in fleet.hosts:
        if name not in fleet.types:
            advice = suggest(name, fleet.types) if fleet.types else "declare it under `device_types`"
            raise hosts.error(f"`hosts` names the unknown device type {name!r}; {advice}")


def _read_files(fleet: Fleet) -> None:
    if fleet.hosts_file:
        fleet.hosts = pipeedge_files.read_devices(fleet.hosts_file)
    if fleet.types_file:
        content: Mapping[str, Any] = pipeedge_files.read_device_types(fleet.types_file)
        fleet.timed = {name for name, given in content.items() if given.get("model_profiles")}
        for name, given in content.items():
            fleet.types[name] = {key: given[key] for key in pipeedge_files.CAPACITY_KEYS}


def _assume_this_machine(fleet: Fleet) -> None:
    # In whole steps of 256 MB, since a virtual machine's figure moves a little from one start to the next.
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**28 * 256
    fleet.types["host"] = {"mem_MB": memory, "bw_Mbps": ASSUMED_MBPS}
    fleet.assumption = (
        f"hosts of the type `host` are taken to have this machine's {memory} MB, and {ASSUMED_MBPS} Mbps; "
        "to change that, declare the type under `device_types` in edgebuild.yml"
    )
