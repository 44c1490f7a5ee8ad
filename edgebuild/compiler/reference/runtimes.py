"""Has the first independent runtime that can run a model, and is not itself wrong on it, judge it."""

import contextlib
import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np

from edgebuild import progress
from edgebuild.compiler.ir.graph import Graph, Tensor
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference import noise, runs
from edgebuild.compiler.reference.parts import parts_of_outputs
from edgebuild.compiler.reference.tolerance import DEFAULT_TOLERANCE, Allowance, absolute_errors
from edgebuild.compiler.reference.witnesses import Witness, check_meaning, witnesses_for
from edgebuild.errors import InputError, MismatchError, first_line
from edgebuild.tools import package_version

T = TypeVar("T")

# A runtime that is further than this from our own run is in doubt, and the next is asked.
_DOUBT = 1e-3
_DOUBTED_SAMPLES = 4
_DOUBT_BUDGET = 10**9  # operations; one sample is always run
_MEANING_SAMPLES = 8


@dataclass(frozen=True)
class Answers:
    """Each array has one row for each sample."""

    name: str
    version: str | None
    values: list[Array]


class Runtime:
    """The witnesses of one model. One that fails or is found wrong is not asked again."""

    def __init__(self, path: str, graph: Graph) -> None:
        self._path = path
        self._graph = graph
        self._witnesses = witnesses_for(path, graph)
        self._trusted: Witness | None = None  # has agreed with our own run
        self._failures: list[tuple[Witness, Exception]] = []
        exact = runs.exact_tensors(graph)
        # For each output: must it agree bit for bit? A number that is no measure, such as a class, must.
        self.exact = [
            y in exact or not y.size or not (y.quantization or "float" in y.dtype) for y in graph.outputs
        ]
        self.parts = parts_of_outputs(graph)

    @property
    def passed_over(self) -> list[str]:
        """Says, for each witness that does not judge, why not."""
        return [_complaint(witness, error) for witness, error in self._failures]

    @property
    def is_by_layer(self) -> bool:
        """Says whether the answers are those of our own run, for each layer of which a runtime vouches."""
        return self._witnesses[0].is_by_layer

    def run(
        self, inputs: Sequence[Array], is_sequence: bool | Array = True, tensors: Sequence[Tensor] = ()
    ) -> Answers:
        """Runs samples from a fresh state: as one sequence, or each from such a state.

        An array says for each sample whether it continues the one before.

        `tensors` are values to return in place of the model's outputs.
        """
        while self._witnesses:
            witness = self._witnesses[0]
            try:
                if self._trusted is not witness and (better := self._choose(inputs)) is not witness:
                    self._dismiss(MismatchError(f"{better.name} and edgebuild agree on another result"))
                    continue
                self._trusted = witness
                values = self._answers(witness, inputs, is_sequence, tensors)
                return Answers(witness.name, package_version(witness.package), values)
            except MemoryError:
                raise
            except Exception as error:  # each runtime has exception classes of its own
                self._dismiss(error)
        raise self._refusal()

    def takes(self, inputs: Sequence[Array]) -> list[bool]:
        """Says for each sample whether it is a valid input: whether the witness that judges runs it."""
        witness = self._witnesses[0]
        if witness.is_micro or witness.is_by_layer:  # another witness is asked if these fail
            return [True] * len(inputs[0])
        session, verdicts = witness.open(()), []
        for row in runs.rows_of(inputs):
            try:
                session(row)
                verdicts.append(True)
            except Exception:  # each runtime has exception classes of its own
                verdicts.append(False)
        return verdicts

    def is_outvoted(self, inputs: Sequence[Array], ours: Sequence[Array]) -> Array:
        """Says for each sample whether a later witness agrees with our own run, and the first does not.

        ONNX Runtime's sigmoid, for one, is 0 below -18, which a logarithm after it makes infinite.
        """
        first, *others = self._witnesses
        outvoted = np.zeros(len(inputs[0]), bool)
        if first.is_by_layer or self._graph.is_quantized or self._graph.states or not others:
            return outvoted
        disputed = np.flatnonzero(~self._agreeing_rows(ours, self._answers(first, inputs)))
        for other in others if disputed.size else ():
            with contextlib.suppress(Exception):  # it is no help, and the first one's verdict stands
                theirs = self._answers(other, [array[disputed] for array in inputs])
                outvoted[disputed] |= self._agreeing_rows([array[disputed] for array in ours], theirs)
        return outvoted

    def _agreeing_rows(self, ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
        agrees = np.ones(len(ours[0]), bool)
        for at, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            if own.shape != other.shape:
                return np.zeros_like(agrees)
            allowance = Allowance(own, self.exact[at], DEFAULT_TOLERANCE / 2, self.parts[at])
            for row in range(len(own)):
                agrees[row] &= (absolute_errors(own[row], other[row]) <= allowance.of(row)).all()
        return agrees

    def _dismiss(self, error: Exception) -> None:
        self._failures.append((self._witnesses.pop(0), error))

    def _choose(self, inputs: Sequence[Array]) -> Witness:
        """Returns the first witness that agrees with our own run, or the first of all if none does."""
        first, *others = self._witnesses
        if first.is_by_layer or self._graph.is_quantized or not others:
            return first
        count = min(max(_DOUBT_BUDGET // runs.cost_in_numpy(self._graph), 1), _DOUBTED_SAMPLES)
        some = [array[:count] for array in inputs]
        theirs = self._answers(first, some)
        ours = runs.stacked(list(map(runs.OwnRun(self._graph).outputs, runs.rows_of(some))))
        if self._agree(ours, theirs, [0.0] * len(ours)):
            return first
        slack = noise.slack(self._graph, some, self.exact, self.parts)
        if self._agree(ours, theirs, slack):
            return first
        for other in others:
            try:
                if self._agree(ours, self._answers(other, some), slack):
                    return other
            except Exception:  # it is no help, and the first one's verdict stands
                continue
        return first

    def _agree(self, ours: Sequence[Array], theirs: Sequence[Array], slack: Sequence[float | Array]) -> bool:
        for at, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            if own.shape != other.shape:
                return False
            allowance = Allowance(own, self.exact[at], _DOUBT, self.parts[at], slack[at])
            if any(
                (absolute_errors(own[row], other[row]) > allowance.of(row)).any() for row in range(len(own))
            ):
                return False
        return True

    def _answers(
        self,
        witness: Witness,
        inputs: Sequence[Array],
        is_sequence: bool | Array = True,
        tensors: Sequence[Tensor] = (),
    ) -> list[Array]:
        graph, rows = self._graph, list(runs.rows_of(inputs))
        continues = np.broadcast_to(is_sequence, len(rows))

        def answer() -> list[Array]:
            if witness.is_micro and graph.is_quantized:
                check_meaning(graph, witness, rows[:_MEANING_SAMPLES])
            session = witness.open(tensors)
            results: list[list[Array]] = []
            for row in progress.track(rows, len(rows), f"running {witness.name}"):
                if results and graph.states and not continues[len(results)]:
                    session = witness.open(tensors)
                results.append(session(row))
            return runs.stacked(results)

        return _in_another_process(answer) if witness.is_micro else answer()

    def _refusal(self) -> Exception:
        for witness, error in self._failures:
            if witness.is_by_layer and isinstance(error, MismatchError):
                return MismatchError(
                    f"{self._path}: {error}, so no result could be verified; quantise the model again with "
                    "other calibration data, keep that layer in float, or report this with the model"
                )
        return InputError(
            f"{self._path}: no runtime can run this model, so no result could be verified: "
            f"{'; '.join(self.passed_over)}; export it again, for an older version of the format if it is "
            "very new"
        )


def reference_runtime(path: str, graph: Graph) -> Runtime:
    return Runtime(path, graph)


def trace(path: str, graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """Returns the reference's values, for one sample, of the tensors between the layers."""
    tensors = runs.file_tensors(graph)
    if not tensors:
        return {}
    answers = Runtime(path, graph).run(runs.stacked([inputs]), tensors=tensors)
    return {tensor: array[0, ...] for tensor, array in zip(tensors, answers.values, strict=True)}


def _complaint(witness: Witness, error: Exception) -> str:
    if isinstance(error, MismatchError):
        return f"{witness.name} is wrong on it ({error})"
    return f"{witness.name} cannot run it ({first_line(error, 200)})"


def _in_another_process(work: Callable[[], T]) -> T:
    """Returns what `work` returns, or raises what it raises. If it crashes, this process goes on."""

    def serve(sender: Connection) -> None:
        outcome: Any
        try:
            outcome = work()
        except (MismatchError, MemoryError) as error:
            outcome = error
        except Exception as error:  # a runtime's own classes may not pickle
            outcome = RuntimeError(first_line(error))
        sender.send(outcome)

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=serve, args=(sender,))
    child.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        outcome = RuntimeError("it crashed")
    finally:
        receiver.close()
        child.kill()
        child.join()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
