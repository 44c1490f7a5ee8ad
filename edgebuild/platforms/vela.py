"""Arm's Vela compiler for Ethos-U: what it needs, and what it reports."""

import csv
import re
from pathlib import Path
from typing import Any

from edgebuild.errors import InputError, ToolError
from edgebuild.targets.compilers import VELA
from edgebuild.tools import package_version

_AREAS = ("sram", "dram", "on_chip_flash", "off_chip_flash")


def check(model: Path) -> None:
    if not package_version(VELA):
        raise ToolError("Ethos-U needs Vela; install it: pip install 'edgebuild[vela]'")
    with model.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise InputError(f"{model}: Vela takes only TFLite models; convert it to int8 TFLite")


def figures(model: Path, printed: str, folder: Path) -> dict[str, Any]:
    """Reads Vela's estimates. They leave out the operators that fall back to the processor."""
    counts = dict(re.findall(r"(?m)^(CPU|NPU) operators = (\d+)", printed))
    if len(counts) != 2:
        raise ToolError(
            "Vela did not say which operators reached the NPU; its version may be too old or too new"
        )
    reasons = {
        name: (kind, reason.strip())
        for kind, name, reason in re.findall(r"operator: ?(\w+), ofm: '(.*)'\s+Reason: (.*)", printed)
    }
    fallbacks = []
    for listed_kind, name in re.findall(r"(?m)^ +CPU: (\w+) = (.*?)(?: \((?:in|out)puts .*)?$", printed):
        kind, reason = reasons.get(name, (listed_kind, None))
        fallbacks.append({"name": name, "operator": kind, "reason": reason})
    if not int(counts["NPU"]):
        explained = [fallback for fallback in fallbacks if fallback["reason"]]
        why = f" ({explained[0]['operator']}: {explained[0]['reason']})" if explained else ""
        raise InputError(
            f"{model}: none of its {counts['CPU']} operators reached the NPU{why}; quantise it to int8"
        )
    with next(folder.glob("*_summary_*.csv")).open(encoding="utf-8", errors="replace", newline="") as file:
        row = next(csv.DictReader(file))
    return {
        "compiler": f"Vela {package_version(VELA)}",
        "accelerator": row["accelerator_configuration"],
        "system_config": row["system_config"],
        "memory_mode": row["memory_mode"],
        "timing": "estimated",
        "clock_hz": round(float(row["core_clock"])),
        "cycles": round(float(row["cycles_total"])),
        "npu_cycles": round(float(row["cycles_npu"])),
        "inference_seconds": float(row["inference_time"]),
        "macs": round(float(row["nn_macs"])),
        "memory": {area: round(float(row[f"{area}_memory_used"]) * 1024) for area in _AREAS},
        "npu_operators": int(counts["NPU"]),
        "cpu_operators": int(counts["CPU"]),
        "cpu_fallback": fallbacks,
    }
