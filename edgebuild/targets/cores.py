"""What the kernel generators need to know about a processor, and about the user's goal."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Core:
    isa: str  # whose instructions multiply and accumulate: "c", "thumb1", "thumb2", "dsp" or "mve"
    blocks: tuple[tuple[int, int], ...]  # the int8 register blocks that fit, as (pixels, channels)
    strip: int  # the most neighbouring outputs that a depthwise kernel keeps in registers
    float_sums: int  # float accumulators that fit in registers
    unaligned: bool = True  # can load a word from any address

    @property
    def is_vector(self) -> bool:
        return self.isa == "mve"


def _read_cores() -> dict[str, Core]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {
        name: Core(**{**facts, "blocks": tuple(map(tuple, facts["blocks"]))})
        for name, facts in tables.items()
    }


CORES = _read_cores()

# How C tells the kinds of processor that have kernels of their own. The first that holds counts.
_CORTEX_M = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
PROCESSOR_CONDITIONS = {
    "mve": "defined(__ARM_FEATURE_MVE)",
    "dsp": f"{_CORTEX_M} && defined(__ARM_FEATURE_DSP)",
    "thumb2": f"{_CORTEX_M} && defined(__thumb2__)",
    "thumb1": _CORTEX_M,
    "rv32": "defined(__riscv) && __riscv_xlen == 32",
    "portable": "1",
}


def processor_of(core: str) -> str:
    """Returns the key of PROCESSOR_CONDITIONS for which a core's kernels are written."""
    return core if CORES[core].isa == "c" else CORES[core].isa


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
    features: frozenset[str] = frozenset()  # by LLVM's names

    @property
    def register_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def integer_lanes(self) -> int:
        """Returns the int32 values in a register. AVX has wide registers for floats only."""
        return 4 if "avx" in self.features and "avx2" not in self.features else self.lanes
