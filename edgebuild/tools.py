"""The programs and Python packages that stages use: where they are, their versions, how to get them."""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgebuild import zig
from edgebuild.errors import ToolError

# These change what a C compiler reads without changing its version.
COMPILER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
# A C compiler leaves its work to these, which are installed and updated apart from it.
_HELPERS = ("cc1", "as", "collect2", "ld")


@dataclass(frozen=True)
class Program:
    name: str
    purpose: str
    apt: str = ""
    mac: str = ""
    variable: str | None = None  # names a replacement, possibly with arguments
    is_compiler: bool = False
    zig_target: str | None = None  # for which Zig's compiler stands in, if this one is not installed

    @classmethod
    def for_riot(cls, name: str, board: str) -> "Program":
        """Describes a compiler that RIOT chose."""
        known = PROGRAMS["riscv64-unknown-elf-gcc" if name.startswith("riscv") else "cc"]
        if name.startswith("riscv") or name == "gcc":
            return replace(known, name=name, variable=None, zig_target=None)
        if name in PROGRAMS:
            return replace(PROGRAMS[name], zig_target=None)
        return cls(name, f"RIOT's compiler for {board}")

    @property
    def install_command(self) -> str:
        if not self.apt:
            return "see its maker's instructions"
        system = self.mac if sys.platform == "darwin" else f"sudo apt-get install {self.apt}"
        return f"{system}, or {zig.HOW_TO_GET}" if self.zig_target else system

    def find(self) -> list[str] | None:
        """Returns the words that start the program, or None if it is not installed."""
        try:
            named = shlex.split(os.environ.get(self.variable or "", ""))
        except ValueError:
            return None
        if path := shutil.which(named[0] if named else self.name):
            return [os.path.abspath(path), *map(_anchored, named[1:])]
        return zig.compiler(self.zig_target) if self.zig_target and not named else None

    def command(self) -> list[str]:
        found = self.find()
        if found:
            return found
        if self.variable and os.environ.get(self.variable):
            raise ToolError(
                f"{self.variable}={os.environ[self.variable]} names no program; correct or unset it"
            )
        raise ToolError(f"{self.name} ({self.purpose}) is not on PATH; install it: {self.install_command}")

    def version(self) -> str | None:
        found = self.find()
        if found and zig.is_zig(found):
            return f"zig cc {package_version(zig.PACKAGE)}, in place of {self.name}"
        return (first_line_of(found, "--version") or "unknown version") if found else None


def first_line_of(command: Sequence[str], option: str) -> str:
    """Returns the first line that a program prints for an option, if it does so promptly."""
    try:
        answer = subprocess.run(
            [*command, option],
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return answer.stdout.decode(errors="replace").partition("\n")[0].strip()


def helpers_of(compiler: Sequence[str]) -> list[str]:
    """Asks a C compiler which programs it starts. A bare name is one that it looks for on PATH."""
    if zig.is_zig(compiler):
        return []
    return [first_line_of(compiler, f"-print-prog-name={name}") for name in _HELPERS]


def split_file(word: str) -> tuple[str, str]:
    """Splits an argument such as `wrapper.sh`, `@flags` or `-specs=my.specs` before the file that it names.

    The second part is empty if it names none.
    """
    prefix = match[0] if (match := re.match(r"@|-[^=]*=|-T", word)) else ""
    path = word.removeprefix(prefix)
    return (prefix, path) if os.path.isfile(path) else (word, "")


def _anchored(word: str) -> str:
    """Makes the path in an argument absolute, since programs are started in folders of their own."""
    prefix, path = split_file(word)
    return prefix + os.path.abspath(path) if path else word


_LINUX_ONLY = "on Linux only"
OTHER_PROGRAM = "program "  # stands before the name of a step's tool that the user chose
MODULE = "module "  # and before a Python module that an outside compiler runs

PROGRAMS = {
    program.name: program
    for program in (
        Program(
            "cc", "the host's C compiler", "gcc libc6-dev", "xcode-select --install", "CC", True, zig.NATIVE
        ),
        Program("make", "builds and flashes with RIOT", "make", "xcode-select --install", "MAKE"),
        Program(
            "arm-none-eabi-gcc",
            "the compiler for Cortex-M boards",
            "gcc-arm-none-eabi libnewlib-arm-none-eabi",
            "brew install --cask gcc-arm-embedded",
            is_compiler=True,
            zig_target="thumb-freestanding-eabi",
        ),
        Program(
            "qemu-system-arm", "the emulator for Cortex-M boards", "qemu-system-arm", "brew install qemu"
        ),
        Program(
            "riscv64-unknown-elf-gcc",
            "the compiler for RISC-V boards",
            "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
            "build a RISC-V GCC with picolibc; Homebrew has none",
            is_compiler=True,
        ),
        Program(
            "qemu-system-riscv32", "the emulator for RISC-V boards", "qemu-system-misc", "brew install qemu"
        ),
        *(
            Program(
                f"{triple}-gcc",
                f"links for {triple}",
                f"gcc-{triple.replace('_', '-')} libc6-dev-{debian}-cross",
                _LINUX_ONLY,
                is_compiler=True,
                zig_target=triple,
            )
            for triple, debian in (
                ("x86_64-linux-gnu", "amd64"),
                ("aarch64-linux-gnu", "arm64"),
                ("arm-linux-gnueabihf", "armhf"),
                ("riscv64-linux-gnu", "riscv64"),
            )
        ),
        *(
            Program(f"qemu-{name}", "runs binaries of another processor", "qemu-user", _LINUX_ONLY)
            for name in ("x86_64", "aarch64", "arm", "riscv64")
        ),
        Program("ssh", "reaches IoT-LAB's nodes", "openssh-client", "brew install openssh"),
        Program("socat", "reaches IoT-LAB's nodes from one of its servers", "socat", "brew install socat"),
    )
}


def program_named(name: str) -> Program:
    return PROGRAMS.get(name) or Program(
        name.removeprefix(OTHER_PROGRAM), "named in edgebuild.yml", is_compiler=True
    )


def is_program(tool: str) -> bool:
    return tool in PROGRAMS or tool.startswith(OTHER_PROGRAM)


def package_version(name: str) -> str | None:
    try:
        distribution = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return None
    # Every run asks. `version` would parse all of the file, which holds the licence and the README.
    header = re.search(r"\nVersion: *(\S+)", distribution.read_text("METADATA") or "")
    return header[1] if header else distribution.version
