"""Zig's C compiler, from the extra `toolchain`. It stands in for each compiler that is not installed."""

import importlib.util
import os
from collections.abc import Sequence

PACKAGE = "ziglang"
HOW_TO_GET = "pip install 'path/to/edgebuild[toolchain]'"
NATIVE = "native"

# What each FPU is called among LLVM's features.
_FPUS = {"fpv4-sp-d16": "vfp4d16sp", "fpv5-sp-d16": "fp_armv8d16sp", "fpv5-d16": "fp_armv8d16"}
# Zig would add debugging information and frame pointers, and build for the very processor that it runs on.
_LIKE_GCC = ("-g0", "-fomit-frame-pointer", "-fno-sanitize=undefined", "-mcpu=baseline")


def folder() -> str | None:
    spec = importlib.util.find_spec(PACKAGE)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def compiler(target: str) -> list[str] | None:
    """Returns the words that start it for one of Zig's targets, or None if it is not installed."""
    place = folder()
    return [os.path.join(place, "zig"), "cc", "-target", target, *_LIKE_GCC] if place else None


def is_zig(command: Sequence[str]) -> bool:
    return os.path.basename(command[0]) == "zig" and "-target" in command


def statically_linking(command: Sequence[str]) -> list[str]:
    """Returns the command for a program that needs no libraries where it runs. Zig has only musl for that."""
    if NATIVE in command:  # it runs here, where glibc is
        return list(command)
    return [*(word.replace("-linux-gnu", "-linux-musl") for word in command), "-static"]


def cortex_m_flags(gcc_flags: Sequence[str]) -> list[str]:
    """Translates the flags that tell GCC which core it builds for."""
    options = dict(flag.split("=") for flag in gcc_flags if "=" in flag)
    cpu = options["-mcpu"].replace("-", "_")
    if "-mfpu" in options:
        cpu += f"+{_FPUS[options['-mfpu']]}"
    abi = "eabihf" if options.get("-mfloat-abi") == "hard" else "eabi"
    headers = (f"-isystem{folder()}/lib/libc/include/{name}" for name in ("arm-linux-musl", "generic-musl"))
    # Without `builtin`, each `memcpy` of a word would be a call.
    like_gcc = ("-fbuiltin", "-ffp-contract=fast", "-fno-unwind-tables")
    return ["-target", f"thumb-freestanding-{abi}", f"-mcpu={cpu}", *headers, *like_gcc]
