"""LLVM, by way of TVM: what a processor offers, and object files for it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm.target import codegen

from edgebuild.compiler.codegen.kernels.float32 import lowering
from edgebuild.errors import InputError, suggest
from edgebuild.targets.cores import VectorUnit
from edgebuild.targets.platforms import Machine

# The first of these that a processor has decides. 32-bit Arm's vectors are left alone: they flush
# very small numbers to zero.
_UNITS = {
    "x86_64": {"avx512f": VectorUnit(16, 32), "avx": VectorUnit(8, 16), "sse2": VectorUnit(4, 16)},
    "aarch64": {"neon": VectorUnit(4, 32)},
    "riscv64": {"v": VectorUnit(4, 32)},
}
_SCALAR = VectorUnit(1, 24)


def target_for(machine: Machine) -> Any:
    options: dict[str, Any] = {"kind": "llvm", "opt-level": 2, **machine.llvm}
    options["mtriple"] = machine.triple or codegen.llvm_get_system_triple()
    # Asked first, since LLVM ends the process on some names that it does not know.
    known = [str(name) for name in codegen.llvm_get_cpu_archlist(tvm.target.Target(options))]
    if machine.cpu not in known:
        raise InputError(
            f"LLVM knows no {machine.architecture} processor {machine.cpu!r}, which `cpu` in edgebuild.yml "
            f"names; {suggest(machine.cpu, known)}"
        )
    target = tvm.target.Target({**options, "mcpu": machine.cpu, "mattr": list(machine.features)})
    for feature in machine.features:
        if feature[0] == "+" and not codegen.llvm_cpu_has_features(feature[1:], target):
            raise InputError(
                f"LLVM knows no {machine.architecture} feature {feature!r}; correct it in edgebuild.yml"
            )
    return target


def vector_unit(target: Any) -> VectorUnit:
    architecture = str(target.attrs["mtriple"]).partition("-")[0].replace("arm64", "aarch64")
    units = _UNITS.get(architecture, {})
    return next((units[name] for name in units if codegen.llvm_cpu_has_features(name, target)), _SCALAR)


def write_object(functions: Mapping[str, Any], target: Any, path: Path, work: Path, glue: str = "") -> None:
    """Compiles the functions. `glue` is more LLVM code for the object; with it, they are private."""
    module = lowering.build(functions or {"eb_nothing": lowering.nothing()}, target)
    text = module.inspect_source("ll")
    text = re.sub(
        r"(?m)^define (?:dllexport |dso_local )*(?=void @)",
        "define internal " if glue else "define hidden ",
        text,
    )
    (work / "model.ll").write_text(f"{text}\n{glue}", encoding="utf-8")
    tvm.get_global_func("ffi.Module.load_from_file.ll")(str(work / "model.ll"), "ll").write_to_file(
        str(path), "o"
    )
