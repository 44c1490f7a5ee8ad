"""Metis's profiles: one JSON file for each device type, degree of tensor parallelism and batch size."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edgebuild.errors import InputError
from edgebuild.files import parse_json
from edgebuild.profiles import metis_names
from edgebuild.profiles.metis_names import MetisName
from edgebuild.profiles.pipeedge import Profile

MAX_FILE_BYTES = 16 * 1024**2
ACTIVATIONS = "model.parameters.activation_parameters_bytes"
_COMPUTE = "execution_time.layer_compute_total_ms"


@dataclass(frozen=True)
class MetisProfile:
    file: str
    name: MetisName
    model_name: str | None
    compute_ms: list[float]
    memory_mb: list[float]
    parameter_bytes: list[float]
    activation_bytes: list[float] | None
    forward_backward_ms: float
    batch_generator_ms: float
    optimizer_ms: float


class _Document:
    def __init__(self, path: str) -> None:
        self._path = path
        self._content = parse_json(path, MAX_FILE_BYTES)

    def get(self, key: str) -> Any:
        value = self._content
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def number(self, key: str) -> float:
        value = self.get(key)
        if not _is_amount(value):
            raise self._refuse(key, "a number of at least 0")
        return value

    def numbers(self, key: str, count: int | None = None) -> list[float]:
        values = self.get(key)
        if not (isinstance(values, list) and values and all(map(_is_amount, values))):
            raise self._refuse(key, "a list with a number of at least 0 for each layer")
        if count not in (None, len(values)):
            raise InputError(
                f"{self._path}: {key} has {len(values)} entries and {_COMPUTE} has {count}; "
                "give one for each layer in both"
            )
        return values

    def _refuse(self, key: str, expected: str) -> InputError:
        if self.get(key) is None:
            return InputError(f"{self._path}: lacks the key {key}; add it as {expected}")
        return InputError(f"{self._path}: {key} must be {expected}, found {self.get(key)!r:.60}")


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63


def _read(path: str, name: MetisName) -> MetisProfile:
    document = _Document(path)
    compute = document.numbers(_COMPUTE)
    model_name = document.get("model.model_name")
    return MetisProfile(
        path,
        name,
        model_name if isinstance(model_name, str) and model_name.strip() else None,
        compute,
        document.numbers("execution_memory.layer_memory_total_mb", len(compute)),
        document.numbers("model.parameters.parameters_per_layer_bytes", len(compute)),
        document.numbers(ACTIVATIONS, len(compute)) if document.get(ACTIVATIONS) else None,
        document.number("execution_time.forward_backward_time_ms"),
        document.number("execution_time.batch_generator_time_ms"),
        document.number("execution_time.optimizer_time_ms"),
    )


def read_profiles(paths: Iterable[str]) -> list[MetisProfile]:
    """Reads the files that are named as profiles, in the order of their names."""
    found: dict[MetisName, MetisProfile] = {}
    for path in sorted(paths, key=os.path.basename):
        if not (name := metis_names.parse(path)):
            continue
        if name in found:
            raise InputError(f"{found[name].file} and {path} name the same configuration; keep one")
        profile = _read(path, name)
        found[name] = profile
        first = next(iter(found.values()))
        if len(profile.compute_ms) != len(first.compute_ms):
            raise InputError(
                f"{first.file} and {path} disagree on the structure of the model: {len(first.compute_ms)} "
                f"layers against {len(profile.compute_ms)}; give each model a folder of its own"
            )
    return list(found.values())


def loader_result(profiles: Sequence[MetisProfile]) -> dict[str, Any]:
    """Returns what Metis's own loader returns."""
    first = profiles[0]
    data: dict[str, Any] = {}
    for profile in profiles:
        kind, parallelism, batch_size = profile.name
        waiting = profile.forward_backward_ms - math.fsum(profile.compute_ms)
        data.setdefault(f"DeviceType.{kind}", {})[f"tp{parallelism}_bs{batch_size}"] = {
            "time": {"layer-computes": profile.compute_ms, "fb_sync": waiting},
            "memory": profile.memory_mb,
        }
        if profile is first:
            data["model"] = {
                "optimizer_time": 2 * first.optimizer_ms,  # Metis doubles it, and does not say why
                "num_layers": len(first.compute_ms),
                "batch_generator": first.batch_generator_ms,
                "parameters": first.parameter_bytes,
            }
    kinds = dict.fromkeys(profile.name.device_type for profile in profiles)
    return {"profile_data": data, "device_types": list(kinds)}


def lacking(profiles: Sequence[MetisProfile]) -> str | None:
    """Says what it would take for the profiles to feed PipeEdge's files."""
    if not (alone := _on_one_device(profiles)):
        return "a tp1 profile, as each stage of a pipeline runs on one device"
    return None if any(profile.activation_bytes for profile in alone) else f"activation sizes ({ACTIVATIONS})"


def _on_one_device(profiles: Sequence[MetisProfile]) -> list[MetisProfile]:
    return [profile for profile in profiles if profile.name.parallelism == 1]


def as_pipeedge(profiles: Sequence[MetisProfile], default_name: str) -> list[Profile]:
    """Converts the profiles, with the sizes of the first that has any. Metis has none for the input."""
    if lacking(profiles):
        return []
    alone = _on_one_device(profiles)
    sized = next(profile for profile in alone if profile.activation_bytes)
    elements = [math.ceil(size / (4 * sized.name.batch_size)) for size in sized.activation_bytes or ()]
    return [
        Profile(
            file=profile.file,
            model_name=(sized.model_name or default_name).strip(),
            parameters_in=0,
            parameters_out=elements,
            memory_mb=profile.memory_mb,
            time_s=[milliseconds / 1000 for milliseconds in profile.compute_ms],
            dtype="torch.float32",
            batch_size=profile.name.batch_size,
            device_type=profile.name.device_type,
        )
        for profile in alone
    ]
