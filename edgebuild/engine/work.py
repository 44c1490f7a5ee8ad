"""A step on its way through the cache and a worker."""

from dataclasses import dataclass

from edgebuild.engine.staleness import Snapshot
from edgebuild.engine.workers.worker import Order
from edgebuild.step import Step


@dataclass(eq=False)
class Work:
    step: Step
    before: Snapshot
    order: Order
    started: float | None = None  # when a worker took it
    is_restored: bool = False  # and not run
    is_copied: bool = False  # from another variant, and not from the cache
