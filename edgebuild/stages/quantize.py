"""Stage `quantize`."""

import os
import shutil
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import onnx

from edgebuild.compiler.description import parameter_bytes
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.load import load_model
from edgebuild.compiler.passes.integers import float_layers
from edgebuild.datasets import open_dataset
from edgebuild.errors import InputError
from edgebuild.files import write_json
from edgebuild.formats.sima import Configs, ModelConfig, read_configs, write_configs
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize import dump_network, effective, findings, gate, prepare, quality, quantizer, summary
from edgebuild.stages.model import read_model
from edgebuild.step import Job
from edgebuild.units import format_names

_NO_FINDINGS: dict[str, Any] = {"layers": [], "error_shares": [], "alternatives": []}


def run(job: Job) -> None:
    given, source, graph = job.settings, job.inputs["model"], read_model(job)
    options = Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})
    target, is_done = job.out / f"{given['name']}.{graph.format}", quantizer.is_quantized(graph)
    result, figures = _pass_through(job, graph, target) if is_done else _quantize(job, graph, options, target)
    if not is_done and (names := float_layers(result)):
        job.warnings.append(
            f"{source}: these layers still compute in float: {format_names(names)}; `doit quantize` says why"
        )
    if graph.format == "onnx":
        dump_network(onnx.load(target), job.out, given["name"], given["prefix"], given["postfix"])
    record = {
        "format": 1,
        "passed_through": is_done,
        **({} if is_done else asdict(options)),
        "size": {
            "before": sum(map(os.path.getsize, (str(source), *graph.files))),
            "after": target.stat().st_size,
        },
        "parameter_bytes": {"before": parameter_bytes(graph), "after": parameter_bytes(result)},
        "float_layers": float_layers(result),
        **figures,
    }
    write_json(job.out / "quantize.json", record)
    (job.out / "quantize.txt").write_text("\n".join(summary.table(record)) + "\n", encoding="utf-8")
    job.figures["headline"] = summary.headline(record)
    _write_configs(job, graph, options, is_done)


def _pass_through(job: Job, graph: Graph, target: Path) -> tuple[Graph, dict[str, Any]]:
    source = job.inputs["model"]
    job.warnings.append(f"{source} is quantised already, and is used as it is")
    if unused := [f"`{key}`" for key in ("io", "activations", "weights") if key in job.settings]:
        job.warnings.append(
            f"{source}: {', '.join(unused)} changes nothing in a model that is quantised already"
        )
    if graph.format == "onnx" and (graph.files or job.settings.keys() & {"dims", "shapes"}):
        onnx.save(prepare.load(str(source), graph), target)
    elif graph.format == "tflite":
        target.write_bytes(graph.content)
    else:
        shutil.copyfile(source, target)
    return load_model(target), {"samples": 0, "accuracy": None, "output_error": None, **_NO_FINDINGS}


def _quantize(job: Job, graph: Graph, options: Options, target: Path) -> tuple[Graph, dict[str, Any]]:
    given, source = job.settings, job.inputs["model"]
    if "calibration" not in given:
        raise InputError(
            f"{source}: quantising needs samples; name them in case.yml: `quantize: {{calibration: FILE}}`"
        )
    result = quantizer.quantize(
        source, given.get("calibration"), options, given.get("samples"), graph, sets_aside="data" not in given
    )
    assert result.search
    if not result.search.scheme.plans:
        raise InputError(
            f"{source}: has no layer that could be quantised; remove `quantize`, or names from `keep_float`"
        )
    result.save(target)
    (job.work / f"simplified.{graph.format}").write_bytes(quantizer.content_of(result.float_model))
    write_json(job.work / "ranges.json", result.ranges)
    job.warnings += result.warnings
    dataset = open_dataset(given["data"], graph.inputs) if "data" in given else None
    judgement = quality.outputs(result, graph, dataset)
    gate.check(str(source), result, graph, judgement, options)
    if judgement.record["output_error"]["snr_db"] is None:
        job.warnings.append(
            f"{source}: has no float output, so `min_snr` judges nothing; give `data` with labels"
        )
    written = load_model(target)
    return written, {
        "samples": result.samples,
        **judgement.record,
        "float_reasons": findings.float_reasons(result.search, float_layers(written)),
        "raised": findings.raised(result.search),
        "layers": findings.layers(result.search, result.first_samples),
        "error_shares": findings.error_shares(result.search),
        "alternatives": findings.alternatives(result.search, judgement.first_samples),
    }


def _write_configs(job: Job, graph: Graph, options: Options, is_done: bool) -> None:
    name, path = job.settings["name"], job.inputs.get("config")
    model = ModelConfig(
        name,
        model_path=str(job.inputs["model"]),
        is_quantized=is_done,
        output_directory=job.settings["folder"],
    )
    given = read_configs(path) if path else Configs(ModelConfig(name, ""))
    configs = effective.effective_configs(given, graph, model, options, job.settings.get("samples"))
    job.warnings += (f"{path}: {problem}" for problem in effective.contradictions(given.model, configs.model))
    write_configs(job.out / f"{name}.yaml", configs)
