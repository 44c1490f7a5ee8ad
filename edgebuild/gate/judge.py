"""The verdict on each figure. The task `check` and the reports both come here, so they cannot disagree."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from edgebuild.gate.figures import FIGURES, LAYER_FIGURES, Entry, show, show_change, show_difference
from edgebuild.project.keys.budgets import DEFAULT_ALLOWANCES

NAMED_LAYERS = 3

_WHY_MISSING = {
    "instructions": "only the qemu-* boards count instructions",
    "accuracy": "that takes `data` with class labels",
    "ram": "its stack is not measured",
}
_EXPLAINED_BY = {"instructions": "operations", "latency": "operations", "flash": "flash", "ram": "ram"}


class Verdict(NamedTuple):
    figure: str
    value: float | None
    limit: float | None
    baseline: float | None
    change: str | None
    problems: list[str]


def judge(
    board: str,
    now: Entry,
    limits: Mapping[str, float],
    before: Entry | None,
    allowances: Mapping[str, float | None],
) -> list[Verdict]:
    verdicts = []
    for figure in FIGURES:
        value, limit, old = now[figure], limits.get(figure), (before or {}).get(figure)
        problems = [] if limit is None else list(_against_limit(board, figure, now, limit))
        change = None if value is None or old is None else show_change(figure, value, old)
        if before and figure == "latency" and now["machine"] != before.get("machine"):
            old, change = None, "on another machine"
        allowance = allowances.get(figure, DEFAULT_ALLOWANCES[figure])
        is_counted = figure == "latency" and now["timing"] == "emulated" and now["instructions"]  # said once
        if before and old is not None and allowance is not None and not is_counted:
            problems += _against_baseline(figure, now, before, allowance)
        verdicts.append(Verdict(figure, value, limit, old, change, problems))
    return verdicts


def _named(figure: str, now: Entry) -> str:
    return f"latency ({now['timing']})" if figure == "latency" else figure


def _against_limit(board: str, figure: str, now: Entry, limit: float) -> Iterator[str]:
    value, is_floor = now[figure], figure == "accuracy"
    if value is None:
        yield (
            f"the budget for {figure} cannot be judged on {board}: {_WHY_MISSING[figure]}; provide that, or "
            "give the limit under another board's name"
        )
    elif (excess := limit - value if is_floor else value - limit) > 1e-12:
        yield (
            f"{_named(figure, now)} is {show(figure, value)}, {'under' if is_floor else 'over'} its budget "
            f"of {show(figure, limit)} by {show_difference(figure, excess)}"
        )


def _against_baseline(figure: str, now: Entry, before: Entry, allowance: float) -> Iterator[str]:
    value, old = now[figure], before[figure]
    if value is None:
        yield f"{figure} is in the baseline, but can no longer be judged: {_WHY_MISSING[figure]}"
        return
    if figure == "accuracy":
        is_worse, allowed = old - value > allowance + 1e-12, show_difference(figure, allowance)
    else:
        # Measured times count as worse only if their confidence intervals are that far apart.
        least, most = (
            (each.get("interval") if figure == "latency" else None) or [each[figure]]
            for each in (now, before)
        )
        is_worse, allowed = least[0] > most[-1] * (1 + allowance), f"{allowance * 100:g}%"
    if is_worse:
        yield (
            f"{_named(figure, now)} regressed from {show(figure, old)} in the baseline to "
            f"{show(figure, value)} ({show_change(figure, value, old)}, where {allowed} is allowed)"
        )


def explain(verdicts: list[Verdict], now: Entry, before: Entry | None) -> list[str]:
    """Each problem with the layers behind it, and then what to do. Nothing if all is well."""
    lines = []
    for verdict in verdicts:
        lines += verdict.problems
        if verdict.problems and verdict.value is not None and verdict.figure in _EXPLAINED_BY:
            lines += _culprits(_EXPLAINED_BY[verdict.figure], now, before)
    if not (lines and before):
        return lines
    tools, earlier = now["toolchain"], before.get("toolchain", {})
    for name in sorted(tools.keys() & earlier.keys()):
        if tools[name] != earlier[name]:
            lines.append(
                f"a possible cause: the baseline was made with {name} {earlier[name]}, and this with "
                f"{tools[name]}"
            )
    if any("baseline" in problem for verdict in verdicts for problem in verdict.problems):
        lines.append("if the change is intended, `doit baseline` accepts it")
    return lines


def _culprits(kind: str, now: Entry, before: Entry | None) -> Iterator[str]:
    def amounts(entry: Entry | None) -> dict[str, Any]:
        return {
            name: each[LAYER_FIGURES.index(kind)] for name, each in (entry or {}).get("layers", {}).items()
        }

    new, old = amounts(now), amounts(before)
    grown = {
        name: amount - old.get(name, 0) for name, amount in new.items() if old and amount > old.get(name, 0)
    }
    ranked, unit = grown or new, " operations" * (kind == "operations")
    names = sorted(ranked, key=lambda name: -ranked[name])[:NAMED_LAYERS]
    parts = (
        f"{name!r} "
        f"{'+' * bool(grown)}{show(kind, ranked[name])}{unit}{' (new)' * bool(grown and name not in old)}"
        for name in names
    )
    if names:
        yield f"  the layers that {'grew' if grown else 'take'} most: {', '.join(parts)}"
