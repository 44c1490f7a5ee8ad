"""Signal-to-noise ratios of quantised values, and of a model's outputs part by part."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgebuild.compiler.ir.graph import Graph
from edgebuild.compiler.ir.types import Array
from edgebuild.compiler.reference.parts import CONSTANT, parts_of_outputs

PERFECT_DB = 200.0


def decibels(noise_share: float) -> float:
    """Returns the ratio for a noise that has this share of the signal's power."""
    ratio = -10 * math.log10(noise_share) if noise_share else PERFECT_DB
    return round(max(min(ratio, PERFECT_DB), -PERFECT_DB), 2)


class Comparison:
    def __init__(self) -> None:
        self._signal = 0.0
        self._noise = 0.0
        self.largest = 0.0

    def see(self, real: Array, quantized: Array) -> None:
        exact = np.nan_to_num(real.astype(np.float64), posinf=0, neginf=0)
        error = exact - np.nan_to_num(quantized, posinf=0, neginf=0)
        self._signal += float((exact**2).sum())
        self._noise += float((error**2).sum())
        self.largest = max(self.largest, float(np.abs(error).max(initial=0)))

    @property
    def noise_share(self) -> float:
        if not self._signal:
            return 10 ** (PERFECT_DB / 10) if self._noise else 0.0
        return self._noise / self._signal

    @property
    def decibels(self) -> float:
        return decibels(self.noise_share)


class Parts:
    """The parts of a model's float outputs that were computed apart, as are a detector's boxes and scores."""

    def __init__(self, graph: Graph) -> None:
        self.names: list[str] = []
        self._places: list[tuple[int, Array]] = []
        for position, (output, numbers) in enumerate(
            zip(graph.outputs, parts_of_outputs(graph, for_quantizing=True), strict=True)
        ):
            own = (
                [number for number in np.unique(numbers) if number != CONSTANT]
                if output.dtype == "float32"
                else []
            )
            for mask in (numbers == number for number in own):
                self._places.append((position, mask))
                self.names.append(f"output {output.name!r}" + (f" at {_box(mask)}" if len(own) > 1 else ""))

    def comparisons(self) -> list[Comparison]:
        return [Comparison() for _ in self._places]

    def see(
        self, comparisons: Sequence[Comparison], real: Sequence[Array], quantized: Sequence[Array]
    ) -> None:
        for comparison, values in zip(comparisons, self.values(real, quantized), strict=True):
            comparison.see(*values)

    def values(self, real: Sequence[Array], quantized: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
        """Yields each part of both. An output of varying size counts if both agree on that."""
        for position, mask in self._places:
            first, second = real[position], quantized[position]
            if first.shape != second.shape:
                yield np.zeros(0), np.zeros(0)
            else:
                yield (first[mask], second[mask]) if first.shape == mask.shape else (first, second)


def _box(mask: Array) -> str:
    """Writes the ranges of indices that hold a part."""
    spans = [(int(places.min()), int(places.max()) + 1) for places in np.nonzero(mask)]
    words = [
        ":" if span == (0, size) else f"{span[0]}:{span[1]}"
        for span, size in zip(spans, mask.shape, strict=True)
    ]
    return f"[{', '.join(words)}]"
