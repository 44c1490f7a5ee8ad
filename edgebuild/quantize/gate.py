"""Refuses a quantised model that has lost the float model's answers, and says why."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from edgebuild.compiler.ir.graph import Graph
from edgebuild.errors import InputError
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.planning import Planner
from edgebuild.quantize.precision import Analysis, Fault
from edgebuild.quantize.quality import Judgement
from edgebuild.quantize.quantizer import Quantized
from edgebuild.units import format_names

_NAMED_FAULTS = 3
_SAMPLES = {
    "data": "`data`",
    "set aside": "calibration samples that were set aside",
    "calibration": "the calibration samples",
}


def check(path: str, result: Quantized, graph: Graph, judgement: Judgement, options: Options) -> None:
    """Raises if an input, or any part of an output, is below `min_snr`."""
    min_snr, search = options.min_snr, result.search
    assert search
    shown = dict(zip(search.planner.network.inputs, graph.inputs, strict=True))
    for name, (ratio, (low, high)) in judgement.inputs.items():
        if ratio < min_snr and judgement.on == "data":
            least, most = result.ranges[name]
            raise InputError(
                f"{path}: input {shown[name].name!r} was calibrated for values from {least:.3g} to "
                f"{most:.3g}, but in `data` it runs from {low:.3g} to {high:.3g}, of which integers keep "
                f"only {ratio:.1f} dB; scale and prepare both alike"
            )
    error: Mapping[str, Any] = judgement.record["output_error"]
    if error["snr_db"] is None or error["snr_db"] >= min_snr:
        return
    worst = min(range(len(error["parts"])), key=lambda at: error["parts"][at]["snr_db"])
    faults = Analysis(search.planner, search.scheme, judgement.first_samples).faults()
    faults.sort(key=lambda fault: -fault.noise[worst])
    total = sum(fault.noise[worst] for fault in faults)
    largest = [fault for fault in faults[:_NAMED_FAULTS] if fault.noise[worst] >= total / 10] or faults[:1]
    layers = list(dict.fromkeys(layer.name for fault in largest for layer in fault.layers))
    ways = [
        *_settings_that_help(largest, search.planner),
        f"keep_float: {_listed([*options.keep_float, *layers])}",
    ]
    raise InputError(
        f"{path}: quantised, its {error['parts'][worst]['name']} has {error['snr_db']:.1f} dB on "
        f"{_SAMPLES[judgement.on]}, below `min_snr` of {min_snr:g}; the largest errors come from "
        f"{format_names(layers)}. Calibrate on more samples like those, "
        f"set {' or '.join(f'`{way}`' for way in ways)}, or lower `min_snr` if the answers are good enough"
    )


def _settings_that_help(faults: Sequence[Fault], planner: Planner) -> list[str]:
    settings = []
    for source in (fault.source for fault in faults):
        if source.dtype == "int4":
            settings.append("weights: int8")
        elif source.kind == "tensor" and source.name in planner.fixed_types:
            settings.append("io: int16" if source.dtype == "int8" else "io: float")
        elif source.kind == "tensor" and source.dtype == "int8" and planner.network.has_more_types:
            settings.append("activations: int16")
    return list(dict.fromkeys(settings))


def _listed(names: Sequence[str]) -> str:
    return json.dumps(names, ensure_ascii=False)
