"""From a graph to NAME.h and NAME.c."""

import hashlib
import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgebuild import __version__
from edgebuild.compiler.codegen import arena, ctext
from edgebuild.compiler.codegen.kernel import SELF, Kernel, Overlap
from edgebuild.compiler.codegen.kernels.formula import formula_kernel
from edgebuild.compiler.codegen.kernels.int8.kernels import int8_kernel
from edgebuild.compiler.ir.graph import Array, Graph, Tensor
from edgebuild.compiler.passes.fusion import Group, fuse
from edgebuild.compiler.passes.layout import channels_last
from edgebuild.compiler.passes.lookups import merge_lookups
from edgebuild.errors import InputError
from edgebuild.targets.cores import CORES, GOALS, VECTOR_ALIGNMENT, Core, Goal, VectorUnit
from edgebuild.units import format_bytes, round_up

MAX_ARENA_BYTES = 2**31 - 16

Address = int | str  # an offset in the arena, or the name of a constant


@dataclass(frozen=True)
class Call:
    """One step of NAME_run."""

    group: Group
    function: str
    addresses: list[Address]
    symbols: list[str]  # the functions and constants that it uses
    output_offset: int
    scratch_bytes: int


@dataclass(frozen=True)
class Program:
    name: str
    header: str
    source: str
    arena_bytes: int
    constant_bytes: int
    # With a vector unit: the float kernels, which the source only declares, by their names in C.
    lowered: dict[str, object]
    calls: list[Call]
    constants: dict[str, Array]
    inputs: list[Address]
    outputs: list[Address]
    buffers: list[tuple[int, int, int, int]]  # offset, size, and the first and last call; -1 is before all
    graph: Graph  # as it was rewritten; the calls' nodes are its

    def instrumented(self) -> "Program":
        """With NAME_steps added: a function for each call."""
        return replace(
            self, source=self.source + ctext.render("steps.c.j2", name=self.name, calls=self.calls)
        )

    def write(self, folder: Path) -> None:
        (folder / f"{self.name}.h").write_text(self.header, encoding="ascii")
        (folder / f"{self.name}.c").write_text(self.source, encoding="ascii")


def generate(
    graph: Graph, name: str, core: str = "portable", optimize: str = "speed", unit: VectorUnit | None = None
) -> Program:
    """With a `unit`, the source leaves the float kernels to LLVM and the constants to eb-weights.h."""
    graph = merge_lookups(graph)
    if unit or any(node.is_quantized and node.attributes.get("channels_first") for node in graph.nodes):
        graph = channels_last(graph)
    groups: list[Group] = []
    views: dict[Tensor, Tensor] = {}
    for group in fuse(graph):
        if group.anchor.op == "reshape":  # costs nothing: both tensors are the same bytes
            source = group.anchor.inputs[0]
            views[group.output] = views.get(source, source)
        else:
            groups.append(group)
    kernels = [_kernel(group, CORES[core], GOALS[optimize], unit) for group in groups]
    tensors = (*graph.inputs, *graph.states, *(group.output for group in groups))
    alignment = max(arena.ALIGNMENT, *(np.dtype(tensor.dtype).itemsize for tensor in tensors))
    memory = _Memory(graph, groups, kernels, views, VECTOR_ALIGNMENT if unit else alignment)
    if memory.size > MAX_ARENA_BYTES:
        raise InputError(f"the model needs {format_bytes(memory.size)} of working memory; the limit is 2 GiB")

    functions = _Functions(name)
    calls = []
    for group, kernel, scratch in zip(groups, kernels, memory.scratch, strict=True):
        used = [*(argument.tensor for argument in kernel.arguments), group.output]
        addresses = [*map(memory.address, used), *(memory.offsets[buffer] for buffer in scratch)]
        symbols = [*functions.add(kernel, group), *(each for each in addresses if isinstance(each, str))]
        place = memory.address(group.output)
        assert isinstance(place, int)
        calls.append(Call(group, symbols[0], addresses, symbols, place, sum(kernel.scratch)))
    inputs, outputs = (list(map(memory.address, tensors)) for tensors in (graph.inputs, graph.outputs))
    constants = dict(memory.constants.values())
    constant_bytes = sum(values.nbytes for values in constants.values())
    facts = {
        "name": name,
        "graph": graph,
        "version": __version__,
        "core": core,
        "state_bytes": memory.state_bytes,
    }
    return Program(
        name,
        ctext.render("model.h.j2", **facts, arena_bytes=memory.size, constant_bytes=constant_bytes),
        ctext.render(
            "model.c.j2",
            **facts,
            isa=CORES[core].isa,
            has_integers=any(not group.anchor.has_float_kernel for group in groups),
            constants=None if unit else constants,
            functions=functions.definitions,
            calls=calls,
            states=[(memory.address(tensor), tensor) for tensor in graph.states],
            inputs=inputs,
            outputs=outputs,
        ),
        memory.size,
        constant_bytes,
        functions.lowered,
        calls,
        constants,
        inputs,
        outputs,
        [(offset, each.size, each.first, each.last) for each, offset in memory.offsets.items()],
        graph,
    )


