"""The boards of a new case or sample, which are those that this machine can run."""

from edgebuild import zig
from edgebuild.tools import PROGRAMS

EMULATED = "qemu-m4"
_WITHOUT_QEMU = "stm32l4r5"  # the same core, on an emulator that pip installs


def usual_microcontroller() -> str:
    has_only_pip = zig.folder() and not PROGRAMS["qemu-system-arm"].find()
    return _WITHOUT_QEMU if has_only_pip else EMULATED
