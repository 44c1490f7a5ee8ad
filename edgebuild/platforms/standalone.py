"""Runs a model that edgebuild has compiled on numpy arrays. It needs numpy, and the library beside this file.

model = load()
scores = model(features)
"""

from __future__ import annotations

import _ctypes
import ctypes
import json
import os
import platform
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

GUARD = 0xA5  # the bytes around the arena

_FACTS = "{}"
_GUARD_BYTES = 64  # also a cache line, to which the arena is aligned
_OTHER_NAMES = {"arm64": "aarch64", "amd64": "x86_64"}  # of architectures

_models: weakref.WeakSet[Model] = weakref.WeakSet()


def load() -> Model:
    """Returns a new instance of the model, with memory and state of its own."""
    facts = json.loads(_FACTS)
    return Model(Path(__file__).with_name(f"{facts['name']}.so"), facts)


class Model:
    """`inputs` and `outputs` list each tensor's name, shape and dtype, and any scale and zero point."""

    input_error: type[Exception] = ValueError
    run_error: type[Exception] = RuntimeError

    def __init__(self, library: Path, facts: Mapping[str, Any]) -> None:
        self.name: str = facts["name"]
        self.inputs: list[dict[str, Any]] = facts["inputs"]
        self.outputs: list[dict[str, Any]] = facts["outputs"]
        self.library = self._open(library, facts)
        # At exit, another thread may still be running it.
        weakref.finalize(self, _ctypes.dlclose, self.library._handle).atexit = False
        self._check_processor(library, facts)
        self._memory = np.full(facts["arena"] + 3 * _GUARD_BYTES, GUARD, np.uint8)
        self._start = _GUARD_BYTES + -self._memory.ctypes.data % _GUARD_BYTES
        self._end = self._start + facts["arena"]
        self._arena = ctypes.c_void_p(self._memory.ctypes.data + self._start)
        self.function: Callable[[ctypes.c_void_p], int] = self.library[f"{self.name}_run"]
        self._sources = [self._view(f"input_{at}", tensor) for at, tensor in enumerate(self.inputs)]
        self._results = [self._view(f"output_{at}", tensor) for at, tensor in enumerate(self.outputs)]
        self._lock = threading.Lock()
        _models.add(self)
        self.reset()

    def _open(self, library: Path, facts: Mapping[str, Any]) -> ctypes.CDLL:
        # From a copy: given the same path, the system would hand out a library that it loaded earlier.
        with tempfile.TemporaryDirectory(prefix="edgebuild-") as folder:
            try:
                return ctypes.CDLL(shutil.copy(library, folder))
            except OSError as error:
                own = platform.machine().lower()
                if facts.get("architecture") not in (None, _OTHER_NAMES.get(own, own)):
                    raise self._not_for_here(
                        library, facts["architecture"], f"this machine is {own}"
                    ) from None
                raise self.input_error(f"{library} cannot be loaded ({error}); run doit again") from None

    def _check_processor(self, library: Path, facts: Mapping[str, Any]) -> None:
        if ask := getattr(self.library, f"{self.name}_missing_feature", None):
            ask.restype = ctypes.c_char_p
            if feature := ask():
                raise self._not_for_here(library, facts["cpu"], f"this processor lacks {feature.decode()}")

    def _not_for_here(self, library: Path, wanted: str, found: str) -> Exception:
        return self.input_error(
            f"{library} was built for {wanted}, and {found}; "
            "run doit here, or for a platform that suits this machine"
        )

    def reset(self) -> None:
        """Forgets what the model keeps between runs, if it keeps anything."""
        if function := getattr(self.library, f"{self.name}_reset", None):
            with self._lock:
                function(self._arena)

    def _view(self, function: str, tensor: Mapping[str, Any]) -> NDArray[Any]:
        accessor = self.library[f"{self.name}_{function}"]
        accessor.restype = ctypes.c_void_p
        size = int(np.prod(tensor["shape"])) * np.dtype(tensor["dtype"]).itemsize
        content = (ctypes.c_char * size).from_address(accessor(self._arena))
        return np.frombuffer(memoryview(content), tensor["dtype"]).reshape(tensor["shape"])

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs the model, and returns its output, or a list of them if there are several."""
        results = self.run(*inputs, **named)
        return results[0] if len(results) == 1 else results

    def run(self, /, *inputs: Any, **named: Any) -> list[NDArray[Any]]:
        """Runs the model on inputs given in its order or by its names. The outputs are new arrays."""
        if named or len(inputs) != len(self._sources):
            inputs = self._in_order(inputs, named)
        with self._lock:
            for position, values in enumerate(inputs):
                self._fill(position, np.asarray(values))
            if status := self.function(self._arena):
                raise self.run_error(f"{self.name}_run returned {status}")
            return [result.copy() for result in self._results]

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        names = [tensor["name"] for tensor in self.inputs]
        aliases = {tensor["tensor"]: tensor["name"] for tensor in self.inputs if "tensor" in tensor}
        given = len(named)
        named = {name if name in names else aliases.get(name, name): values for name, values in named.items()}
        for name in named:
            if name not in names:
                raise self.input_error(f"{self.name} has no input {name!r}; {self._advice_on(name, names)}")
        if len(inputs) + given != len(names) or sorted(named) != sorted(names[len(inputs) :]):
            raise self.input_error(f"{self.name} takes each of {', '.join(map(repr, names))} once")
        return (*inputs, *(named[name] for name in names[len(inputs) :]))

    def _advice_on(self, name: str, names: Sequence[str]) -> str:
        return f"it has {', '.join(map(repr, names))}"

    def _fill(self, position: int, values: NDArray[Any]) -> None:
        place = self._sources[position]
        if not fits(values, place.shape, place.dtype):
            raise self.input_error(
                f"input {self.inputs[position]['name']!r} of {self.name} must be {place.dtype} "
                f"{list(place.shape)}, found {values.dtype} {list(values.shape)}"
            )
        place[...] = values

    def run_samples(self, inputs: Sequence[NDArray[Any]], is_sequence: bool = True) -> list[NDArray[Any]]:
        """Runs arrays of samples. Unless they are a sequence, the state is reset before each."""
        results = []
        for row in range(len(inputs[0])):
            if row == 0 or not is_sequence:
                self.reset()
            results.append(self.run(*(array[row, ...] for array in inputs)))
        return [np.stack(column) for column in zip(*results, strict=True)]


def fits(values: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Says whether values have the shape, less any batch of 1, and none would be cut or wrap around."""
    if shape not in (values.shape, (1, *values.shape)):
        return False
    if values.dtype == dtype:
        return True
    if dtype.kind == "f":
        return values.dtype.kind in "biuf"
    return values.dtype.kind in "biu" and np.array_equal(values.astype(dtype), values)


def _renew_locks() -> None:
    """Gives the child of a fork locks that no thread of its parent holds."""
    for model in _models:
        model._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)
