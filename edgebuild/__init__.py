"""Incremental builds for edge ML: models in, verified binaries, firmware and figures out."""

import importlib
import os
import sys
from typing import Any

from edgebuild.moves import MovedModules

__version__ = "0.1.0"

sys.meta_path.append(MovedModules())


def load(folder: "str | os.PathLike[str]") -> Any:
    """Loads the model that `compile:CASE@host` left in `folder`, as a function of numpy arrays."""
    return importlib.import_module("edgebuild.platforms.library").load(folder)  # numpy only when it is needed


def load_pipeline(folder: "str | os.PathLike[str]", cluster: str | None = None, timeout: float = 30.0) -> Any:
    """Starts the stages that `split:CASE` left in `folder`, and returns the pipeline. Close it after use.

    The hosts are the workers of the Dask scheduler at the address `cluster`, or else local processes.
    One that is missing, silent or stalled for `timeout` seconds ends the run with an `EdgebuildError`.
    """
    return importlib.import_module("edgebuild.pipelines.pipeline").load(folder, cluster, timeout)
