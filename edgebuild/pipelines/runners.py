"""What computes a stage on its host: a binary in this process, or firmware on its emulator."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from edgebuild.compiler.ir.types import Array
from edgebuild.pipelines import tensors
from edgebuild.platforms import library

if TYPE_CHECKING:
    from edgebuild.boards.protocol import Device


class Runner(Protocol):
    def reset(self) -> None: ...

    def run(self, /, *inputs: Array) -> list[Array]: ...


@contextlib.contextmanager
def open_runner(folder: Path, stage: Mapping[str, Any], timeout: float) -> Iterator[Runner]:
    """`stage` is one of split.json's, and `folder` holds its `files`."""
    if "board" not in stage:
        yield library.Model(folder / stage["files"][0], stage["binary"])
        return
    from edgebuild.boards.devices import connect
    from edgebuild.targets.boards import board_of

    with connect(board_of(stage["board"]), folder) as device:
        yield _Firmware(device, stage, timeout)


class _Firmware:
    def __init__(self, device: "Device", stage: Mapping[str, Any], timeout: float) -> None:
        self._device, self._stage, self._timeout = device, stage, timeout
        self._sizes = [math.prod(y["shape"]) * np.dtype(y["dtype"]).itemsize for y in stage["outputs"]]

    def reset(self) -> None:
        if self._stage["has_state"]:
            self._device.reset_state()

    def run(self, /, *inputs: Array) -> list[Array]:
        self._device.write_inputs([array.tobytes() for array in inputs])
        self._device.run(0, self._timeout)
        contents = self._device.read_outputs(self._sizes)
        return tensors.unpack([{"data": content} for content in contents], self._stage["outputs"])
