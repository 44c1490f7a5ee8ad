"""A model's inputs, outputs, operators and size as plain data: the content of model.json."""

from typing import Any

from edgebuild.compiler.ir.graph import Graph, Tensor, innermost


def describe_tensor(tensor: Tensor) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": tensor.name, "shape": list(tensor.shape), "dtype": tensor.dtype}
    if tensor.alias is not None:
        facts["tensor"] = tensor.alias
    if tensor.quantization and tensor.dtype != "float32":
        facts.update(scale=tensor.q.scale, zero_point=tensor.q.zero_point)
    return facts


def parameter_bytes(graph: Graph) -> int:
    nodes = [
        part for node in graph.nodes for part in (innermost([node]) if node.operator.regions else [node])
    ]
    return sum(map(_stored_bytes, {x for node in nodes for x in node.inputs if x.is_constant}))


def _stored_bytes(constant: Tensor) -> int:
    is_packed = constant.dtype == "int8" and constant.quantization
    return -(-constant.size * constant.q.bits // 8) if is_packed else constant.nbytes


def describe(graph: Graph) -> dict[str, Any]:
    return {
        "format": 1,
        "model_format": graph.format,
        "inputs": [describe_tensor(tensor) for tensor in graph.inputs],
        "outputs": [describe_tensor(tensor) for tensor in graph.outputs],
        "operators": [
            {
                "name": node.name,
                "op": node.label,
                "shape": list(node.output.shape),
                "dtype": node.output.dtype,
                "macs": node.macs,
            }
            for node in graph.nodes
        ],
        "macs": graph.macs,
        "parameter_bytes": parameter_bytes(graph),
    }
