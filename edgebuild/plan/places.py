"""The target of a device type, which is a board or a Linux platform: what it takes to build and run there."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from edgebuild.plan.targets import Targets
from edgebuild.project.keys.fleet import PIPELINE_KEYS
from edgebuild.project.settings import Settings
from edgebuild.targets.platforms import Machine


class Place(NamedTuple):
    settings: Mapping[str, Any]  # that decide the code
    tools: tuple[str, ...]
    remote: Mapping[str, Any]  # the settings with which it is timed on one of a cluster's hosts
    device: str | None = None
    measures_host: bool = True
    problem: str | None = None  # why it cannot be timed


def place_of(name: str, targets: Targets, given: Settings, reading: Mapping[str, Any]) -> Place:
    """`reading` has the settings with which the model is read."""
    settings = {**reading, "name": given.name}
    if name in targets.config.platforms:
        return _platform(name, targets, given, settings)
    target = targets.board(name)
    # The budgets that `fit` heeds are for the whole model, and not for its layers.
    settings["optimize"] = "speed" if given.optimize == "fit" else given.optimize
    tools = target.builders + target.runners
    return Place({**settings, **target.run}, tools, {}, target.device, target.measures_host)


def _platform(name: str, targets: Targets, given: Settings, common: Mapping[str, Any]) -> Place:
    if targets.compiler(name):
        problem = f"{name} has a compiler of its own; `profile_on` takes a board or a Linux platform"
        return Place(common, (), {}, problem=problem)
    machine, tools = targets.machine(name)
    settings = {**common, "machine": machine, **({"threads": given.threads} if given.threads > 1 else {})}
    fleet, cluster = targets.config.fleet, targets.config.cluster
    hosts = [host for kind, names in fleet.hosts.items() if fleet.targets.get(kind) == name for host in names]
    if cluster and hosts and name != "host":
        timeout = given.pipeline.get("timeout", PIPELINE_KEYS["timeout"].default)
        return Place(settings, tools, {"hosts": hosts, "cluster": asdict(cluster), "timeout": timeout})
    if Machine.of(machine).is_native:
        return Place(settings, tools, {})
    problem = (
        f"this machine is no {name}, so it cannot time one; set up a `cluster` with a worker on such a "
        "machine, named as under `hosts`, or bring a profile that was measured on one"
    )
    return Place(settings, tools, {}, problem=problem)
