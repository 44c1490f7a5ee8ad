"""A schedule as it is written: schedule.json, PipeEdge's list, and a table."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from edgebuild.errors import InputError
from edgebuild.profiles.pipeedge import dump
from edgebuild.scheduling.obstacles import obstacle
from edgebuild.scheduling.problem import MEBI, Part, Problem
from edgebuild.scheduling.request import Request
from edgebuild.scheduling.solver import solve
from edgebuild.table import align


class NoScheduleError(InputError):
    """None exists, or none was found in time."""


def schedule(
    problem: Problem, request: Request, emulated: Collection[str] = (), estimated: Collection[str] = ()
) -> dict[str, Any]:
    """Solves the problem, and returns schedule.json's content. The last two name types with such times."""
    solution = solve(problem, request.time_limit)
    if not solution.parts and solution.is_proven:
        raise NoScheduleError(f"no schedule exists for {request.model_name!r}: {obstacle(problem)}")
    if not solution.parts:
        raise NoScheduleError(
            f"no schedule for {request.model_name!r} was found in {request.time_limit:g} s, though one may "
            "exist; memory is very tight, so add a host or raise the time limit"
        )
    stages = list(_stages(problem, solution.parts))
    used = {stage["host"] for stage in stages}
    return {
        "format": 1,
        **asdict(request),
        "optimal": solution.is_proven,
        "bottleneck_s": solution.bottleneck_s,
        "lower_bound_s": solution.bound_s,
        "throughput": _per_second(request.batch_size, solution.bottleneck_s),
        "latency_s": sum(stage["compute_s"] + stage["transfer_s"] for stage in stages),
        "stages": [
            {
                **stage,
                "throughput": _per_second(request.batch_size, max(stage["compute_s"], stage["transfer_s"])),
            }
            for stage in stages
        ],
        "idle_hosts": [host for kind in problem.types for host in kind.hosts if host not in used],
        "emulated_types": sorted({stage["device_type"] for stage in stages}.intersection(emulated)),
        "estimated_types": sorted({stage["device_type"] for stage in stages}.intersection(estimated)),
    }


def _per_second(samples: int, seconds: float) -> float | None:
    return samples / seconds if seconds and math.isfinite(samples / seconds) else None


def _stages(problem: Problem, parts: list[Part]) -> Iterator[dict[str, Any]]:
    hosts = [iter(kind.hosts) for kind in problem.types]
    needs = problem.needs()
    for at, (index, start, end) in enumerate(parts):
        kind = problem.types[index]
        ends = [problem.types[part.kind] for part in parts[at : at + 2]]
        size = problem.link_bytes[end] if len(ends) == 2 else 0
        yield {
            "host": next(hosts[index]),
            "device_type": kind.name,
            "layers": [start + 1, end],
            "compute_s": float(sum(kind.time_s[start:end])),
            "transfer_s": max(side.transfer_s(size) for side in ends),
            "transfer_bytes": size,
            "memory_MB": float(needs[start, end]) / MEBI,
            "capacity_MB": kind.memory_mb,
        }


def pipeedge_schedule(record: Mapping[str, Any]) -> str:
    return "".join(dump([{stage["host"]: stage["layers"]}]) for stage in record["stages"])


def caveat(record: Mapping[str, Any]) -> str | None:
    if record["optimal"]:
        return None
    return (
        f"the schedule of {record['model_name']!r} is the best found, and not proven optimal: its "
        f"bottleneck is {format_time(record['bottleneck_s'])}, "
        f"and none can be below {format_time(record['lower_bound_s'])}"
    )


def headline(record: Mapping[str, Any]) -> str:
    parts = [
        f"Bottleneck {format_time(record['bottleneck_s'])}",
        "optimal" if record["optimal"] else "not proven optimal",
        f"batch size {record['batch_size']}",
    ]
    if record["throughput"]:
        parts.append(f"{record['throughput']:,.6g} samples/s")
    for timing in ("emulated", "estimated"):
        if types := record.get(f"{timing}_types"):
            parts.append(f"{timing} times for {' and '.join(types)}")
    return ", ".join(parts)


def table(record: Mapping[str, Any]) -> list[str]:
    rows = [["Host", "Type", "Layers", "Compute", "Transfer", "Memory (MB)", "Samples/s"]]
    for stage in record["stages"]:
        rows.append(
            [
                stage["host"],
                stage["device_type"],
                "{}-{}".format(*stage["layers"]),
                format_time(stage["compute_s"]),
                format_time(stage["transfer_s"]) if stage["transfer_bytes"] else "-",
                f"{stage['memory_MB']:.4g} of {stage['capacity_MB']:g}",
                f"{stage['throughput']:,.6g}" if stage["throughput"] else "-",
            ]
        )
    return [*align(rows, "<<>>>>>"), headline(record)]


def format_time(seconds: float, digits: int = 5) -> str:
    return f"{seconds:.{digits}g} s" if seconds >= 1 else f"{seconds * 1000:.{digits}g} ms"
