"""Lists edgebuild's modules and the parameters of the names that must keep working.

Run as a script, it prints them as JSON for whichever edgebuild is on the path.
"""

import importlib
import inspect
import json
import pkgutil

import edgebuild

# The packages that offer whatever their modules define.
OPEN_PACKAGES = ("edgebuild.profiles.", "edgebuild.scheduling.")
SINGLE_NAMES = (
    "edgebuild:load",
    "edgebuild.codegen.program:generate",
    "edgebuild.codegen.program:Program.write",
    "edgebuild.engine.loader:task_batch",
    "edgebuild.engine.loader:task_cases",
    "edgebuild.models.load:load_model",
    "edgebuild.models.tflite_builder:TFLiteBuilder",
    *(
        f"edgebuild.models.tflite_builder:TFLiteBuilder.{method}"
        for method in ("constant", "operator", "serialize", "tensor", "variable")
    ),
)


def parameters(name):
    """Returns those of `module:name` in order, written as in a definition but without defaults' values."""
    target = pkgutil.resolve_name(name)
    if inspect.isclass(target) and issubclass(target, Exception) and "__init__" not in vars(target):
        return ["*args"]
    return [_written(parameter) for parameter in inspect.signature(target).parameters.values()]


def _written(parameter):
    if parameter.kind == parameter.VAR_POSITIONAL:
        return "*args"
    if parameter.kind == parameter.VAR_KEYWORD:
        return "**options"
    name = f"{parameter.name} (keyword only)" if parameter.kind == parameter.KEYWORD_ONLY else parameter.name
    return name if parameter.default is parameter.empty else f"{name}="


def _defined_in(module):
    content = vars(importlib.import_module(module))
    return [
        f"{module}:{name}"
        for name, value in content.items()
        if callable(value) and not name.startswith("_") and value.__module__ == module
    ]


def _offered(modules):
    names = [*SINGLE_NAMES, *_defined_in("edgebuild.errors")]
    for package in ("edgebuild.datasets", "edgebuild.quantize"):
        names += [f"{package}:{name}" for name in importlib.import_module(package).__all__]
    for module in modules:
        if module.startswith(OPEN_PACKAGES):
            names += _defined_in(module)
    return names


if __name__ == "__main__":
    found = [module.name for module in pkgutil.walk_packages(edgebuild.__path__, "edgebuild.")]
    print(json.dumps({"modules": found, "parameters": {name: parameters(name) for name in _offered(found)}}))
