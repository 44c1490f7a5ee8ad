"""The baseline of cold_compile: the same three stages for one model, as a script."""

import sys
from pathlib import Path

from edgebuild.stages import compile as compile_stage
from edgebuild.stages import inspect, reference
from edgebuild.step import Job
from edgebuild.targets.platforms import built_in

if __name__ == "__main__":
    model, out = map(Path, sys.argv[1:])
    (out / "work").mkdir(parents=True)
    settings = {"name": "model", "trials": 10, "seed": 42, "tolerance": 1e-4}
    settings |= {"platform": "host", "machine": built_in()["host"]}
    for stage in (inspect.run, reference.run, compile_stage.run):
        stage(Job(settings, {"model": model, "probes": out / "probes.npz"}, out, out / "work"))
