"""What a step needs to read a case's samples, and to score outputs on them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from edgebuild.plan.targets import Targets
from edgebuild.project.keys.sources import SCORING_KEYS
from edgebuild.project.settings import Settings

_READERS = ("pandas", "pillow", "scipy", "soundfile")


class Needs(NamedTuple):
    settings: Mapping[str, Any]
    files: Mapping[str, str]  # by role
    tools: tuple[str, ...]


_NOTHING = Needs({}, {}, ())


def data_needs(source: Mapping[str, Any] | None, targets: Targets, has_metrics: bool = False) -> Needs:
    """Returns the options of a data set as a step gets them: with the function behind its transform."""
    if not source:
        return _NOTHING
    options = {key: value for key, value in source.items() if key not in SCORING_KEYS}
    if has_metrics:
        options["has_metrics"] = True
    paths = [path for key in ("path", "targets") if key in options for path in targets.files(options[key])]
    declared = targets.config.transforms.get(options.get("transform", {}).get("name"))
    if declared:
        options["transform"] = {**options["transform"], "function": declared["function"]}
    code = _of_functions([declared] if declared else [], targets)
    return Needs(options, {**{f"data {path}": path for path in paths}, **code.files}, _READERS + code.tools)


def scoring_needs(given: Settings, targets: Targets) -> Needs:
    """Returns what an evaluation needs for the case's metrics, as `metrics.scoring.score` takes it."""
    if not (given.metrics or given.data):
        return _NOTHING
    own = {name: targets.config.metrics[name] for name in given.metrics if name in targets.config.metrics}
    settings = {
        "metrics": {
            name: {key: own[name][key] for key in ("function", "better")} if name in own else None
            for name in given.metrics
        },
        "scoring": {
            key: value for key, value in (given.data or {}).items() if key in (*SCORING_KEYS, "layout")
        },
    }
    return _of_functions(own.values(), targets)._replace(
        settings={key: value for key, value in settings.items() if value}
    )


def _of_functions(declarations: Iterable[Mapping[str, Any]], targets: Targets) -> Needs:
    files: dict[str, str] = {}
    packages: list[str] = []
    for declared in declarations:
        paths = [*targets.python_files(declared["function"].rpartition(":")[0]), *declared.get("files", ())]
        files |= {f"code {path}": path for path in paths}
        packages += declared.get("packages", ())
    return Needs({}, files, tuple(dict.fromkeys(packages)))
