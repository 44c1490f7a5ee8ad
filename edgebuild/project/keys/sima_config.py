"""What a case takes from the file that its `config` names. Its own keys win."""

import os
from typing import Any

from edgebuild.errors import InputError
from edgebuild.formats.sima import read_configs
from edgebuild.project import settings


def apply_config(values: dict[str, Any], folder: str, has_model: bool) -> list[str]:
    """Adds to a case's `values`, and returns warnings."""
    path = values["config"]
    configs = read_configs(path)
    model = configs.model
    values.setdefault("name", settings.identifier(model.name))
    names = model.input_names or [str(number) for number in range(len(model.input_shapes))]
    if model.input_shapes:
        values.setdefault("shapes", dict(zip(names, map(tuple, model.input_shapes), strict=True)))
    if "model" not in values:
        written = model.model_path.replace("\\", "/")
        places = (os.path.join(start, written) for start in (os.path.dirname(path), folder))
        if found := next(filter(os.path.isfile, places), None):
            values["model"] = os.path.normpath(found)
        elif not has_model:
            raise InputError(
                f"{path}: model_path {model.model_path!r} names no file beside it; correct that, or put "
                "the ONNX model into the case"
            )
    if (own := values.get("quantize", {})) is not False:
        values["quantize"] = {**configs.optimization.settings(), **own}
    if model.layout.lower() in ("nchw", "nhwc"):
        for holder, key in ((values, "data"), (values["quantize"] or {}, "calibration")):
            if key in holder:
                holder[key] = {"layout": model.layout.lower(), **holder[key]}
    unapplied = ", ".join(configs.unapplied())
    return [f"{path}: these settings are kept but not applied: {unapplied}"] if unapplied else []
