"""Building for RIOT's boards, against a stand-in for its build system."""

import os

from tests.support.project import REPOSITORY, Project
from tests.support.random_tflite import RandomModel


def test_without_a_checkout_only_its_boards_fail(project):
    project.add_model("a", "boards: [host, nrf52840dk]")
    result = project.doit(status=1)
    assert result.failed == {"codegen:a@nrf52840dk"}
    assert "RIOTBASE is not set; git clone" in result.reason("codegen:a@nrf52840dk")
    assert "evaluate:a@host" in result.built
    assert "The cases need RIOT" in project.doit("doctor", status=1).output


def test_a_mistyped_board_gets_riots_name(project, riot):
    project.add_model("a", "boards: [iotlab_m3]")
    assert "case.yml:1: unknown board 'iotlab_m3'; did you mean 'iotlab-m3'?" in project.doit(status=1).output


def test_riot_gives_the_core_and_the_sizes_and_its_sources_are_inputs(project, riot, tmp_path):
    project.env.update(BOARD="other", CFLAGS="-not-a-flag")
    for case in "ab":
        project.add_model(case, "boards: [bench]\nplatforms: []")
    project.doit()
    memory = project.json("build/firmware/a/bench/memory.json")
    assert (memory["core"], memory["flash"]["size"], memory["ram"]["size"]) == ("cortex-m3", 262144, 65536)
    assert memory["ram"]["parts"]["stack"] == 1792
    assert project.doit().built == set()

    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.env["RIOTBASE"] = str(riot)
    elsewhere.add_model("a", "boards: [bench]")
    elsewhere.doit("firmware")
    image = "build/firmware/a/bench/firmware.elf"
    assert (elsewhere / image).read_bytes() == (project / image).read_bytes()

    source = riot / "core/board.c"
    before = source.stat()
    source.write_text(source.read_text().replace("USEC 25", "USEC 26"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.doit().built == {"firmware:a@bench", "firmware:b@bench"}
    assert (elsewhere / image).read_bytes() != (project / image).read_bytes()

    (riot / "boards/bench/Makefile.include").write_text("ROM_LEN = 128K\nRAM_LEN = 32K\n")
    project.doit("firmware:a@bench")
    assert project.json("build/firmware/a/bench/memory.json")["flash"]["size"] == 131072
    project.doit("clean")
    assert not (project / "build/scratch").exists()


def test_an_overflow_gives_the_excess_and_what_is_largest(project, riot):
    project.add_model(
        "flash", "boards: [tiny]", (REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes()
    )
    model = RandomModel(0)
    project.add_model(
        "ram", "boards: [tiny]", model.serialize(model.reshape(model.input((1, 3000)), (3000,)))
    )
    result = project.doit("firmware", status=1)
    assert "overflows the 8.0 KiB of flash by " in result.reason("firmware:flash@tiny")
    assert "the weights of 'conv2' (1.1 KiB)" in result.reason("firmware:flash@tiny")
    assert "overflows the 4.0 KiB of RAM by " in result.reason("firmware:ram@tiny")
    assert "largest: the arena (3.0 KiB), main_stack (1.8 KiB)" in result.reason("firmware:ram@tiny")
