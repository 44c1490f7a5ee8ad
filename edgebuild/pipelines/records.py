"""A measured pipeline beside its schedule: pipeline.json's figures, and their table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from edgebuild.pipelines.trial import Timing
from edgebuild.scheduling.result import format_time
from edgebuild.table import align

_ITEMS_IN_TIMELINE = 12
_FIGURES = ("compute_s", "transfer_s", "waiting_s")


def describe(split: Mapping[str, Any], timing: Timing, machines: Mapping[str, Any]) -> dict[str, Any]:
    """`machines` identifies that of each host."""
    stages = split["stages"]
    accounts = zip(stages, timing.before, timing.after, strict=True)
    return {
        "format": 1,
        "model_name": split["model_name"],
        "batch_size": split["batch_size"],
        "transfer": split["transfer"],
        "predicted_throughput": split["throughput"],
        "measured_throughput": split["batch_size"] * timing.count / timing.seconds,
        "microbatches": timing.count,
        "seconds": timing.seconds,
        "stages": [_stage(split["bottleneck_s"], *account) for account in accounts],
        "shared_machines": _sharing(machines),
        "emulated_hosts": [stage["host"] for stage in stages if stage["timing"] != "measured"],
        "timeline": _timeline(stages, timing.after),
    }


def _stage(
    bottleneck: float, stage: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]
) -> dict[str, Any]:
    def mean(activity: str, counted_as: str) -> float:
        count = after["counts"].get(counted_as, 0) - before["counts"].get(counted_as, 0)
        return (after["seconds"][activity] - before["seconds"][activity]) / max(count, 1)

    for_input, for_room = mean("starved", "compute"), mean("blocked", "compute")
    return {
        **{key: stage[key] for key in ("host", "layers", "transfer_bytes")},
        "predicted": {
            "compute_s": stage["compute_s"],
            "transfer_s": stage["transfer_s"],
            "waiting_s": max(bottleneck - stage["compute_s"], 0.0),
        },
        "measured": {
            "compute_s": mean("compute", "compute"),
            "transfer_s": mean("transfer", "transfer"),
            "waiting_s": for_input + for_room,
            "waiting_for_input_s": for_input,
            "waiting_for_room_s": for_room,
        },
    }


def _sharing(machines: Mapping[str, Any]) -> list[list[str]]:
    hosts = defaultdict(list)
    for host, machine in machines.items():
        hosts[machine].append(host)
    return [names for names in hosts.values() if len(names) > 1]


def _timeline(
    stages: Sequence[Mapping[str, Any]], accounts: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Follows the latest microbatches that went all the way, in seconds from the first one's start."""
    last = max(number for _, number, _, _ in accounts[-1]["spans"])
    first = max(last - _ITEMS_IN_TIMELINE + 1, 0)
    spans = [
        (stage["host"], activity, number - first, start + account["offset"], end + account["offset"])
        for stage, account in zip(stages, accounts, strict=True)
        for activity, number, start, end in account["spans"]
        if first <= number <= last
    ]
    zero = min(start for *_, start, _ in spans)
    return [
        {
            "host": host,
            "activity": activity,
            "microbatch": number,
            "start_s": round(start - zero, 6),
            "end_s": round(end - zero, 6),
        }
        for host, activity, number, start, end in spans
    ]


def headline(record: Mapping[str, Any]) -> str:
    measured, predicted = record["measured_throughput"], record["predicted_throughput"]
    share = f", {measured / predicted:.2f} of the predicted {predicted:,.4g}" if predicted else ""
    return f"Measured {measured:,.4g} samples/s{share}"


def remarks(record: Mapping[str, Any]) -> list[str]:
    """Lists what a reader must know to judge the figures."""
    lines = [f"{' and '.join(hosts)} shared one machine." for hosts in record["shared_machines"]]
    lines += [
        f"{host} ran on an emulator, whose time is not the board's." for host in record["emulated_hosts"]
    ]
    for position, error in enumerate(record["transfer_error"] or ()):
        ratio = "" if error["snr_db"] is None else f", at {error['snr_db']:.1f} dB"
        lines.append(
            f"8-bit transfer changed output {position} by up to {error['max_abs_error']:.3g}{ratio}."
        )
    manner = ", with exact transfer" if record["transfer_error"] else ""
    return [*lines, f"Verified against the whole model on {record['verification']['reference']}{manner}."]


def table(record: Mapping[str, Any]) -> list[str]:
    rows = [["Host", "Layers", "Compute", "predicted", "Transfer", "predicted", "Waiting", "predicted"]]
    for stage in record["stages"]:
        times = (stage[kind][figure] for figure in _FIGURES for kind in ("measured", "predicted"))
        cells = (format_time(seconds, digits=3) if seconds else "-" for seconds in times)
        rows.append([stage["host"], "{}-{}".format(*stage["layers"]), *cells])
    return [*align(rows, "<>>>>>>>"), headline(record), *record["remarks"]]
