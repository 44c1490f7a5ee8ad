"""The sliding window of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from edgebuild.compiler.ir.types import Shape

Item = TypeVar("Item")


@dataclass(frozen=True)
class Window:
    """A window of any rank. The defaults are for height and width."""

    kernel: Shape
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    before: Shape = (0, 0)  # padding at the top and left
    after: Shape = (0, 0)

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def span(self) -> Shape:
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True))

    @property
    def pads(self) -> list[tuple[int, int]]:
        return list(zip(self.before, self.after, strict=True))

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    def output_size(self, size: Sequence[int]) -> Shape:
        return tuple(
            (size[axis] + self.before[axis] + self.after[axis] - self.span[axis]) // self.strides[axis] + 1
            for axis in range(self.rank)
        )

    def padded_same(self, size: Sequence[int], extra_first: bool = False) -> "Window":
        """Pads it so that the output is the input's size over the stride, rounded up."""
        totals = []
        for axis, stride in enumerate(self.strides):
            last_start = (size[axis] - 1) // stride * stride
            totals.append(max(0, last_start + self.span[axis] - size[axis]))
        less = tuple(total // 2 for total in totals)
        more = tuple(total - total // 2 for total in totals)
        return (
            replace(self, before=more, after=less) if extra_first else replace(self, before=less, after=more)
        )

    def in_two_dimensions(self) -> "Window":
        """Turns a one-dimensional window into one of height 1, and leaves any other as it is."""
        if self.rank > 1:
            return self
        return Window(
            (1, *self.kernel), (1, *self.strides), (1, *self.dilations), (0, *self.before), (0, *self.after)
        )


def nhwc(items: Sequence[Item], channels_first: bool) -> tuple[Item, ...]:
    """Puts a shape or an index in the order batch, spatial axes, channels."""
    return (items[0], *items[2:], items[1]) if channels_first else tuple(items)
