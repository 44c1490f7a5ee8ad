"""The configuration that a quantise task worked by."""

from dataclasses import replace

from edgebuild.compiler.ir.graph import Graph
from edgebuild.formats.sima import Configs, ModelConfig
from edgebuild.project.keys.quantizing import Options


def effective_configs(
    given: Configs, graph: Graph, model: ModelConfig, options: Options, samples: int | None
) -> Configs:
    """Updates `given` with what was used, and keeps its unknown keys. `model` has the name and paths."""
    model = replace(
        model,
        framework=graph.format,
        input_names=[tensor.name for tensor in graph.inputs],
        input_shapes=[tensor.shape for tensor in graph.inputs],
        input_dtypes=[tensor.dtype for tensor in graph.inputs],
        layout=given.model.layout or ("NCHW" if graph.format == "onnx" else "NHWC"),
        other=given.model.other,
    )
    calibration = given.optimization.calibration_configs
    scheme = given.optimization.quantization_configs
    method = replace(
        calibration.calibration_method,
        name=options.method,
        num_bins=options.bins,
        percentile_value=options.percentile if options.method == "percentile" else None,
    )
    optimization = replace(
        given.optimization,
        calibration_configs=replace(calibration, calibration_method=method, num_calibration_samples=samples),
        quantization_configs=replace(
            scheme,
            asymmetry=options.asymmetry,
            per_channel=options.per_channel,
            node_names=options.keep_float,
            requantization_mode="tflite",
        ),
    )
    return replace(given, model=model, optimization=optimization)


def contradictions(given: ModelConfig, actual: ModelConfig) -> list[str]:
    keys = ("framework", "input_names", "input_dtypes", "is_quantized")
    return [
        f"{key} is {getattr(given, key)}, but the model's is {getattr(actual, key)}, which counts"
        for key in keys
        if getattr(given, key) and str(getattr(given, key)).lower() != str(getattr(actual, key)).lower()
    ]
