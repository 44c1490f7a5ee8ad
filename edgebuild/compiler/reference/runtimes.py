"""The independent runtimes that say what a model's outputs must be."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgebuild.compiler.ir.graph import Array, Graph, Tensor
from edgebuild.compiler.ir.interpreter import run_graph
from edgebuild.compiler.reference import layerwise
from edgebuild.errors import InputError, MismatchError, first_line
from edgebuild.tools import package_version

Run = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str | None
    run: Run
    exact: tuple[bool, ...]  # for each output: must it agree bit for bit?
    reset: Callable[[], None]  # of the model's state


def _choose(graph: Graph) -> tuple[str, str, Callable[[str, Graph], Run]]:
    """The runtime's name, its package, and what opens a model in it."""
    is_quantized = any(node.is_quantized for node in graph.nodes)
    if graph.format == "onnx":
        if is_quantized:
            return "ONNX Runtime, layer by layer", "onnxruntime", _onnx_runtime_by_layer
        return "ONNX Runtime", "onnxruntime", _onnx_runtime
    if is_quantized:
        if importlib.util.find_spec("tflite_micro"):
            return "TFLite Micro", "tflite-micro", _tflite_micro
        if not graph.states and not any(node.has_float_kernel for node in graph.nodes):
            return "LiteRT, layer by layer", "ai-edge-litert", _litert_by_layer
    return "LiteRT", "ai-edge-litert", _litert


