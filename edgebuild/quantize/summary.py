"""Writes the figures of quantize.json for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgebuild.table import align
from edgebuild.units import format_bytes


def headline(record: Mapping[str, Any]) -> Sequence[str]:
    """Returns a phrase on the weights' size, and one on the quality."""
    before, after = (format_bytes(record["parameter_bytes"][key]) for key in ("before", "after"))
    if record["passed_through"]:
        return after, "quantised already"
    if accuracy := record["accuracy"]:
        return f"{before} to {after}", f"accuracy {accuracy['before']:.1%} to {accuracy['after']:.1%}"
    ratio = record["output_error"]["snr_db"]
    return f"{before} to {after}", "not judged" if ratio is None else f"outputs at {ratio:.1f} dB"


def table(record: Mapping[str, Any]) -> list[str]:
    """Returns the lines of quantize.txt."""
    rows = [[f"{layer['snr_db']:.1f}", layer["op"], layer["name"]] for layer in record["layers"]]
    lines = align([["SNR (dB)", "Operator", "Layer"], *rows], "><<") if rows else []
    raised = [
        [_cost(one), f"the {one['what']} of {one['name']}", one["to"], f"{one['snr_db']:.1f}"]
        for one in record.get("raised", ())
    ]
    lines += align([["Costs", "Raised", "To", "Alone it left (dB)"], *raised], "><<>") if raised else []
    floats = [
        [f"{layer['macs_share']:.1%}", layer["name"], layer["reason"]]
        for layer in record.get("float_reasons", ())
    ]
    lines += align([["MACs", "In float", "Because"], *floats], "><<") if floats else []
    weights, quality = headline(record)
    return [*lines, f"Weights {weights}; {quality}"]


def _cost(raised: Mapping[str, Any]) -> str:
    if raised["weights_share"] > raised["macs_share"]:
        return f"{raised['weights_share']:.1%} of weights"
    return f"{raised['macs_share']:.1%} of MACs"
