"""Reads PipeEdge's models.yml, device_types.yml and devices.yml. Keys that we do not know are kept."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgebuild.formats import yamlfile
from edgebuild.formats.schema import Integer, Key, ListOf, MapOf, Number, OrNothing, Record, Text, Type
from edgebuild.formats.yamlfile import Node

MAX_FILE_BYTES = 16 * 1024**2

COUNT = Integer(0, 2**31 - 1)
CAPACITY_KEYS = {
    "mem_MB": Key(Number(0), "Memory, in 2^20 bytes", required=True),
    "bw_Mbps": Key(Number(0), "Bandwidth, in 2^20 bits per second", required=True),
}
_ELEMENTS = Integer(0, 2**63 - 1)
_MODEL = {
    "layers": Key(COUNT, required=True),
    "parameters_in": Key(_ELEMENTS, required=True),
    "parameters_out": Key(ListOf(_ELEMENTS), required=True),
    "mem_MB": Key(ListOf(Number()), required=True),
}
_TIMING = {
    "dtype": Key(Text(), required=True),
    "batch_size": Key(COUNT, required=True),
    "time_s": Key(ListOf(Number(0)), required=True),
}
_TIMINGS = MapOf(Text(), OrNothing(ListOf(Record(_TIMING, keep_other_keys=True))))
_DEVICE_TYPE = {**CAPACITY_KEYS, "model_profiles": Key(OrNothing(_TIMINGS))}


def read_models(path: str) -> dict[str, dict[str, Any]]:
    return _entries(yamlfile.load(path, MAX_FILE_BYTES), Record(_MODEL, keep_other_keys=True), "models")


def read_device_types(path: str) -> dict[str, dict[str, Any]]:
    entry = Record(_DEVICE_TYPE, keep_other_keys=True)
    return _entries(yamlfile.load(path, MAX_FILE_BYTES), entry, "device_types")


def read_devices(path: str) -> dict[str, list[str]]:
    return hosts_by_type(yamlfile.load(path, MAX_FILE_BYTES))


def hosts_by_type(node: Node) -> dict[str, list[str]]:
    entries = _entries(node, OrNothing(ListOf(Text())), "hosts")
    hosts = {kind: list(names or ()) for kind, names in entries.items()}
    refuse_repeats(hosts, node)
    return hosts


def refuse_repeats(hosts: Mapping[str, Sequence[str]], node: Node) -> None:
    seen = set()
    for name in (name for names in hosts.values() for name in names):
        if name in seen:
            raise node.error(f"the host {name!r} is listed twice, but can take one stage only; keep one")
        seen.add(name)


def _entries(node: Node, entry: Type, key: str) -> dict[str, Any]:
    return OrNothing(MapOf(Text(), entry)).read(node, key) or {}
