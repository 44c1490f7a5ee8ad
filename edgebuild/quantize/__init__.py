"""From a float ONNX or TFLite model and samples to a quantised one."""

from edgebuild.datasets import from_indexable, length_hinted
from edgebuild.formats.sima import (
    CalibrationConfig,
    CalibrationMethod,
    CompressionConfig,
    Configs,
    ModelConfig,
    OptimizationConfig,
    QuantizationConfig,
    read_configs,
    write_configs,
)
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.dump import dump_network, load_network
from edgebuild.quantize.quantizer import Quantized, quantize

__all__ = [
    "CalibrationConfig",
    "CalibrationMethod",
    "CompressionConfig",
    "Configs",
    "ModelConfig",
    "OptimizationConfig",
    "Options",
    "QuantizationConfig",
    "Quantized",
    "dump_network",
    "from_indexable",
    "length_hinted",
    "load_network",
    "quantize",
    "read_configs",
    "write_configs",
]
