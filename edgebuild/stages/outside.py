"""Stage `compile`, for platforms with a compiler of their own."""

import mmap
import os
import sys
from pathlib import Path
from typing import Any

from edgebuild.errors import MissingFilesError
from edgebuild.files import write_json
from edgebuild.platforms import outside, vela
from edgebuild.step import Job
from edgebuild.units import format_bytes, plural


def run(job: Job) -> None:
    given, model = job.settings, job.inputs["model"]
    is_vela = given["kind"] == "vela"
    if is_vela:
        vela.check(model)
    job.discovered += _weights_beside(model)
    made, scratch = job.work / "out" / given["folder_name"], job.work / "scratch"
    for folder in (made, scratch):
        folder.mkdir(parents=True)
    paths = {
        role: os.path.abspath(path)
        for role, path in {**job.inputs, "out": made, "project": given["project"]}.items()
    }
    values = {**paths, "name": given["name"], "python": sys.executable}
    words = [
        paths.get(str(position)) or outside.fill(word, values)
        for position, word in enumerate(given["command"])
    ]
    printed = outside.run_compiler(
        words, {key: outside.fill(text, values) for key, text in given["env"].items()}, scratch
    )
    files = outside.collect(made, [outside.fill(pattern, values) for pattern in given["outputs"]], job.out)

    facts: dict[str, Any] = vela.figures(model, printed, job.out) if is_vela else {}
    record = {
        "format": 1,
        "platform": given["platform"],
        "name": given["name"],
        "model": model.name,
        "config": job.inputs["config"].name if "config" in job.inputs else None,
        "files": files,
        **facts,
        "verification": {"status": "not verified", "reason": "only its own chip can run it", "passed": None},
    }
    write_json(job.out / "compile.json", record)
    remark = _vela_remark(facts) if is_vela else plural(len(files), "file")
    job.figures.update(reference=None, remark=remark)


def _vela_remark(facts: dict[str, Any]) -> str:
    remark = f"about {facts['cycles']:,} cycles, {format_bytes(facts['memory']['sram'])} of SRAM"
    if facts["cpu_operators"]:
        remark += f"; not counting {plural(facts['cpu_operators'], 'operator')} on the CPU"
    return remark


def _weights_beside(model: Path) -> list[str]:
    if model.suffix.lower() != ".onnx" or not model.stat().st_size:
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"location") < 0:  # spares the import of onnx
            return []
    from edgebuild.compiler.frontends.onnx.external import named_by

    files = named_by(str(model))
    if missing := [path for path in files if not os.path.isfile(path)]:
        raise MissingFilesError(f"{model}: its weights are in {missing[0]}, which is missing; add it", files)
    return files
