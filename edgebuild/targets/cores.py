"""What the kernel generators need to know about a processor, and about the user's goal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Core:
    isa: str  # whose instructions multiply and accumulate: "c", "thumb2", "dsp" or "mve"
    blocks: tuple[tuple[int, int], ...]  # the int8 register blocks that fit, as (pixels, channels)
    strip: int  # the most neighbouring outputs that a depthwise kernel keeps in registers
    float_sums: int  # float accumulators that fit in registers
    unaligned: bool = True  # can load a word from any address

    @property
    def is_vector(self) -> bool:
        return self.isa == "mve"


_THUMB_BLOCKS = ((4, 2), (3, 2), (1, 8), (1, 4), (1, 2))
_WIDE_BLOCKS = ((4, 4), (3, 4), (4, 2), (1, 8), (1, 4), (1, 2))

CORES = {
    "portable": Core("c", ((4, 2), (3, 2), (1, 4), (1, 2)), strip=4, float_sums=16),
    "cortex-m0": Core("c", ((4, 1), (1, 2)), strip=2, float_sums=4, unaligned=False),
    "cortex-m3": Core("thumb2", _THUMB_BLOCKS, strip=5, float_sums=4),
    "cortex-m4": Core("dsp", _THUMB_BLOCKS, strip=5, float_sums=20),
    "cortex-m7": Core("dsp", _THUMB_BLOCKS, strip=5, float_sums=20),
    "cortex-m55": Core("mve", ((1, 4),), strip=3, float_sums=20),
    "rv32": Core("c", _WIDE_BLOCKS, strip=6, float_sums=4, unaligned=False),
}


@dataclass(frozen=True)
class Goal:
    """How `optimize` trades instructions against scratch memory and code."""

    unroll: bool  # repeats loop bodies, and gives the common case code of its own
    several_pixels: bool  # gathers several windows at once, to share the weights' loads among them
    channels_at_once: int  # whose sums wait in scratch memory to be rescaled
    plane_bytes: int  # of input that a depthwise kernel holds, unless one output row needs more


GOALS = {
    "speed": Goal(unroll=True, several_pixels=True, channels_at_once=32, plane_bytes=1024),
    "ram": Goal(unroll=True, several_pixels=False, channels_at_once=8, plane_bytes=0),
    "flash": Goal(unroll=False, several_pixels=True, channels_at_once=32, plane_bytes=1024),
}


VECTOR_ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(frozen=True)
class VectorUnit:
    """Of a processor that LLVM generates code for."""

    lanes: int  # floats in a register
    registers: int
