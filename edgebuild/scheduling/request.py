"""Makes a problem of the content of PipeEdge's three files. Messages begin with PipeEdge's words."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError, suggest
from edgebuild.profiles.pipeedge import identity
from edgebuild.project.keys.fleet import SCHEDULE_KEYS
from edgebuild.scheduling.problem import DeviceType, Problem

ELEMENT_BYTES = {
    "torch.float32": 4,
    "torch.int32": 4,
    "torch.float16": 2,
    "torch.bfloat16": 2,
    "torch.int16": 2,
    "torch.int8": 1,
    "torch.uint8": 1,
}


@dataclass(frozen=True)
class Request:
    model_name: str = "google/vit-base-patch16-224"
    dtype: str = "torch.float32"
    batch_size: int = 8
    buffers_in: int = SCHEDULE_KEYS["buffers_in"].default
    buffers_out: int = SCHEDULE_KEYS["buffers_out"].default
    time_limit: float = SCHEDULE_KEYS["time_limit"].default
    transfer: str = SCHEDULE_KEYS["transfer"].default


@dataclass(frozen=True)
class Catalogue:
    models: Mapping[str, Mapping[str, Any]]
    types: Mapping[str, Mapping[str, Any]]
    hosts: Mapping[str, Sequence[str]]

    def timings(self, kind: str, model: str) -> Sequence[Mapping[str, Any]]:
        return (self.types[kind].get("model_profiles") or {}).get(model) or ()

    def identities(self, model: str) -> set[tuple[str, int]]:
        """Returns the dtypes and batch sizes for which some host has times."""
        staffed = (kind for kind in self.types if self.hosts.get(kind))
        return {identity(timing) for kind in staffed for timing in self.timings(kind, model)}

    def problem(self, request: Request, warnings: list[str]) -> Problem:
        name = request.model_name
        known = self.identities(request.model_name)
        is_profiled = request.dtype == Request.dtype or any(dtype == request.dtype for dtype, _ in known)
        if request.dtype not in ELEMENT_BYTES or not is_profiled:
            raise InputError(
                f"Unsupported dtype: {request.dtype}\nuse {Request.dtype}, or a type of "
                f"{', '.join(list(ELEMENT_BYTES)[1:])} with which the model was profiled"
            )
        if name not in self.models:
            raise InputError(f"Model not found: {name}\n{suggest(name, self.models)}")
        model = self.models[name]
        layers = model["layers"]
        sizes = model["parameters_out"]
        if not layers:
            raise InputError(f"the model {name!r} has no layers; profile it again")
        _check_length(f"mem_MB of {name!r}", model["mem_MB"], layers)
        if 0 < len(sizes) < layers:
            warnings.append(f"Model parameters_out length {len(sizes)} < {layers}: block will be repeated")
            sizes = list(itertools.islice(itertools.cycle(sizes), layers))
        _check_length(f"parameters_out of {name!r}", sizes, layers)
        types = list(self._usable(request, layers, warnings))
        if not any(kind.hosts for kind in types):
            others = ", ".join(f"{dtype} with batch size {size}" for dtype, size in sorted(known))
            raise InputError(
                f"no host has times for {name!r} as {request.dtype} with batch size {request.batch_size}; "
                + (f"there are some for {others}" if known else "profile it on a device type that has hosts")
            )
        unit = ELEMENT_BYTES[request.dtype] * request.batch_size
        cuts = [unit * elements for elements in (model["parameters_in"], *sizes)]
        shrinks = request.transfer == "int8" and "float" in request.dtype
        sent = [size // ELEMENT_BYTES[request.dtype] for size in cuts] if shrinks else None
        return Problem(model["mem_MB"], cuts, types, request.buffers_in, request.buffers_out, sent)

    def _usable(self, request: Request, layers: int, warnings: list[str]) -> Iterator[DeviceType]:
        for name, given in sorted(self.types.items()):
            timings = self.timings(name, request.model_name)
            fitting = [
                timing for timing in timings if identity(timing) == (request.dtype, request.batch_size)
            ]
            if not fitting:
                lack = "have matching profile" if timings else "support model"
                warnings.append(f"Device type {name} doesn't {lack}: type will be skipped")
                continue
            times = fitting[-1]["time_s"]
            _check_length(f"time_s of {request.model_name!r} on {name!r}", times, layers)
            yield DeviceType(name, given["mem_MB"], given["bw_Mbps"], times, self.hosts.get(name, ()))
        for name, hosts in sorted(self.hosts.items()):
            if hosts and name not in self.types:
                warnings.append(f"Device type {name} is not defined: its hosts will be skipped")


def _check_length(what: str, values: Sequence[object], layers: int) -> None:
    if len(values) != layers:
        raise InputError(f"{what} has {len(values)} entries for {layers} layers; convert its profile again")
