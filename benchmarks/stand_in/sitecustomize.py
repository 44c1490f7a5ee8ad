"""On PYTHONPATH, makes the workers write filler in place of each stage's outputs."""

import os
from pathlib import Path

from edgebuild.engine.workers import worker


def _write_filler(order: worker.Order) -> worker.Answer:
    os.mkdir(order.out)
    for name in order.outputs:
        Path(order.out, name).write_bytes(os.urandom(1024))
    return worker.Answer()


worker._run_stage = _write_filler
