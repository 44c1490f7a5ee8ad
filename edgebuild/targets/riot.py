"""The user's RIOT checkout: its boards, and what its build system says of one."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgebuild import process
from edgebuild.errors import InputError, ToolError
from edgebuild.files import StrPath
from edgebuild.targets.boards import Board, Riot, boards
from edgebuild.targets.chips import chips
from edgebuild.tools import PROGRAMS, first_line_of
from edgebuild.units import BYTES, parse_quantity

TOOL = "RIOT"  # its name among a step's tools
HOW_TO_GET = (
    "git clone https://github.com/RIOT-OS/RIOT, then export RIOTBASE=$PWD/RIOT "
    "(no spaces may be in that path)"
)

_HERE = Path(__file__).parent
_PLAIN_PATH = re.compile(r"[\w./+@~-]+")
# An outer make's or another project's variables would change the firmware behind the build's back.
_NOT_INHERITED = re.compile(
    r"BOARD|APPLICATION|APPDIR|BINDIR(BASE)?|(C|CXX|CPP|AS|LD|LINK|TERM|MAKE|M|GNUMAKE)FLAGS\w*|INCLUDES"
    r"|USE(MODULE|PKG)|(DISABLE|DEFAULT)_MODULE|FEATURES_\w+|CC|CXX|AS|AR|LINK|PREFIX|TARGET_ARCH\w*"
    r"|TOOLCHAIN|CPU(_\w+)?|LTO|DEVELHELP|WERROR|LOG_LEVEL|RIOT_(CI_BUILD|VERSION\w*)|BUILD_IN_DOCKER"
    r"|SRC|DIRS|MODULE|(ELF|BIN|HEX|FLASH)FILE|EMULATE|IOTLAB_NODE|EXTERNAL_(MODULE|PKG)_DIRS"
    r"|MAKE(LEVEL|FILES)|RIOT_MAKEFILES_\w+|RIOT_CONFIG_\w+|OS"
)
_FLASH_FACTS = ("ROM_LEN", "ROM_OFFSET", "SLOT_AUX_LEN", "FW_ROM_LEN")
# The 1,280 bytes that the harness paints, and room for its own frames and for interrupts. On an ESP that
# room is the port's own default, since its C library and its register windows take that much.
_MAIN_STACK_BYTES = 1280 + 512
_ESP_MAIN_STACK_BYTES = 1280 + 3584
_CORES = {
    r"cortex-m(0|0plus|23)": "cortex-m0",
    r"cortex-m3": "cortex-m3",
    r"cortex-m(4f?|33)": "cortex-m4",
    r"cortex-m7": "cortex-m7",
    r"cortex-m[58]5": "cortex-m55",
    r"rv32.*": "rv32",
}


def checkout() -> str | None:
    base = os.environ.get("RIOTBASE")
    return os.path.realpath(base) if base and os.path.isfile(f"{base}/Makefile.base") else None


def _required_checkout(board: str) -> str:
    base, given = checkout(), os.environ.get("RIOTBASE")
    if not base:
        found = f"RIOTBASE={given} is not one" if given else "RIOTBASE is not set"
        built_in = ", ".join((*boards(), *chips()))
        raise ToolError(
            f"{board!r} is not built in ({built_in}), so it needs a checkout of RIOT, "
            f"but {found}; {HOW_TO_GET}"
        )
    if not _PLAIN_PATH.fullmatch(base):
        raise ToolError(f"RIOTBASE is {base!r}, and RIOT cannot build from such a path; move the checkout")
    return base


def board_names() -> Mapping[str, str]:
    """Returns RIOT's spelling of its boards, by the name in lower case; none without a checkout."""
    return _board_names(checkout(), os.environ.get("EXTERNAL_BOARD_DIRS", ""))


@functools.cache
def _board_names(base: str | None, external: str) -> dict[str, str]:
    if not base:
        return {}
    names: list[str] = []
    for folder in (f"{base}/boards", *external.split()):
        with contextlib.suppress(OSError):
            names += (entry.name for entry in os.scandir(folder) if entry.is_dir() and entry.name != "common")
    with contextlib.suppress(OSError), open(f"{base}/makefiles/board_alias.inc.mk", encoding="utf-8") as file:
        names += re.findall(r"(?m)^BOARD_ALIAS \+= ([\w.-]+):", file.read())
    return {name.lower(): name for name in names}


def surroundings() -> list[str | None]:
    """Returns what decides which files a build reads, and so cannot be discovered by one."""
    compilers: list[str] = []
    for folder in os.get_exec_path():
        with contextlib.suppress(OSError):
            compilers += (f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith("gcc"))
    return [checkout(), os.environ.get("EXTERNAL_BOARD_DIRS"), *dict.fromkeys(compilers)]


def temporary_root() -> str:
    """Returns where to put applications together, since RIOT refuses a path with spaces."""
    root = os.path.realpath(tempfile.gettempdir())
    return root if _PLAIN_PATH.fullmatch(root) else os.path.realpath("/tmp")


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
    if not kept.get("PORT", "/").startswith("/"):  # a web server's
        del kept["PORT"]
    if "EXTERNAL_BOARD_DIRS" in kept:
        kept["EXTERNAL_BOARD_DIRS"] = " ".join(map(os.path.abspath, kept["EXTERNAL_BOARD_DIRS"].split()))
    return {**kept, "CC_NOCOLOR": "1"}