def reference_runtime(path: str, graph: Graph) -> Runtime:
    name, package, opener = _choose(graph)
    exact = exactly_known(graph)

    def guarded(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (MismatchError, MemoryError):
            raise
        except Exception as error:  # each runtime has exception classes of its own
            raise InputError(
                f"{path}: {name} cannot run this model, so no result could be verified "
                f"({first_line(error)}); "
                "export it again, for an older version of the format if it is very new"
            ) from None

    if opener is _onnx_runtime:
        run, in_python = guarded(_onnx_runtime_or_evaluator, path, graph)
        if in_python:
            name, package = "ONNX's reference evaluator", "onnx"
    else:
        run = guarded(opener, path, graph)
    runs = [run]

    def reset() -> None:
        runs[0] = guarded(opener, path, graph) if graph.states else runs[0]

    # A number that is no measure, such as a class, is right or wrong.
    flags = tuple(each in exact or not (each.quantization or "float" in each.dtype) for each in graph.outputs)
    return Runtime(name, package_version(package), lambda inputs: guarded(runs[0], inputs), flags, reset)


def exactly_known(graph: Graph) -> set[Tensor]:
    """The tensors that must equal the reference's bit for bit: no float arithmetic lies on the way."""
    if _choose(graph)[2] is _litert and any(node.is_quantized for node in graph.nodes):
        return set()  # it rounds in another way
    exact = {*graph.inputs, *graph.states}
    for node in graph.nodes:
        sources = (tensor for tensor in node.inputs if tensor.data is None)
        moves = (
            node["formula"].is_exact
            if node.op == "formula"
            else node.op in ("reshape", "transpose", "concat", "pad")
        )
        if (node.is_quantized or moves) and exact.issuperset(sources):
            exact.add(node.output)
    return exact


def trace(path: str, graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """The reference's values, for one sample, of the tensors between the layers."""
    tensors = [node.output for node in graph.nodes if node.output.index is not None]
    opener = _choose(graph)[2]
    if opener is _onnx_runtime:
        run, _ = _onnx_runtime_or_evaluator(path, graph, tensors)
        values = run(inputs)
    elif opener is _tflite_micro:
        interpreter, run = _open_tflite_micro(path, graph, keep_all=True)
        run(inputs)
        values = [interpreter.GetTensor(tensor.index, 0)["tensor_data"].copy() for tensor in tensors]
    elif opener is _litert:
        interpreter, run = _open_litert(path, graph, keep_all=True)
        run(inputs)
        values = [interpreter.get_tensor(tensor.index) for tensor in tensors]
    else:
        values = run_graph(replace(graph, outputs=tensors), inputs)
    return dict(zip(tensors, values, strict=True))


def _onnx_runtime(path: str, graph: Graph, outputs: Sequence[Tensor] = (), in_python: bool = False) -> Run:
    """`outputs` are values to return in place of the model's outputs."""
    from edgebuild.compiler.reference.onnx_session import open_in_python, open_model

    run = (open_in_python if in_python else open_model)(path, [tensor.name for tensor in outputs])
    names = [tensor.name for tensor in graph.inputs]
    return lambda inputs: run(dict(zip(names, inputs, strict=True)))


def _onnx_runtime_or_evaluator(path: str, graph: Graph, outputs: Sequence[Tensor] = ()) -> tuple[Run, bool]:
    """Also says if it took ONNX's evaluator, which is slow but knows operators too new for ONNX Runtime."""
    try:
        return _onnx_runtime(path, graph, outputs), False
    except MemoryError:
        raise
    except Exception as refusal:
        try:
            return _onnx_runtime(path, graph, outputs, in_python=True), True
        except Exception:
            raise refusal from None


def _onnx_runtime_by_layer(path: str, graph: Graph) -> Run:
    """ONNX Runtime rescales in float, and its rounding differs from ours now and then."""
    tensors = [node.output for node in graph.nodes if node.output.index is not None]
    named = list({tensor.name: tensor for tensor in tensors}.values())
    run_theirs = _onnx_runtime(path, graph, named)

    def run(inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip((tensor.name for tensor in named), run_theirs(inputs), strict=True))
        layerwise.check(
            path, "ONNX Runtime", graph, inputs, {tensor: values[tensor.name] for tensor in tensors}
        )
        return run_graph(graph, inputs)

    return run


def _content(path: str, graph: Graph) -> bytes:
    from edgebuild.compiler.reference.tflite_hybrid import with_float_weights

    with open(path, "rb") as file:
        return with_float_weights(file.read()) if graph.is_hybrid else file.read()


def _tflite_micro(path: str, graph: Graph) -> Run:
    return _open_tflite_micro(path, graph, keep_all=False)[1]


def _open_tflite_micro(path: str, graph: Graph, keep_all: bool) -> tuple[Any, Run]:
    from tflite_micro.python.tflite_micro import runtime

    tensors = {tensor for node in graph.nodes for tensor in (*node.inputs, node.output)}
    room = sum(2 * tensor.nbytes + 1024 for tensor in (*tensors, *graph.inputs)) + 2**20
    options = {"intrepreter_config": runtime.InterpreterConfig.kPreserveAllTensors} if keep_all else {}
    interpreter = runtime.Interpreter.from_bytes(_content(path, graph), arena_size=room, **options)

    def run(inputs: Sequence[Array]) -> list[Array]:
        for position, values in enumerate(inputs):
            interpreter.set_input(values, position)
        interpreter.invoke()
        return [interpreter.get_output(position).copy() for position in range(len(graph.outputs))]

    return interpreter, run


def _open_litert(path: str, graph: Graph, keep_all: bool) -> tuple[Any, Run]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=_content(path, graph),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=keep_all,
    )
    interpreter.allocate_tensors()
    sources, results = interpreter.get_input_details(), interpreter.get_output_details()

    def run(inputs: Sequence[Array]) -> list[Array]:
        for details, values in zip(sources, inputs, strict=True):
            interpreter.set_tensor(details["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in results]

    return interpreter, run


def _litert(path: str, graph: Graph) -> Run:
    return _open_litert(path, graph, keep_all=False)[1]


def _litert_by_layer(path: str, graph: Graph) -> Run:
    """LiteRT rounds dense layers differently, and the difference grows from layer to layer.

    So the outputs come from our graph run in integers, and LiteRT vouches for each of its layers.
    """
    interpreter, run_litert = _open_litert(path, graph, keep_all=True)

    tensors = [node.output for node in graph.nodes if node.output.index is not None]

    def run(inputs: Sequence[Array]) -> list[Array]:
        run_litert(inputs)
        layerwise.check(
            path, "LiteRT", graph, inputs, {each: interpreter.get_tensor(each.index) for each in tensors}
        )
        return run_graph(graph, inputs)

    return run
