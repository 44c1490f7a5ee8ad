"""A user's script, written for edgebuild 0.1.0. It runs in the stored project and prints what it found."""

import dataclasses
import inspect
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import edgebuild
from edgebuild import datasets, errors, quantize
from edgebuild.codegen.program import generate
from edgebuild.engine.loader import task_batch, task_cases
from edgebuild.models.graph import Array
from edgebuild.models.load import load_model
from edgebuild.models.tflite_builder import TFLiteBuilder
from edgebuild.profiles import pipeedge
from edgebuild.scheduling.request import Catalogue, Request
from edgebuild.scheduling.result import pipeedge_schedule, schedule
from edgebuild.scheduling.solver import solve

FLOAT_MODEL = "cases/digits/float/digits.onnx"
DATA = "cases/digits/test.npz"
IMAGES: Array = np.load(DATA)["x"].reshape(-1, 1, 1, 8, 8)


def classes(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    name = session.get_inputs()[0].name
    return [int(session.run(None, {name: image})[0].argmax()) for image in IMAGES[:8]]


def use_library(_folder):
    model = edgebuild.load(folder="build/compile/digits/float/host")
    model.reset()
    by_name = model(**{model.inputs[0]["name"]: IMAGES[0]})
    return {
        "tensors": [[tensor[key] for key in ("name", "shape", "dtype")] for tensor in model.inputs],
        "classes": [int(model(image).argmax()) for image in IMAGES[:8]],
        "by_name": int(by_name.argmax()),
    }


def use_compiler(folder):
    builder = TFLiteBuilder()
    x = builder.tensor(name="x", shape=(1, 4), dtype="int8", scale=0.1, zero_point=1)
    weights = builder.constant(name="w", data=np.ones((2, 4), np.int8), scale=0.01, axis=0)
    y = builder.operator("FULLY_CONNECTED", [x, weights], builder.tensor("y", (1, 2), "int8", 0.1))
    (folder / "built.tflite").write_bytes(builder.serialize(inputs=[x], outputs=[y]))

    graph = load_model(path=folder / "built.tflite", dims={}, shapes={})
    program = generate(graph=graph, name="net", core="cortex-m4", optimize="ram", unit=None)
    program.write(folder=folder)
    header = (folder / "net.h").read_text()
    subprocess.run(["cc", "-c", "net.c"], cwd=folder, check=True)
    return {
        "tensors": [[tensor.name, tensor.shape, tensor.nbytes] for tensor in (*graph.inputs, *graph.outputs)],
        "texts": [program.header == header, program.source == (folder / "net.c").read_text()],
        "arena": f"NET_ARENA_BYTES {program.arena_bytes}" in header,
        "constants": f"NET_CONSTANT_BYTES {program.constant_bytes}" in header,
    }


def use_datasets(_folder):
    tensors = load_model(FLOAT_MODEL).inputs
    sources = {
        "file": DATA,
        "indexable": datasets.from_indexable(source=IMAGES, limit=5),
        "hinted": datasets.length_hinted(length=3, iterable=iter(IMAGES[:3])),
    }
    found = {}
    for name, source in sources.items():
        dataset = datasets.open_dataset(source=source, tensors=tensors, limit=None)
        (rows,) = datasets.read_data(dataset=dataset, tensors=tensors)
        found[name] = [rows.shape, float(rows.sum(dtype=np.float64))]
    return found


def use_quantizer(folder):
    options = quantize.Options(method="percentile", per_channel=False, percentile=99.9, keep_float=())
    calibration = quantize.length_hinted(40, quantize.from_indexable(IMAGES, 40))
    result = quantize.quantize(model=FLOAT_MODEL, calibration=calibration, options=options, samples=30)
    quantize.dump_network(model=result.model, folder=folder, name="net", prefix="a_", postfix="_b")
    stored = quantize.load_network("build/quantize/digits/quantized", "digits", postfix="_network")
    return {
        "result": [isinstance(result, quantize.Quantized), result.samples],
        "classes": classes(quantize.load_network(folder=folder, name="net", prefix="a_", postfix="_b")),
        "stored_classes": classes(stored),
    }


def use_configs(folder):
    optimization = quantize.OptimizationConfig(
        quantize.CalibrationConfig(quantize.CalibrationMethod(name="entropy", num_bins=512), 20),
        quantize.QuantizationConfig(asymmetry=False, per_channel=True),
        quantize.CompressionConfig(),
    )
    created = quantize.OptimizationConfig.create("entropy", asymmetry=False, samples=20, bins=512)
    configs = quantize.Configs(model=quantize.ModelConfig(name="net"), optimization=optimization)
    quantize.write_configs(path=folder / "net.yaml", configs=configs)
    stored = "build/quantize/digits/quantized/digits.yaml"
    return {
        "same": [created == optimization, quantize.read_configs(path=folder / "net.yaml") == configs],
        "text": (folder / "net.yaml").read_text(),
        "stored": quantize.read_configs(stored).optimization.settings(),
    }


def use_scheduler(_folder):
    profile = pipeedge.read_profile(path="cases/digits/profile/profiler_results.yml", device_type="pi")
    types = {"pi": {"mem_MB": 64, "bw_Mbps": 100_000}}
    pipeedge.merge_timings(profiles=[profile], into=types)
    catalogue = Catalogue(pipeedge.merge_models(profiles=[profile]), types, {"pi": ["a", "b"]})
    request = Request(model_name="digits", batch_size=8)
    problem = catalogue.problem(request=request, warnings=[])
    record = schedule(problem=problem, request=request)
    return {
        "profile": dataclasses.astuple(profile)[:6],
        "is_proven": solve(problem=problem, seconds=30).is_proven,
        "schedule": pipeedge_schedule(record=record),
        "bottleneck_us": round(record["bottleneck_s"] * 1e6, 3),
    }


def use_errors(_folder):
    kinds = (errors.InputError, errors.ToolError, errors.DeviceError, errors.MismatchError)
    try:
        load_model("cases/digits/defaults.yml")
    except errors.InputError as error:
        refusal = errors.first_line(error=error, limit=25)
    return {
        "refusal": refusal,
        "family": [issubclass(kind, errors.EdgebuildError) for kind in kinds],
        "paths": errors.MissingFilesError(message="gone", paths=["a"]).paths,
        "suggestion": errors.suggest(word="hots", valid=["host", "native"]),
        "system": errors.describe_os_error(error=OSError(2, "No such file", "a")),
    }


def use_task_creators(_folder):
    return [inspect.isgenerator(creator()) for creator in (task_cases, task_batch)]


if __name__ == "__main__":
    uses = {name: function for name, function in globals().items() if name.startswith("use_")}
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps({name: use(Path(temporary)) for name, use in uses.items()}))