def make_arguments(riot: Riot, variables: Mapping[str, str] | None = None) -> list[str]:
    given = {"RIOTBASE": _required_checkout(riot.board), "BOARD": riot.board, **(variables or {})}
    return [f"{name}={value}" for name, value in given.items()]


def gnu_make() -> list[str]:
    """Returns the command of a GNU make that RIOT accepts. The `make` of macOS is 3.81."""
    usual = PROGRAMS["make"]
    newer = () if os.environ.get("MAKE") else (replace(usual, name="gmake"),)
    for program in (usual, *newer):
        if (command := program.find()) and not _is_too_old(tuple(command)):
            return command
    raise ToolError(
        f"RIOT needs GNU make 4 or newer, and {usual.command()[0]} is {usual.version()}; install it so that "
        "`gmake` is on PATH (brew install make), or name it in MAKE"
    )


@functools.cache
def _is_too_old(command: tuple[str, ...]) -> bool:
    return bool(re.match(r"GNU Make [0-3]\.", first_line_of(command, "--version")))


def make(riot: Riot, folder: StrPath, words: Sequence[str], timeout: float | None = None) -> str:
    # The project's variables come through the environment, so that RIOT can still add to them.
    command = [*gnu_make(), *make_arguments(riot), *words]
    return process.run(command, folder, timeout, {**environment(), **riot.make})


def ask(riot: Riot, folder: StrPath, names: Sequence[str], words: Sequence[str] = ()) -> dict[str, str]:
    """Returns the values of variables in the application at `folder`."""
    with tempfile.TemporaryDirectory(prefix="edgebuild-", dir=temporary_root()) as answers:
        # A copy with a relative name, which is not taken for one of RIOT's own makefiles.
        shutil.copyfile(_HERE / "ask.mk", Path(folder, "ask.mk"))
        question = [f"EDGEBUILD_ASKED={' '.join(names)}", f"EDGEBUILD_ANSWERS={answers}", "edgebuild-ask"]
        make(riot, folder, ["-f", "Makefile", "-f", "ask.mk", *words, *question], timeout=120)
        try:
            return {name: os.fsdecode(Path(answers, name).read_bytes()).strip() for name in names}
        except FileNotFoundError:
            raise ToolError("RIOT needs GNU make 4 or newer; install it, and name it in MAKE") from None


@contextlib.contextmanager
def _empty_application() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="edgebuild-", dir=temporary_root()) as folder:
        shutil.copyfile(_HERE / "empty.mk", Path(folder, "Makefile"))
        yield folder


def describe(board: Board) -> tuple[Board, list[str]]:
    """Returns the board with its core, compiler and sizes, and the makefiles that RIOT read."""
    if not board.riot:
        return board, []
    names = ["CPU_CORE", "CPU_ARCH", "FEATURES_PROVIDED", "CC", "RAM_LEN", "RIOT_EMULATOR", "CPU"]
    with _empty_application() as folder:
        facts = ask(board.riot, folder, [*names, *_FLASH_FACTS, "QEMU_MACHINE", "MAKEFILE_LIST"])
    if {"arch_8bit", "arch_16bit"} & set(facts["FEATURES_PROVIDED"].split()):
        raise InputError(f"{board.riot.board} has an 8- or 16-bit processor; the generated C needs 32 bits")
    emulator = board.emulator
    if board.riot.emulate:
        if facts["RIOT_EMULATOR"] != "qemu":
            raise InputError(
                f"RIOT cannot emulate {board.riot.board} with QEMU; drop `emulate` or EMULATE=1, "
                "or use the microbit or one of the boards qemu-*"
            )
        emulator = (*emulator, "-M", facts["QEMU_MACHINE"] or board.riot.board)
    kind = facts["CPU_CORE"] or facts["CPU_ARCH"]
    described = replace(
        board,
        core=next((core for pattern, core in _CORES.items() if re.fullmatch(pattern, kind)), "portable"),
        compiler=facts["CC"].split()[-1] if facts["CC"] else "",
        emulator=emulator,
        flash_bytes=_usable_flash(facts),
        stack_bytes=_ESP_MAIN_STACK_BYTES if facts["CPU"].startswith("esp") else _MAIN_STACK_BYTES,
        ram_bytes=_size(facts["RAM_LEN"]),
    )
    makefiles = (path for path in facts["MAKEFILE_LIST"].split() if path.startswith("/"))
    return described, sorted({os.path.normpath(path) for path in makefiles if not path.startswith(folder)})


def _usable_flash(facts: Mapping[str, str]) -> int | None:
    """Returns what RIOT's linker scripts leave for the firmware, beside a bootloader."""
    whole, offset, auxiliary, own = (_size(facts[name]) for name in _FLASH_FACTS)
    return own or (whole and whole - (offset or 0) - (auxiliary or 0))


def _size(text: str) -> int | None:
    try:
        return int(parse_quantity(text, BYTES)) or None
    except ValueError:
        return None
