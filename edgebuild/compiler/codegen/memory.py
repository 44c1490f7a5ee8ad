"""Gives each tensor of a schedule its place: in the arena, in a constant array, or in a loop's counter."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgebuild.compiler.codegen import arena
from edgebuild.compiler.codegen.arena import Buffer
from edgebuild.compiler.codegen.kernel import Overlap
from edgebuild.compiler.codegen.schedule import Branch, Repeat, Run, Schedule, Statement
from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.units import round_up

Address = int | str  # an offset in the arena, or a pointer in C

_ARENA_STEP = 16  # of its size, and of that of the state


class Reset(NamedTuple):
    """How a state gets its first value: it is copied from `source`, or without one filled with `byte`."""

    place: Address
    size: int
    byte: int
    source: Address | None


class Lifetimes:
    """When each buffer is in use. Time counts the runs in the order of the text, and the ends of loops."""

    def __init__(self, graph: Graph, schedule: Schedule) -> None:
        self._home = schedule.home
        self._states = {state.old for state in graph.states}
        self.buffers = {tensor: Buffer(tensor.nbytes, -1, -1) for tensor in graph.inputs}
        self.scratch: dict[Run, list[Buffer]] = {}
        self.counters: list[Tensor] = []
        self._times: dict[Run, int] = {}
        self._loops: list[tuple[int, int, set[Buffer]]] = []  # the start, the end, and what is used between
        self._now = 0
        self._steps: list[int] = []  # for each time
        for number, step in enumerate(schedule.steps):
            self._visit(step.statements)
            self._steps += [number] * (self._now - len(self._steps))
        self._steps.append(len(schedule.steps))
        self._use(graph.outputs)
        inputs, outputs = (self._buffers_of(tensors) for tensors in (graph.inputs, graph.outputs))
        self.ends = list(itertools.product(inputs, outputs))  # each input's buffer with each output's
        self.apart = [(x, y) for x, y in self.ends if x is not y] if _may_be_fed_back(graph) else []
        for start, end, used in self._loops:
            for buffer in used:
                if buffer.first < start or buffer.last > end:  # so a later round needs it too
                    buffer.first, buffer.last = min(buffer.first, start), max(buffer.last, end)

    def _buffers_of(self, tensors: Sequence[Tensor]) -> list[Buffer]:
        return [self.buffers[home] for home in map(self._home, tensors) if home in self.buffers]

    def step_at(self, time: int) -> int:
        """Returns the number of the step that runs at a time; -1 is before all."""
        return self._steps[time] if time >= 0 else -1

    def overlaps(self) -> dict[tuple[Buffer, Buffer], Overlap]:
        """Returns how each new buffer may lie over the inputs that its kernel is the last to read."""
        found: dict[tuple[Buffer, Buffer], Overlap] = {}
        for run, time in self._times.items():
            output = self.buffers.get(self._home(run.output))
            for tensor, overlap in run.kernel.arguments:
                source = self.buffers.get(self._home(tensor))
                if output and source and output.first == time == source.last:
                    found[output, source] = overlap.both(found.get((output, source), overlap))
        return found

    def _visit(self, statements: Sequence[Statement]) -> set[Buffer]:
        """Goes through statements, and returns the buffers that they use."""
        used: set[Buffer] = set()
        for statement in statements:
            if isinstance(statement, Run):
                used |= self._visit_run(statement)
            elif isinstance(statement, Branch):
                used |= self._use([statement.condition])
                used |= self._visit([*statement.then, *statement.otherwise])
            else:
                used |= self._visit_loop(statement)
        return used

    def _visit_run(self, run: Run) -> set[Buffer]:
        now, home = self._now, self._home(run.output)
        self._times[run] = now
        self.scratch[run] = [Buffer(size, now, now) for size in run.kernel.scratch]
        if home not in self._states:
            self.buffers.setdefault(home, Buffer(home.nbytes, now, now))
        return self._use([*(argument.tensor for argument in run.kernel.arguments), home])

    def _visit_loop(self, loop: Repeat) -> set[Buffer]:
        self.counters.append(loop.number)
        start = self._now
        used = self._use([loop.condition] if loop.condition else [])
        used |= self._visit(loop.body)
        self._loops.append((start, self._now, used))
        self._use([])
        return used

    def _use(self, tensors: Sequence[Tensor]) -> set[Buffer]:
        """Notes that tensors are in use now, and lets time go on."""
        used = {self.buffers[home] for home in map(self._home, tensors) if home in self.buffers}
        for buffer in used:
            buffer.last = self._now
        self._now += 1
        return used


def _may_be_fed_back(graph: Graph) -> bool:
    """Says whether a caller may copy an output to an input, and has other tensors to write or read then."""
    inputs, outputs = ({(x.dtype, x.size) for x in tensors} for tensors in (graph.inputs, graph.outputs))
    return len(graph.inputs) + len(graph.outputs) > 2 and not inputs.isdisjoint(outputs)


class Memory:
    """The state lies at the arena's start. Equal constants share one array."""

    def __init__(self, graph: Graph, schedule: Schedule, least_alignment: int, threads: int = 1) -> None:
        self._home = schedule.home
        self._lifetimes = lifetimes = Lifetimes(graph, schedule)
        states = [state.old for state in graph.states]
        alignment = max(least_alignment, *(np.dtype(x.dtype).itemsize for x in (*lifetimes.buffers, *states)))
        starts = [0, *itertools.accumulate(round_up(state.nbytes, alignment) for state in states)]
        self.state_bytes = round_up(starts[-1], max(alignment, _ARENA_STEP))
        self.scratch_stride = 0  # from one thread's scratch memory to the next one's
        if threads > 1:
            planned = self._plan_for_threads(alignment)
        else:
            buffers = [*lifetimes.buffers.values(), *itertools.chain(*lifetimes.scratch.values())]
            planned = arena.plan(buffers, lifetimes.overlaps(), alignment, lifetimes.apart)
        self._offsets = {buffer: self.state_bytes + offset for buffer, offset in planned.items()}
        self.size = round_up(arena.extent(self._offsets) + (threads - 1) * self.scratch_stride, _ARENA_STEP)
        self.counters = {tensor: f"round{number}" for number, tensor in enumerate(lifetimes.counters)}
        self._places: dict[Tensor, Address] = {
            **dict(zip(states, starts, strict=False)),
            **{tensor: self._offsets[buffer] for tensor, buffer in lifetimes.buffers.items()},
            **{tensor: f"&{name}" for tensor, name in self.counters.items()},
        }
        self.constants: dict[str, Array] = {}
        self._constant_names: dict[tuple[str, bytes], str] = {}

    def _plan_for_threads(self, alignment: int) -> dict[Buffer, int]:
        """Lets only tensors of one size share a place, and puts the first thread's scratch memory last.

        Each thread then keeps writing the same bytes. Others would have to come from another core's cache.
        """
        lifetimes, overlaps = self._lifetimes, self._lifetimes.overlaps()
        by_size: dict[int, list[Buffer]] = {}
        for buffer in lifetimes.buffers.values():
            by_size.setdefault(buffer.size, []).append(buffer)
        planned: dict[Buffer, int] = {}
        end = 0
        for size, buffers in by_size.items():
            own = {
                pair: overlap for pair, overlap in overlaps.items() if pair[0].size == pair[1].size == size
            }
            apart = [pair for pair in lifetimes.apart if pair[0].size == pair[1].size == size]
            offsets = arena.plan(buffers, own, alignment, apart)
            planned |= {buffer: end + offset for buffer, offset in offsets.items()}
            end += round_up(arena.extent(offsets), alignment)
        for buffers in lifetimes.scratch.values():
            starts = [0, *itertools.accumulate(round_up(buffer.size, alignment) for buffer in buffers)]
            planned |= {buffer: end + start for buffer, start in zip(buffers, starts, strict=False)}
            self.scratch_stride = max(self.scratch_stride, starts[-1])
        return planned

    def address(self, tensor: Tensor) -> Address:
        home = self._home(tensor)
        if home in self._places:
            return self._places[home]
        if not home.size:  # C has no empty arrays
            return 0
        key = (home.dtype, hashlib.sha256(home.value.tobytes()).digest())
        name = self._constant_names.setdefault(key, f"eb_constant_{len(self.constants)}")
        self.constants.setdefault(name, home.value)
        return name

    def inputs_overlap_outputs(self) -> bool:
        places = self._offsets
        return any(-x.size < places[x] - places[y] < y.size for x, y in self._lifetimes.ends)

    def reset_of(self, state: Tensor) -> Reset:
        first = state.first_value
        distinct = np.unique(np.frombuffer(first.tobytes(), np.uint8))
        source = self.address(Tensor.constant(state.name, first)) if len(distinct) > 1 else None
        return Reset(self.address(state), state.nbytes, int(distinct[0]), source)

    def scratch(self, run: Run) -> list[int]:
        return [self._offsets[buffer] for buffer in self._lifetimes.scratch[run]]

    def buffers(self) -> list[tuple[int, int, int, int]]:
        """Lists each buffer's offset, size, and first and last step."""
        step_at = self._lifetimes.step_at
        return [
            (offset, buffer.size, step_at(buffer.first), step_at(buffer.last))
            for buffer, offset in self._offsets.items()
        ]
