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
