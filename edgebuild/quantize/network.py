"""A float model as the quantiser sees it, whatever its format."""

import abc
import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array, Shape
from edgebuild.errors import InputError, first_line
from edgebuild.quantize.scheme import Scheme, Source

Feeds = Mapping[str, Array]

SWITCHES = "edgebuild/switches"  # the further input of a simulation


class Role(enum.Enum):
    """How a layer becomes integer."""

    FLOAT = enum.auto()  # it does not
    COMPUTES = enum.auto()  # its operands and its result each have their own scale
    FUNCTION = enum.auto()  # likewise, but several in a row are one table, with no rounding between them
    MOVES = enum.auto()  # its results have its operand's scale
    JOINS = enum.auto()  # its operands must have its result's scale
    RANKS = enum.auto()  # it reads integers as well as floats, and gives no real values


class Trait(enum.Flag):
    NONE = 0
    FOLLOWS = enum.auto()  # it is not worth a conversion of its own: after floats, it stays float
    CLAMPS = enum.auto()
    ADDS = enum.auto()
    RESHAPES = enum.auto()
    SOFTMAX = enum.auto()  # along `Layer.axis`, which is -1 for the last
    READS_SCORES = enum.auto()  # the greatest values of its input count most, so they are not clipped
    NORMALIZES = enum.auto()  # along the last axis; its other inputs are a gain and a shift
    KEEPS_FACTORS = enum.auto()  # a positive factor on a channel of its input comes out the same
    ONLY_INT8 = enum.auto()


@dataclass(frozen=True)
class Weights:
    """Where a layer has its constant weights, and how they are laid out."""

    positions: tuple[int, ...]  # among its inputs
    output_axis: int | None  # None if they cannot have a scale for each output channel
    input_axis: int | None = None  # None unless each weight belongs to one input channel
    groups: int = 1
    bias: int | None = None  # its position, if it is a constant
    int4_inputs: tuple[str, ...] = ()  # the types of input with which they may be int4

    def input_channels(self, shape: Shape) -> Array:
        """Returns the input channel of each weight, in a shape that broadcasts to theirs."""
        assert self.input_axis is not None and self.output_axis is not None
        places = np.indices(shape, sparse=True)
        if self.groups == 1:
            return places[self.input_axis]
        group = places[self.output_axis] // (shape[self.output_axis] // self.groups)
        return group * shape[self.input_axis] + places[self.input_axis]


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    kind: str  # the format's name for the operator
    inputs: tuple[str, ...]  # an empty name stands for one that is left out
    outputs: tuple[str, ...]
    role: Role = Role.FLOAT
    operands: tuple[int, ...] = (0,)  # the positions of the inputs that become integers, weights aside
    traits: Trait = Trait.NONE
    weights: Weights | None = None
    axis: int = -1  # of the channels, in its input and its result
    limits: tuple[float, float] | None = None  # of a result whose scale is prescribed
    cell: str | None = None  # of a recurrent layer: the tensor of its cell, or "" if it has none
    obstacle: str = ""  # why it is float, if other layers of its kind need not be

    def has(self, traits: Trait) -> bool:
        return bool(self.traits & traits)

    @property
    def operand_names(self) -> list[str]:
        return [self.inputs[position] for position in self.operands]


class Session(Protocol):
    """Runs one sample after another. A state that the runtime keeps to itself is not in `state`."""

    state: dict[str, Array]

    def reset(self) -> None: ...

    def __call__(self, feeds: Feeds) -> list[Array]: ...


@dataclass(frozen=True)
class Simulation:
    """A float model whose input SWITCHES says, for each of the `sources`, whether it is rounded."""

    model: Any
    sources: list[Source]
    rounded: Mapping[str, str]  # what the readers of each quantised tensor get in its place


class Network(abc.ABC):
    """`model` is what the format's runtime opens. Subclasses call `_index` when they have changed it."""

    has_uniform_layers = False  # a layer's operands and results must have one type, and prescribed scales
    has_more_types = True  # int16 and int4

    model: Any
    inputs: list[str]  # in the order of the graph's, states aside
    outputs: list[str]
    macs: Counter[str]  # of each layer

    def __init__(self, path: str, graph: Graph) -> None:
        self.path = path
        self.graph = graph
        self.states: list[tuple[str, str]] = []  # the old and the new tensor, where they are in the interface
        self.layers: list[Layer] = []
        self.shapes: dict[str, Shape] = {}  # of the float tensors that are computed, in that order
        self.makers: dict[str, Layer] = {}
        self.readers: dict[str, list[Layer]] = defaultdict(list)

    @abc.abstractmethod
    def is_stored(self, name: str) -> bool: ...

    @abc.abstractmethod
    def values(self, name: str) -> Array:
        """Returns those of a tensor that is stored."""

    @abc.abstractmethod
    def replace_constants(self, changes: Mapping[tuple[str, int], Array]) -> None:
        """Gives the inputs of layers, by each layer's name and position, new values of their own."""

    @abc.abstractmethod
    def _open(self, model: Any, tensors: Sequence[str]) -> Session: ...

    @abc.abstractmethod
    def simulation(self, scheme: Scheme) -> Simulation: ...

    @abc.abstractmethod
    def written(self, scheme: Scheme, io: str = "float") -> Any:
        """Returns the quantised model, with this type for the inputs and outputs that were floats."""

    def open(self, model: Any, tensors: Sequence[str] = ()) -> Session:
        """Opens this model or one made from it. `tensors` are returned in place of its outputs."""
        if model is self.model:
            problem = "cannot be run on these samples ({}); check that they are valid inputs for it"
        else:
            problem = "cannot be run once it is quantised ({}); name the layers before that in `keep_float`"
        return _Guarded(lambda: self._open(model, tensors), self.path, problem)

    def multiply_before(self, readers: Sequence[str], tensor: str, factors: Array) -> None:
        """Adds a layer that multiplies a NORMALIZES result for the readers with these names."""
        raise NotImplementedError

    def is_result(self, tensor: str) -> bool:
        return tensor in self.outputs or any(tensor == new for _, new in self.states)

    def only_reader(self, tensor: str) -> Layer | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and not self.is_result(tensor) else None

    def _index(self, layers: Iterable[Layer]) -> None:
        self.layers = list(layers)
        self.makers = {name: layer for layer in self.layers for name in layer.outputs}
        self.readers.clear()
        for layer in self.layers:
            for name in dict.fromkeys(layer.inputs):
                self.readers[name].append(layer)


class _Guarded:
    """A session that turns what its runtime raises into the user's error. `problem` has a gap for that."""

    def __init__(self, start: Callable[[], Session], path: str, problem: str) -> None:
        self._path, self._problem = path, problem
        with self._translating():
            self._session = start()
        self.state = self._session.state

    def reset(self) -> None:
        self._session.reset()
        self.state = self._session.state

    def __call__(self, feeds: Feeds) -> list[Array]:
        self._session.state = self.state
        with self._translating():
            results = self._session(feeds)
        self.state = self._session.state
        return results

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each runtime has exception classes of its own
            raise InputError(f"{self._path}: {self._problem.format(first_line(error, 200))}") from None


def replayed(session: Session, samples: Iterable[Feeds], **further: Array) -> Iterator[list[Array]]:
    """Runs samples that were kept with the state that each one found, and yields the results."""
    session.reset()
    for feeds in samples:
        session.state = {name: feeds[name] for name in session.state}
        yield session({**feeds, **further})
