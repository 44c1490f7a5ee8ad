"""The independent runtimes that say what a model's outputs must be."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgebuild.compiler.ir.graph import Graph, Tensor, decomposed, is_exact
from edgebuild.compiler.ir.interpreter import run_graph
from edgebuild.compiler.ir.types import Array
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
    """Returns the runtime's name, its package, and what opens a model in it."""
    if graph.format == "onnx":
        if graph.is_quantized:
            return "ONNX Runtime, layer by layer", "onnxruntime", _onnx_runtime_by_layer
        return "ONNX Runtime", "onnxruntime", _onnx_runtime
    if graph.is_quantized:
        if importlib.util.find_spec("tflite_micro"):
            return "TFLite Micro", "tflite-micro", _tflite_micro
        if not graph.states:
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
    flags = tuple(y in exact or not (y.quantization or "float" in y.dtype) for y in graph.outputs)
    return Runtime(name, package_version(package), lambda inputs: guarded(runs[0], inputs), flags, reset)


def exactly_known(graph: Graph) -> set[Tensor]:
    """Returns the tensors that must have the reference's bits: no float arithmetic lies on the way."""
    if _choose(graph)[2] is _litert and graph.is_quantized:
        return set()  # it rounds in another way
    exact = set(graph.sources)
    for node in decomposed(graph.nodes):
        has_exact_inputs = all(tensor.is_constant or tensor in exact for tensor in node.inputs)
        if has_exact_inputs and is_exact(node):
            exact.update(node.outputs)
    return exact


def _of_the_file(graph: Graph) -> list[Tensor]:
    """Lists the computed tensors that the model's file has too."""
    return [tensor for node in graph.nodes for tensor in node.outputs if tensor.index is not None]


def trace(path: str, graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """Returns the reference's values, for one sample, of the tensors between the layers."""
    tensors = _of_the_file(graph)
    opener = _choose(graph)[2]
    if not tensors:
        return {}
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
    """Opens a model. `outputs` are values to return in place of the model's outputs."""
    from edgebuild.compiler.reference.onnx_session import open_in_python, open_model

    run = (open_in_python if in_python else open_model)(path, [tensor.name for tensor in outputs])
    names = [tensor.name for tensor in graph.inputs]
    return lambda inputs: run(dict(zip(names, inputs, strict=True)))


def _onnx_runtime_or_evaluator(path: str, graph: Graph, outputs: Sequence[Tensor] = ()) -> tuple[Run, bool]:
    """Opens a model, and says if that took ONNX's evaluator, which is slow but knows newer operators."""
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
    """Runs our own graph, checked layer by layer: ONNX Runtime rescales in float, and rounds otherwise."""
    tensors = _of_the_file(graph)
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

    tensors = {tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)}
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
    """Runs our own graph in integers, with LiteRT to vouch for each of its layers.

    LiteRT rounds dense layers differently, and the difference would grow from layer to layer.
    """
    interpreter, run_litert = _open_litert(path, graph, keep_all=True)

    tensors = _of_the_file(graph)

    def run(inputs: Sequence[Array]) -> list[Array]:
        run_litert(inputs)
        layerwise.check(path, "LiteRT", graph, inputs, {y: interpreter.get_tensor(y.index) for y in tensors})
        return run_graph(graph, inputs)

    return run