def _kernel(group: Group, core: Core, goal: Goal, unit: VectorUnit | None) -> Kernel:
    if group.anchor.op == "formula":
        return formula_kernel(group.anchor)
    if group.anchor.is_quantized:
        return int8_kernel(group, core, goal)
    # Importing TVM takes seconds, which a model that is integer throughout need not wait.
    from edgebuild.compiler.codegen.kernels.float32.kernels import float_kernel

    return float_kernel(group, core, goal, unit)


@dataclass
class _Functions:
    """Names the kernels. Layers whose code is the same share one function."""

    prefix: str
    definitions: list[str] = field(default_factory=list)
    lowered: dict[str, object] = field(default_factory=dict)
    _names: dict[object, str] = field(default_factory=dict)

    def add(self, kernel: Kernel, group: Group) -> list[str]:
        """The kernel's name, and then its helper's."""
        if kernel.lowered is None:
            helpers = [self._define(kernel.helper, "eb_dot", kernel.helper)] if kernel.helper else []
            source = kernel.source.replace("EB_HELPER", "".join(helpers))
            return [self._define(source, f"eb_{group.anchor.label}", source), *helpers]
        count = len(kernel.arguments) + 1 + len(kernel.scratch)
        declaration = f"void {SELF}({', '.join(['const void *'] * count)});\n"
        name = self._define(declaration, f"{self.prefix}_kernel", kernel.lowered.script())
        self.lowered[name] = kernel.lowered
        return [name]

    def _define(self, source: str, stem: str, key: object) -> str:
        if key not in self._names:
            self._names[key] = f"{stem}_{len(self._names)}"
            self.definitions.append(source.replace(SELF, self._names[key]))
        return self._names[key]


class _Memory:
    """Where each tensor is: at an offset in the arena, or in a constant array."""

    def __init__(
        self,
        graph: Graph,
        groups: list[Group],
        kernels: list[Kernel],
        views: dict[Tensor, Tensor],
        alignment: int,
    ) -> None:
        self._views = views
        self.constants: dict[tuple[str, bytes], tuple[str, Array]] = {}
        self.buffers = {tensor: arena.Buffer(tensor.nbytes, -1, -1) for tensor in graph.inputs}
        for step, (group, kernel) in enumerate(zip(groups, kernels, strict=True)):
            self._keep([argument.tensor for argument in kernel.arguments], step)
            if group.output.state is None:
                self.buffers[group.output] = arena.Buffer(group.output.nbytes, step, step)
        self._keep(graph.outputs, len(groups))

        overlaps: dict[tuple[arena.Buffer, arena.Buffer], Overlap] = {}
        for step, (group, kernel) in enumerate(zip(groups, kernels, strict=True)):
            for tensor, overlap in kernel.arguments:
                if (source := self._buffer(tensor)) and source.last == step and group.output in self.buffers:
                    pair = (self.buffers[group.output], source)
                    overlaps[pair] = overlap.both(overlaps.get(pair, overlap))
        self.scratch = [
            [arena.Buffer(size, step, step) for size in kernel.scratch] for step, kernel in enumerate(kernels)
        ]
        buffers = [*self.buffers.values(), *(each for some in self.scratch for each in some)]
        self._states = [0, *itertools.accumulate(round_up(each.nbytes, alignment) for each in graph.states)]
        self.state_bytes = round_up(self._states[-1], max(alignment, 16))
        planned = arena.plan(buffers, overlaps, alignment)
        self.offsets = {buffer: self.state_bytes + offset for buffer, offset in planned.items()}
        self.size = round_up(arena.extent(self.offsets), 16)

    def _buffer(self, tensor: Tensor) -> arena.Buffer | None:
        return self.buffers.get(self._views.get(tensor, tensor))

    def _keep(self, tensors: list[Tensor], step: int) -> None:
        for buffer in filter(None, map(self._buffer, tensors)):
            buffer.last = step

    def address(self, tensor: Tensor) -> Address:
        if buffer := self._buffer(tensor):
            return self.offsets[buffer]
        if (tensor := self._views.get(tensor, tensor)).state is not None:
            return self._states[tensor.state]
        values = tensor.value
        key = (values.dtype.name, hashlib.sha256(values.tobytes()).digest())
        return self.constants.setdefault(key, (f"eb_constant_{len(self.constants)}", values))[0]
