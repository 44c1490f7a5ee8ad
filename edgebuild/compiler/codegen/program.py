"""From a graph to NAME.h and NAME.c."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgebuild import __version__
from edgebuild.compiler.codegen import ctext
from edgebuild.compiler.codegen.calls import Binder, Call, Invocation, Turns
from edgebuild.compiler.codegen.memory import Address
from edgebuild.compiler.codegen.registry import Target
from edgebuild.compiler.codegen.schedule import Schedule, runs
from edgebuild.compiler.codegen.selection import Selector
from edgebuild.compiler.codegen.tradeoffs import Plan, Tradeoffs
from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.passes.pipeline import for_target, run_passes
from edgebuild.errors import InputError
from edgebuild.targets.cores import CORES, GOALS, PROCESSOR_CONDITIONS, VectorUnit, processor_of
from edgebuild.units import format_bytes

MAX_ARENA_BYTES = 2**31 - 16


@dataclass(frozen=True)
class Program:
    name: str
    header: str
    source: str
    arena_bytes: int
    constant_bytes: int
    # With a vector unit: the kernels in LLVM's language, which the source only declares, by their names.
    lowered: dict[str, str]
    calls: list[Call]
    constants: dict[str, Array]
    inputs: list[Address]
    outputs: list[Address]
    buffers: list[tuple[int, int, int, int]]  # offset, size, and the first and last call; -1 is before all
    graph: Graph  # as the passes left it; the calls' nodes are its
    state_bytes: int = 0
    tradeoffs: Sequence[Mapping[str, float]] = ()  # the programs that `optimize: fit` chose among
    processor: str = "portable"  # the kind that its kernels are written for

    @property
    def needs_c(self) -> bool:
        """Says whether it is more than one call of a lowered kernel after another."""
        statements = [statement for call in self.calls for statement in call.statements]
        is_straight = all(
            isinstance(statement, Invocation) and statement.function in self.lowered and not statement.span
            for statement in statements
        )
        return not is_straight or bool(self.graph.states)

    def instrumented(self) -> "Program":
        """Returns it with NAME_steps added: a function for each call."""
        return replace(
            self, source=self.source + ctext.render("steps.c.j2", name=self.name, calls=self.calls)
        )

    def write(self, folder: Path) -> None:
        (folder / f"{self.name}.h").write_text(self.header, encoding="ascii")
        (folder / f"{self.name}.c").write_text(self.source, encoding="ascii")


def generate(
    graph: Graph,
    name: str,
    core: str = "portable",
    optimize: str = "speed",
    unit: VectorUnit | None = None,
    pieces: int = 1,
    check: Callable[[Program], None] | None = None,
    threads: int = 1,
) -> Program:
    """Generates the C for a model.

    With a `unit`, the source leaves most kernels to LLVM and the constants to eb-weights.h. With several
    `pieces`, each kernel computes its output in up to that many ranges, which do not depend on each other.
    `check` gets the program without its source, and can refuse it before the constants become much more text.
    With several `threads`, such ranges are computed at the same time.
    """
    pieces = threads if threads > 1 else pieces
    tradeoffs = tradeoffs_for(graph, core, optimize, unit, pieces, threads)
    if unit or pieces > 1 or optimize == "flash":
        plan = tradeoffs.given
    else:
        plan = tradeoffs.for_ram() if optimize == "ram" else tradeoffs.for_speed()
    return program_of(plan, name, core, unit, pieces, check, threads)


def tradeoffs_for(
    graph: Graph, core: str, optimize: str, unit: VectorUnit | None = None, pieces: int = 1, threads: int = 1
) -> Tradeoffs:
    """Runs the passes for a target, and schedules the result."""
    selector = Selector(Target(CORES[core], GOALS[optimize], unit, in_ranges=pieces > 1, threads=threads))
    graph = run_passes(graph, for_target(selector))
    return Tradeoffs(graph, Schedule(graph, selector), selector)


def program_of(
    plan: Plan,
    name: str,
    core: str,
    unit: VectorUnit | None = None,
    pieces: int = 1,
    check: Callable[[Program], None] | None = None,
    threads: int = 1,
) -> Program:
    """Writes the C for a plan. The other arguments are those of `generate`."""
    graph, schedule, memory = plan.graph, plan.schedule, plan.memory
    if memory.size > MAX_ARENA_BYTES:
        raise InputError(f"the model needs {format_bytes(memory.size)} of working memory; the limit is 2 GiB")

    binder = Binder(name, memory, pieces, threads)
    calls = [binder.call(step) for step in schedule.steps]
    inputs = [memory.address(tensor) for tensor in graph.inputs]
    outputs = [memory.address(tensor) for tensor in graph.outputs]
    resets = [memory.reset_of(state.old) for state in graph.states]
    constant_bytes = sum(values.nbytes for values in memory.constants.values())
    facts = {
        "name": name,
        "graph": graph,
        "version": __version__,
        "core": core,
        "state_bytes": memory.state_bytes,
        "is_binary": unit is not None,
    }
    sizes = {"arena_bytes": memory.size, "constant_bytes": constant_bytes}
    header = ctext.render("model.h.j2", **facts, **sizes, shares_memory=memory.inputs_overlap_outputs())
    program = Program(
        name=name,
        header=header,
        source="",
        arena_bytes=memory.size,
        constant_bytes=constant_bytes,
        lowered=binder.lowered,
        calls=calls,
        constants=memory.constants,
        inputs=inputs,
        outputs=outputs,
        buffers=memory.buffers(),
        graph=graph,
        state_bytes=memory.state_bytes,
        processor=processor_of(core),
    )
    if check:
        check(program)
    source = ctext.render(
        "model.c.j2",
        **facts,
        isa=CORES[core].isa,
        processor=program.processor,
        conditions=PROCESSOR_CONDITIONS,
        has_integers=any(run.kernel.uses_helpers for step in schedule.steps for run in runs(step.statements)),
        has_sweeps=any(isinstance(statement, Turns) for call in calls for statement in call.statements),
        threads=threads if binder.shares else 1,
        constants=None if unit else memory.constants,
        functions=binder.definitions,
        calls=calls,
        states=resets,
        inputs=inputs,
        outputs=outputs,
    )
    return replace(program, source=source)
