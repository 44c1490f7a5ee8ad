"""The verdict on each figure. The task `check` and the reports both come here, so they cannot disagree."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from edgebuild.figures import Entry, Figure, figure_named, figures_of, show, show_change, show_difference
from edgebuild.gate.blame import layers_to_blame

_ROUNDING = 1e-12


class Verdict(NamedTuple):
    figure: str
    value: float | None
    limit: float | None
    baseline: float | None
    change: str | None
    problems: list[str]
    has_regressed: bool = False  # one of the problems is with the baseline


def judge(
    board: str,
    now: Entry,
    limits: Mapping[str, float],
    before: Entry | None,
    allowances: Mapping[str, float | None],
) -> list[Verdict]:
    """Compares every figure with its limit and with the baseline `before`. None allows any regression."""
    judged = {figure.key: figure for figure in figures_of(now, before or {})}
    judged |= {key: figure_named(key) for key in limits if key not in judged}
    return [
        _judge_figure(
            figure, board, now, limits.get(key), before or {}, allowances.get(key, figure.allowance)
        )
        for key, figure in judged.items()
    ]


def as_json(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Returns the `figures` of check.json and report.json."""
    return {
        verdict.figure: {"value": verdict.value, "limit": verdict.limit, "baseline": verdict.baseline}
        for verdict in verdicts
    }


def _judge_figure(
    figure: Figure, board: str, now: Entry, limit: float | None, before: Entry, allowance: float | None
) -> Verdict:
    value = now.get(figure.key)  # a stale evaluation may be older than the figure
    old = before.get(figure.key)
    change = None
    if before and figure.is_timed and now["machine"] != before.get("machine"):
        old = None
        change = "on another machine"
    elif value is not None and old is not None:
        change = show_change(figure.key, value, old)

    overrun = None if limit is None else _against_limit(figure, board, now, limit)
    # A time that is made from a count regresses with that count, which is said once.
    is_counted = figure.is_timed and now["timing"] != "measured" and now["instructions"]
    regression = None
    if old is not None and allowance is not None and not is_counted:
        regression = _against_baseline(figure, now, before, allowance)
    problems = [problem for problem in (overrun, regression) if problem]
    return Verdict(figure.key, value, limit, old, change, problems, has_regressed=bool(regression))


def _name_in_messages(figure: Figure, now: Entry) -> str:
    return f"{figure.key} ({now['timing']})" if figure.is_timed else figure.key


def _worse_by(figure: Figure, value: float, other: float) -> float:
    """Returns how much worse `value` is than `other`; less than 0 if it is better."""
    return other - value if figure.higher_is_better else value - other


def _against_limit(figure: Figure, board: str, now: Entry, limit: float) -> str | None:
    """Describes how the figure breaks its budget, if it does."""
    value = now.get(figure.key)
    if value is None:
        return (
            f"the budget for {figure.key} cannot be judged on {board}: {figure.why_missing}; provide that, "
            "or give the limit under another board's or platform's name"
        )
    excess = _worse_by(figure, value, limit)
    if excess <= _ROUNDING:
        return None
    side = "under" if figure.higher_is_better else "over"
    return (
        f"{_name_in_messages(figure, now)} is {show(figure.key, value)}, {side} its budget "
        f"of {show(figure.key, limit)} by {show_difference(figure.key, excess)}"
    )


def _against_baseline(figure: Figure, now: Entry, before: Entry, allowance: float) -> str | None:
    """Describes how the figure has regressed, if it has."""
    value = now.get(figure.key)
    if value is None:
        return f"{figure.key} is in the baseline, but can no longer be judged: {figure.why_missing}"
    old = before[figure.key]
    if figure.unit.is_share:
        is_worse = _worse_by(figure, value, old) > allowance + _ROUNDING
        allowed = show_difference(figure.key, allowance)
    else:
        is_worse = _is_worse_by_share(figure, now, before, allowance)
        allowed = f"{allowance * 100:g}%"
    if not is_worse:
        return None
    return (
        f"{_name_in_messages(figure, now)} regressed from {show(figure.key, old)} in the baseline to "
        f"{show(figure.key, value)} ({show_change(figure.key, value, old)}, where {allowed} is allowed)"
    )


def _is_worse_by_share(figure: Figure, now: Entry, before: Entry, share: float) -> bool:
    """Says whether even the best that the figure may be now is that much worse than its worst before."""
    least_now, most_now = _bounds(figure, now)
    least_before, most_before = _bounds(figure, before)
    if figure.higher_is_better:
        return most_now < least_before - abs(least_before) * share
    return least_now > most_before + abs(most_before) * share


def _bounds(figure: Figure, entry: Entry) -> Sequence[float]:
    """Returns the figure's confidence interval, which is a single point unless it is a measured time."""
    interval = entry.get(figure.interval_key) if figure.interval_key else None
    return interval or (entry[figure.key], entry[figure.key])


def explain(verdicts: list[Verdict], now: Entry, before: Entry | None) -> list[str]:
    """Lists each problem with the layers behind it, and then what to do. Nothing if all is well."""
    lines = []
    for verdict in verdicts:
        lines += verdict.problems
        layer_figure = figure_named(verdict.figure).layer_figure
        if verdict.problems and verdict.value is not None and layer_figure:
            lines += layers_to_blame(layer_figure, now, before or {})
    if lines and before:
        lines += _changed_tools(now["toolchain"], before.get("toolchain", {}))
    if any(verdict.has_regressed for verdict in verdicts):
        lines.append("if the change is intended, `doit baseline` accepts it")
    return lines


def _changed_tools(now: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    return [
        f"a possible cause: the baseline was made with {name} {before[name]}, and this with {now[name]}"
        for name in sorted(now.keys() & before.keys())
        if now[name] != before[name]
    ]
