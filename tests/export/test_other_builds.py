"""Exported code under other people's compilers and flags."""

import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from edgebuild.boards.harness_files import render
from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference.probes import seeded_inputs
from edgebuild.compiler.reference.runtimes import Runtime
from edgebuild.compiler.reference.samples import Samples
from edgebuild.export import self_test
from tests.cutting.test_parts import MAKERS, saved, seeds
from tests.support.networks import three_layers
from tests.support.project import Project
from tests.support.toolchain import installed_board

BOARDS = ("qemu-m0", "qemu-m3", "qemu-m4", "qemu-m55")
STRICT = ("-Wall", "-Wextra", "-Wcast-align", "-Werror")
GUARDED = "-O2 -fstack-protector-all -finstrument-functions"
FLAGS = (
    *("-O0", "-O1", "-O2", "-O3", "-Os", "-O2 -flto", "-O2 -fno-omit-frame-pointer"),
    *("-O2 -fstack-protector-all", "-O2 -finstrument-functions", GUARDED.replace("O2", "O0")),
)


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def compiler(kind, board):
    gcc = [board.compiler, *board.flags]
    if kind == "gcc":
        return gcc
    if not (shutil.which("clang") and shutil.which("ld.lld")):
        pytest.skip("needs clang and lld")
    listed = run(*gcc, "-E", "-v", "-xc", "/dev/null").splitlines()
    (headers,) = (line.strip() for line in listed if line[:2] == " /" and Path(line[1:], "newlib.h").exists())
    return ["clang", "--target=arm-none-eabi", *board.flags, "-fshort-enums", "-isystem", headers]


def passes_its_self_test(exported, work, board, kind="gcc", language="c", flags="-O2"):
    command = [*compiler(kind, board), *flags.split(), *STRICT, f"-I{exported}"]
    for source in exported.glob("*.c"):
        dialect = ["-xc++", "-fno-exceptions"] if language == "c++" else []
        assert run(*command, *dialect, "-c", source, "-o", f"{source.stem}.o", cwd=work) == ""
    run(*command, "-fno-stack-protector", "-c", Path(__file__).with_name("bare") / "main.c", cwd=work)
    (work / "bare.ld").write_text(render("bare.ld", board=board, stack_bytes=board.stack_bytes))
    linking = [*work.glob("*.o"), "-Tbare.ld", "-o", "firmware.elf"]
    if kind == "gcc":
        run(*command, "-nostartfiles", *linking, "-lm", cwd=work)
    else:
        names = ("libm.a", "libc.a", "libgcc.a")
        libraries = (run(*compiler("gcc", board), f"-print-file-name={name}").strip() for name in names)
        run("ld.lld", *linking, *libraries, cwd=work)
    return (
        subprocess.run(
            ["sh", "-c", board.start_line], cwd=work, stdin=subprocess.DEVNULL, timeout=60
        ).returncode
        == 0
    )


def export_for_all_cores(folder, content):
    project = Project(folder)
    boards = [installed_board(name).name for name in BOARDS]
    project.add_model("net", f"platforms: []\nboards: [{', '.join(boards)}]\ntrials: 1", content)
    project.edgebuild(
        "export", "net", "net", "--strict", "--self-test", *(f"--board={name}" for name in boards)
    )
    return project / "net"


@pytest.fixture(scope="module")
def keyword_spotting(tmp_path_factory, shared):
    return export_for_all_cores(
        tmp_path_factory.mktemp("kws"), (shared / "models/kws_ref_model.tflite").read_bytes()
    )


@pytest.mark.long
@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("kind", ["gcc", "clang"])
@pytest.mark.parametrize("board", BOARDS)
def test_keyword_spotting_keeps_its_bits(keyword_spotting, tmp_path, board, kind, language, flags):
    assert passes_its_self_test(keyword_spotting, tmp_path, installed_board(board), kind, language, flags)


def write_with_self_test(folder, content, core, optimize="speed"):
    folder.mkdir()
    path = saved(folder, content)
    graph = load_model(path)
    generate(graph, "net", core, optimize).write(folder)
    samples = Samples.compute(graph, Runtime(str(path), graph), seeded_inputs(graph, 4, 0))
    for name, text in self_test.files("net", samples, 1e-4).items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("board", ["qemu-m0", "qemu-m4"])
def test_assembly_survives_guards_and_hooks(tmp_path, board):
    board = installed_board(board)
    exported = write_with_self_test(tmp_path / "net", three_layers(64), board.core)
    assert "EB_ASSEMBLY void" in (exported / "net.c").read_text()
    assert passes_its_self_test(exported, tmp_path, board, language="c++", flags=GUARDED)


def test_the_self_test_notices_other_weights(tmp_path):
    board = installed_board("qemu-m4")
    right, wrong = (
        write_with_self_test(tmp_path / str(width), three_layers(width), board.core) for width in (64, 60)
    )
    for name in ("net.c", "net.h"):
        shutil.copy(wrong / name, right)
    assert not passes_its_self_test(right, tmp_path, board)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("seed", seeds(1, 12))
def test_random_models_are_also_c_plus_plus(tmp_path, kind, seed):
    board = installed_board(BOARDS[(seed + 2) % 4])
    exported = write_with_self_test(
        tmp_path / "net", MAKERS[kind](seed), board.core, "ram" if seed % 3 else "speed"
    )
    assert run(*compiler("gcc", board), *STRICT, "-xc++", "-fsyntax-only", *exported.glob("*.c")) == ""


@pytest.mark.parametrize("kind", ["gcc", pytest.param("clang", marks=pytest.mark.long)])
def test_another_core_gets_a_warning_that_is_no_error(tmp_path, kind):
    exported = write_with_self_test(tmp_path / "net", three_layers(8), "cortex-m4")
    for board, more, warns in [
        ("qemu-m0", [], True),
        ("qemu-m55", [], True),
        ("qemu-m7", [], False),
        ("qemu-m0", ["-DEDGEBUILD_ANY_CORE"], False),
    ]:
        said = run(
            *compiler(kind, installed_board(board)), *STRICT, *more, "-fsyntax-only", exported / "net.c"
        )
        assert ("warning" in said and "generated for the core cortex-m4" in said) == warns


@pytest.mark.parametrize("macro", ["EDGEBUILD_WEIGHTS_SECTION", "NET_WEIGHTS_SECTION"])
def test_the_weights_go_to_the_users_section(tmp_path, macro):
    board, program = (
        installed_board("qemu-m4"),
        generate(load_model(saved(tmp_path, three_layers(64))), "net", "cortex-m4"),
    )
    program.write(tmp_path)
    run(*compiler("gcc", board), "-O2", f'-D{macro}=".outside"', "-c", "net.c", cwd=tmp_path)
    with (tmp_path / "net.o").open("rb") as file:
        assert ELFFile(file).get_section_by_name(".outside").data_size >= program.constant_bytes
