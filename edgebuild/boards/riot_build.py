"""Builds firmware with RIOT's build system, and finds out which of RIOT's files went into it."""

import contextlib
import glob
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgebuild import locks
from edgebuild.boards import flash_files
from edgebuild.boards.harness_files import HARNESS, ModelCode, render
from edgebuild.errors import ToolError
from edgebuild.files import read_json, signature, write_json, written_since
from edgebuild.process import CommandError
from edgebuild.targets import riot
from edgebuild.targets.boards import Board, Riot
from edgebuild.tools import helpers_of

_MODULE = "modules/edgebuild_model"
_FACTS = ("ELFFILE", "MAKEFILE_LIST", "LINKFLAGS", "PKG_PATHS", "CC", "IOTLAB_ARCHI", *flash_files.FACTS)
_PASSES = 3


@dataclass(frozen=True)
class Linked:
    read: list[str] = field(default_factory=list)
    read_since_ns: int | None = None
    iotlab_architecture: str | None = None


def makefile(board: Board) -> str:
    return render("riot.mk", core=board.core, stack_bytes=board.stack_bytes)


def link(board: Board, code: ModelCode, work: Path, scratch: Path) -> Linked:
    """Leaves firmware.elf and firmware.map in `work`, and RIOT's objects in `scratch` for the next time."""
    assert board.riot is not None
    setting = [asdict(board.riot), makefile(board), riot.surroundings()]
    with _application(scratch) as folder:
        code.lay_out(folder, _MODULE, ("riot.c",))
        (folder / "Makefile").write_text(makefile(board), encoding="ascii")
        shutil.copyfile(HARNESS / "module.mk", folder / _MODULE / "Makefile")
        facts = riot.ask(board.riot, folder, _FACTS)
        image = Path(facts["ELFFILE"])
        for _ in range(_PASSES):
            _keep_objects_if_current(scratch, setting)
            _prepare(board.riot, folder)
            time.sleep(0.02)  # lets the file system's clock move on from what that wrote
            started = time.time_ns()
            try:
                riot.make(board.riot, folder, ["elffile", *map(str, flash_files.paths(facts))])
            finally:
                _copy_map(image.with_suffix(".map"), work / "firmware.map", folder)
            read = sorted(_files_read(folder, facts))
            signatures = {path: signature(path) for path in read}
            if not any(written_since(path, started) for path in read):
                write_json(scratch / "read.json", [setting, signatures])
                break
        shutil.copy(image, work / "firmware.elf")
        flash_files.keep(facts, work)
    return Linked(read, started, facts["IOTLAB_ARCHI"] or None)


@contextlib.contextmanager
def _application(scratch: Path) -> Iterator[Path]:
    """Makes a folder whose path RIOT accepts: the same each time, since the objects remember it."""
    place = os.fsencode(scratch.resolve())
    folder = Path(riot.temporary_root(), f"edgebuild-{hashlib.sha256(place).hexdigest()[:16]}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        (folder / "bin").symlink_to(scratch.resolve() / "bin")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _keep_objects_if_current(scratch: Path, setting: object) -> None:
    """Deletes stale objects. make would go by modification times, and trust a killed compiler's."""
    try:
        before, signatures = read_json(scratch / "read.json")
        is_current = before == setting and all(signature(path) == then for path, then in signatures.items())
        (scratch / "read.json").unlink()
    except (OSError, ValueError, TypeError, AttributeError):
        is_current = False
    stale = [scratch]
    if is_current:  # only our own modules are compiled again
        stale = [*scratch.glob("bin/*/application_*"), *scratch.glob("bin/*/edgebuild_model")]
    for path in stale:
        shutil.rmtree(path, ignore_errors=True)
    (scratch / "bin").mkdir(parents=True, exist_ok=True)


def _prepare(target: Riot, folder: Path) -> None:
    # Two first builds would download into the same place, and RIOT ignores the failure.
    with locks.holding(f"the downloads of {riot.checkout()}"):
        try:
            output = riot.make(target, folder, ["edgebuild-prepare"])
        except CommandError as error:
            if "fatal: " not in error.output:
                raise
            output = error.output
    if failure := re.search(r"(?m)^fatal: .*", output):
        raise ToolError(
            f"RIOT could not download what {target.board} needs (git: {failure[0]}); its first build for a "
            "kind of processor needs the network, and a checkout that can be written to"
        )


def _copy_map(source: Path, copy: Path, folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        copy.write_bytes(source.read_bytes().replace(os.fsencode(folder), b"."))


def _files_read(folder: Path, facts: Mapping[str, str]) -> set[str]:
    """Returns what the build read. A path that ends in a slash stands for a folder's file names."""
    base = riot.checkout()
    read = {*facts["MAKEFILE_LIST"].split(), f"{base}/Makefile.base", *glob.glob(f"{base}/makefiles/*.mk")}
    for listing in (folder / "bin").resolve().rglob("*.d"):
        read.update(listing.read_text(errors="surrogateescape").replace(":", " ").split())
    # The compiler's listings leave out the modules' makefiles, the linker scripts and the patches.
    for module in {os.path.dirname(path) for path in read if path.endswith((".c", ".S", ".cpp"))}:
        if _takes_any_source(module):
            read.add(f"{module}/")
        while module.startswith(f"{base}/"):
            read.update(glob.glob(f"{module}/Makefile"))
            module = os.path.dirname(module)
    for kind, path in re.findall(r"(?<!\S)-([LT]) ?(/\S+)", facts["LINKFLAGS"]):
        read.update(glob.glob(f"{path}/*.ld") if kind == "L" else [path])
    for package in facts["PKG_PATHS"].split():
        read.update(glob.glob(f"{package}/Makefile*") + glob.glob(f"{package}/*.mk"))
        read.update(glob.glob(f"{package}/patches/*"))
    compiler = facts["CC"].split()
    read.update(filter(None, map(shutil.which, [*compiler, *helpers_of(compiler)])))
    return {
        os.path.normpath(path) + ("/" if path.endswith("/") else "")
        for path in read
        if path.startswith("/") and not path.startswith(f"{folder}/") and os.path.exists(path)
    }


def _takes_any_source(module: str) -> bool:
    try:
        text = Path(module, "Makefile").read_text(errors="replace")
    except OSError:
        return False
    return not re.search(r"(?m)^\s*(SRC\s*:?=\s*(?!.*wildcard)|NO_AUTO_SRC)", text)
