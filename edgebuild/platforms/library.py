"""Loads the result of `compile`, and writes the Python module that does so without edgebuild."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.errors import InputError, MismatchError, suggest
from edgebuild.files import StrPath, read_json
from edgebuild.platforms import standalone
from edgebuild.targets.platforms import host_can_run

KEYS_IN_A_MODULE = ("name", "architecture", "cpu", "arena", "inputs", "outputs")


class Model(standalone.Model):
    """The model of NAME.py, with edgebuild's own errors."""

    input_error = InputError
    run_error = MismatchError

    def _advice_on(self, name: str, names: Sequence[str]) -> str:
        return suggest(name, names)

    def run_samples(self, inputs: Sequence[Array], is_sequence: bool = True) -> list[Array]:
        """Runs arrays of samples, and checks that the model stayed inside its arena."""
        results = super().run_samples(inputs, is_sequence)
        borders = np.concatenate([self._memory[: self._start], self._memory[self._end :]])
        if (borders != standalone.GUARD).any():
            raise MismatchError(f"{self.name}_run wrote outside its arena; please report this with the model")
        return results


def load(folder: StrPath) -> Model:
    path = Path(folder, "compile.json")
    try:
        facts = read_json(path)
        library = path.with_name(f"{facts['name']}.so")
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is missing or damaged; name a folder such as build/compile/CASE/host"
        ) from None
    if not library.exists():
        raise InputError(
            f"{folder} holds no {library.name}; only a binary for `host` or for Linux can be loaded"
        )
    # One that release 0.1.0 built does not ask the processor itself.
    if "threads" not in facts and not host_can_run(facts["architecture"], facts["cpu"]):
        raise InputError(f"{library} was built for {facts['cpu']}, which this machine is not; run doit here")
    return Model(library, facts)


def write_module(facts: Mapping[str, Any], folder: Path) -> None:
    """Writes NAME.py. `facts` is the content of compile.json."""
    source = Path(standalone.__file__).read_text(encoding="utf-8")
    text = json.dumps({key: facts[key] for key in KEYS_IN_A_MODULE})
    (folder / f"{facts['name']}.py").write_text(
        source.replace('_FACTS = "{}"', f"_FACTS = {text!r}"), encoding="utf-8"
    )
