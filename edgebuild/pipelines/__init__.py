"""Runs the stages of a split model at once, each on its host."""

import importlib.util

from edgebuild.errors import ToolError

if not importlib.util.find_spec("distributed"):
    raise ToolError("running on hosts takes the extra `cluster`: pip install 'path/to/edgebuild[cluster]'")
