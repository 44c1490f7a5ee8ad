"""Binds a schedule to names and addresses: what NAME_run is written from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from edgebuild.compiler.codegen import schedule
from edgebuild.compiler.codegen.kernel import SELF, Kernel
from edgebuild.compiler.codegen.memory import Address, Memory
from edgebuild.compiler.ops.fused import Group


@dataclass(frozen=True)
class Invocation:
    kind: ClassVar[str] = "invocation"

    group: Group
    function: str
    addresses: list[Address]
    span: tuple[int, ...]  # the begin and the end of a range, or nothing for the whole output


@dataclass(frozen=True)
class Repetition:
    kind: ClassVar[str] = "repetition"

    counter: str
    rounds: int
    condition: Address | None
    body: "list[Statement]"


@dataclass(frozen=True)
class Choice:
    kind: ClassVar[str] = "choice"

    condition: Address
    then: "list[Statement]"
    otherwise: "list[Statement]"


Statement = Invocation | Repetition | Choice


@dataclass(frozen=True)
class Call:
    """One step of NAME_run: a kernel, or a whole loop or branch."""

    group: Group
    statements: list[Statement]
    functions: list[str]
    constants: list[str]
    output_offset: int
    scratch_bytes: int

    @property
    def symbols(self) -> list[str]:
        return [*self.functions, *self.constants]


class Binder:
    """Names the kernels as it meets them. Layers whose code is the same share one function."""

    def __init__(self, prefix: str, memory: Memory, pieces: int) -> None:
        self._prefix = prefix
        self._memory = memory
        self._pieces = pieces
        self.definitions: list[str] = []
        self.lowered: dict[str, object] = {}
        self._names: dict[str, str] = {}
        self._functions: list[str] = []  # of the step at hand
        self._constants: list[str] = []

    def call(self, step: schedule.Step) -> Call:
        self._functions, self._constants = [], []
        statements = self._bind(step.statements)
        place = self._memory.address(step.group.output)
        assert isinstance(place, int)
        scratch = max((sum(run.kernel.scratch) for run in schedule.runs(step.statements)), default=0)
        return Call(step.group, statements, self._functions, self._constants, place, scratch)

    def _bind(self, statements: Sequence[schedule.Statement]) -> list[Statement]:
        memory = self._memory
        bound: list[Statement] = []
        for statement in statements:
            if isinstance(statement, schedule.Run):
                bound += self._invocations(statement)
            elif isinstance(statement, schedule.Branch):
                sides = self._bind(statement.then), self._bind(statement.otherwise)
                bound.append(Choice(memory.address(statement.condition), *sides))
            else:
                condition = memory.address(statement.condition) if statement.condition else None
                counter = memory.counters[statement.number]
                bound.append(Repetition(counter, statement.rounds, condition, self._bind(statement.body)))
        return bound

    def _invocations(self, run: schedule.Run) -> list[Invocation]:
        kernel, memory = run.kernel, self._memory
        tensors = [*(argument.tensor for argument in kernel.arguments), run.output]
        addresses = [*map(memory.address, tensors), *memory.scratch(run)]
        self._constants += [name for name in addresses if isinstance(name, str) and name in memory.constants]
        function, *helpers = self._add(kernel, run.group)
        self._functions += [function, *helpers]
        spans = kernel.ranges.split(self._pieces) if kernel.ranges else [()]
        return [Invocation(run.group, function, addresses, span) for span in spans]

    def _add(self, kernel: Kernel, group: Group) -> list[str]:
        """Defines a kernel, and returns its name and then its helper's."""
        if kernel.lowered is None:
            helpers = [self._define(kernel.helper, "eb_dot", kernel.helper)] if kernel.helper else []
            source = kernel.source.replace("EB_HELPER", "".join(helpers))
            return [self._define(source, f"eb_{group.anchor.label}", source), *helpers]
        parameters = ["const void *"] * (len(kernel.arguments) + 1 + len(kernel.scratch))
        if kernel.ranges:
            parameters += ["int32_t", "int32_t"]
        declaration = f"void {SELF}({', '.join(parameters)});\n"
        name = self._define(declaration, f"{self._prefix}_kernel", kernel.lowered.script())
        self.lowered[name] = kernel.lowered
        return [name]

    def _define(self, source: str, stem: str, key: str) -> str:
        if key not in self._names:
            self._names[key] = f"{stem}_{len(self._names)}"
            self.definitions.append(source.replace(SELF, self._names[key]))
        return self._names[key]
