"""What a kernel generator hands to the program."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgebuild.compiler.ir.graph import Tensor

SELF = "EB_THIS_FUNCTION"  # stands for a function's own name, so that equal functions can be shared


class Overlap(NamedTuple):
    """Where an output may start, in bytes from an input's start, although the two then share memory."""

    least: float
    most: float

    def both(self, other: "Overlap") -> "Overlap":
        return Overlap(max(self.least, other.least), min(self.most, other.most))


NEVER = Overlap(math.inf, -math.inf)
IN_PLACE = Overlap(0, 0)
TRAILING = Overlap(-math.inf, 0)  # reads run ahead of writes


class Argument(NamedTuple):
    """A tensor that the kernel reads: a constant, or one in the arena."""

    tensor: Tensor
    overlap: Overlap = NEVER


@dataclass
class Kernel:
    """Called as f(arguments..., output, scratch...), each a pointer."""

    arguments: list[Argument]
    scratch: list[int] = field(default_factory=list)  # bytes of each buffer
    source: str = ""  # a C function named SELF
    helper: str = ""  # a function named SELF, which the source calls as EB_HELPER
    lowered: Any = None  # in place of the source: a TVM function, for LLVM to compile
