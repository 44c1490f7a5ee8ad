"""Normalisations."""

from onnx import TensorProto

from edgebuild.compiler.frontends.onnx.converters.operator import Operator, Results, converts, one_of
from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ops import normalization
from edgebuild.compiler.ops.arithmetic import Cast


@converts("BatchNormalization", one_of("training_mode", 0))
def _batch(operator: Operator) -> Tensor:
    return operator.add(
        normalization.BatchNorm(operator.get("epsilon", 1e-5)), *map(operator.input, range(5))
    )


@converts("InstanceNormalization")
def _instance(operator: Operator) -> Tensor:
    return operator.add(normalization.InstanceNorm(operator.get("epsilon", 1e-5)), *operator.all_inputs())


@converts("LayerNormalization")
def _layer(operator: Operator) -> Results:
    layer = normalization.LayerNorm(operator.axis(-1), operator.get("epsilon", 1e-5))
    result, *statistics = operator.add_all(layer, operator.input(0), operator.input(1), operator.optional(2))
    dtype = "float64" if operator.get("stash_type") == TensorProto.DOUBLE else "float32"
    return [result, *(x if x.dtype == dtype else operator.add(Cast(dtype), x) for x in statistics)]


@converts("LpNormalization")
def _by_length(operator: Operator) -> Tensor:
    return operator.add(normalization.LpNormalize(operator.axis(-1), operator.get("p", 2)), operator.input())


@converts("LRN")
def _local_response(operator: Operator) -> Tensor:
    layer = normalization.LocalResponseNorm(
        operator.get("size"),
        operator.get("alpha", 1e-4),
        operator.get("beta", 0.75),
        operator.get("bias", 1.0),
    )
    return operator.add(layer, operator.input())
