"""Warm processes that run stages."""

from edgebuild.engine.workers.pool import LocalWorkers

__all__ = ["LocalWorkers"]
