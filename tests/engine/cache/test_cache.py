"""A second clone gets what the first has built, and never what it would not have built itself."""

import itertools
import os
import random
import shutil
import stat
import sys

import pytest

from edgebuild.plan.stages import LAYERS
from edgebuild.scaffold import init_project
from tests.support.project import REPOSITORY, profile, small_tflite
from tests.support.toolchain import installed_board

MERGED = {"models", "device_types"}


@pytest.fixture(autouse=True)
def cache(project, tmp_path):
    project.env["EDGEBUILD_CACHE"] = str(tmp_path / "the cache")
    return tmp_path / "the cache"


def stages(names):
    return {name.partition(":")[0] for name in names}


@pytest.mark.long
def test_a_second_clone_builds_the_samples_without_running_anything(project):
    installed_board("qemu-m4")
    init_project(project.folder)
    first, other = project.doit(), project.clone("deeper/and elsewhere")
    other.write("hooks/sitecustomize.py", "import sys\nsys.modules['edgebuild.stages'] = None\n")
    other.import_first_from("hooks")
    second = other.doit()
    assert second.cached == first.built | first.cached == set(second.tasks) and len(second.tasks) == 26
    assert other.bytes() == project.bytes()
    assert other.json("build/report.json")["results"] == project.json("build/report.json")["results"]
    assert os.access(other / "build/firmware/digits/int8/host/firmware.elf", os.X_OK)
    assert "26 cached" in second.output and "98.9%" in second.output
    assert other.doit().having("fresh") == second.cached

    third = project.clone("third")
    assert "Recorded 5 evaluations" in third.doit("baseline").output
    third.doit("clean", "evaluate")
    assert stages(third.doit("-a", "-s", "evaluate").built) == {"evaluate"}


def test_the_key_holds_all_that_makes_a_step_stale(project):
    """After each change, the cache restores nothing that a project without one rebuilds."""
    project.add_model("a", "platforms: []")
    shutil.copytree(REPOSITORY / "edgebuild", project / "lib/edgebuild")
    project.import_first_from("lib")
    project.doit()

    def edit_code():
        with open(project / "lib/edgebuild/boards/statistics.py", "a") as file:
            file.write("#\n")

    def change_a_package():
        project.write("lib/scipy-0.dist-info/METADATA", "Name: scipy\nVersion: 0\n")

    for change, expected in [
        (lambda: project.write("cases/a/case.yml", "platforms: []\nseed: 1"), {"reference", "evaluate"}),
        (lambda: project.wrap_tool("cc", 'exec $REAL "$@"'), {"firmware"}),
        (lambda: project.env.update(CPATH="/nowhere"), {"firmware"}),
        (edit_code, {"evaluate"}),
        (change_a_package, {"evaluate"}),
        (
            lambda: project.add_model("a", content=small_tflite(1)),
            {"inspect", "reference", "codegen", "firmware", "evaluate"},
        ),
    ]:
        change()
        result = project.doit()
        assert (stages(result.built), result.cached) == (expected, set())


def test_going_back_and_forth_always_gives_a_clean_builds_results(project):
    choose, seen, expected = random.Random(0), set(), {}
    for _ in range(12):
        state = choose.randrange(2), choose.randrange(2)
        for name, variant in zip("ab", state, strict=True):
            project.add_profile(name, memory=1 + variant)
        result = project.doit()
        assert not (state in seen and result.built)
        assert expected.setdefault(state, project.bytes()) == project.bytes()
        seen.add(state)
    assert len({outputs["models.yml"] for outputs in expected.values()}) == len(seen) == 4


def test_external_weights_choose_between_results(project):
    project.add_model_with_weights("a", "boards: []\nplatforms: []")
    project.doit()
    other = project.clone("other")
    other.write("cases/a/w.bin", bytes(64))
    assert other.doit().built == {"inspect:a", "reference:a"}
    for source in (project, other):
        clone = source.clone(f"like {source.folder.name}")
        assert clone.doit().built == set() and clone.bytes() == source.bytes()
    clone.write("cases/a/w.bin", b"\1" * 64)
    assert clone.doit().reason("reference:a") == "cases/a/w.bin changed"
    assert project.bytes() != other.bytes()


def test_riot_may_lie_anywhere_but_must_be_the_same(project, riot):
    project.add_model("a", "boards: [bench]\nplatforms: []")
    project.doit("firmware")
    other = project.clone("other")
    other.env["RIOTBASE"] = str(shutil.copytree(riot, other / "RIOT"))
    assert other.doit("firmware").built == set()
    source = other / "RIOT/core/board.c"
    source.write_text(source.read_text().replace("USEC 25", "USEC 26"))
    assert other.doit("firmware").built == {"firmware:a@bench"}


def test_a_compiler_inside_the_project(project):
    project.write("tools/compile", "version 1")
    shutil.copy(REPOSITORY / "tests/support/opt_compile.py", project / "tools")
    project.env.update(COMPILER_BIN_DIR="tools", CALLS=os.devnull)
    project.write("cases/a/case.yml", "platforms: [720]\nboards: []")
    project.write("cases/a/net.kdp720.scaled.onnx", "")
    project.write("cases/a/config_720.json", "")
    project.doit()
    other = project.clone("other")
    assert "compile:a@720" in other.doit().cached and other.bytes() == project.bytes()
    assert "compile/a/720/reports/link.bin" in other.bytes()
    other.write("tools/compile", "version 2")
    assert other.doit().built == {"compile:a@720"}


@pytest.mark.long
def test_measured_times_stay_on_their_machine(project, bench):
    project.write("edgebuild.yml", f"boards:\n  bench: {{port: {bench.port}}}\n")
    project.add_model("a", "boards: [host, qemu-m3, bench]\nplatforms: []\ntrials: 2")
    words = ("hardware=yes", "evaluate", "profile:a@host", "operators:a@host")
    project.doit(*words)
    assert project.clone("same machine").doit(*words).built == {"evaluate:a@bench"}

    other = project.clone("other machine")
    other.write("hooks/sitecustomize.py", "import platform\nplatform.node = lambda: 'another'\n")
    other.import_first_from("hooks")
    result = other.doit(*words)
    assert result.built == {"evaluate:a@bench", "evaluate:a@host", "profile:a@host", "operators:a@host"}
    assert "evaluate:a@qemu-m3" in result.cached and bench.commands.count("flash") == 3


@pytest.mark.parametrize(
    ("event", "entries"),
    [
        ("pass", 1),
        ("raise OSError('late')", 0),
        ("open('cases/a/profiler_results.yml', 'a').write('#')", 0),
        ("os.rename('site-packages/new', 'site-packages/pyyaml-0.dist-info')", 0),
    ],
    ids=["nothing", "a failure", "an input changes", "a tool changes"],
)
def test_a_result_is_stored_only_if_nothing_happened_meanwhile(project, cache, event, entries):
    project.add_profile("a")
    project.write("site-packages/new/METADATA", "Name: pyyaml\nVersion: 0\n")
    project.replace_stage(LAYERS, f"real(job)\n{event}")
    project.import_first_from("site-packages")
    result = project.doit("layers", status=None)
    assert result.built | result.failed == {"layers:a"}
    assert len(list(cache.glob("*/layers/*/*"))) == entries


def test_warnings_come_back_and_kept_files_need_a_real_run(project):
    project.add_profile("a")
    project.replace_stage(LAYERS, "real(job)\njob.warnings.append('mind this')")
    project.doit()
    other = project.clone("other")
    assert other.doit().warnings == ["mind this"]
    assert (other / "build/logs/layers/a/layers.log").read_text().startswith("restored from the cache")
    other.env["EDGEBUILD_SAVE_FILES"] = "1"
    assert other.doit().built == {"layers:a", *MERGED}


def test_builds_that_write_at_once(project, cache):
    for number in range(40):
        project.add_profile(f"c{number}")
    clones = [project, project.clone("b"), project.clone("c")]
    builds = [(clone, clone.start("-a")) for clone in clones]
    results = [clone.finish(process, 0) for clone, process in builds]
    assert [(len(result.built), result.warnings) for result in results] == [(42, [])] * 3
    last = project.clone("d")
    assert len(last.doit().cached) == 42 and last.bytes() == project.bytes()
    assert len(list(cache.glob("*/*/*/*"))) == 42


def test_the_settings(project, cache):
    del project.env["EDGEBUILD_CACHE"]
    project.add_profile("a")
    project.write("edgebuild.yml", "cache: {location: ../the cache, read_only: true}")
    (warning,) = project.doit().warnings
    assert "no build has written to it" in warning and not cache.exists()
    assert "is read-only" in project.edgebuild("cache", "prune", "--max-size", "0", status=1)

    numbers = itertools.count()

    def build(**variables):
        other = project.clone(f"clone {next(numbers)}")
        other.env.update(variables)
        return other.doit()

    mask = os.umask(0o002)
    try:
        build(EDGEBUILD_CACHE_READ_ONLY="no")
    finally:
        os.umask(mask)
    before = {file: (file.stat().st_mtime_ns, file.stat().st_mode) for file in cache.rglob("*")}
    assert all(mode & stat.S_IWGRP for _, mode in before.values())
    project.add_profile("b")
    assert build(EDGEBUILD_CACHE="").cached == {"layers:a"}
    assert build(EDGEBUILD_CACHE=cache.as_uri()).cached == {"layers:a"}
    assert build(EDGEBUILD_CACHE="OFF").cached == set()
    assert {file: (file.stat().st_mtime_ns, file.stat().st_mode) for file in cache.rglob("*")} == before


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("cache: [a]", {}, "edgebuild.yml:1: cache must be a folder, a URL"),
        ("cache: true", {}, "edgebuild.yml:1: cache must be a folder, a URL"),
        (
            "cache:\n  location: x\n  readonly: true",
            {},
            "edgebuild.yml:3: unknown key 'readonly'; did you mean",
        ),
        ("cache: x", {"EDGEBUILD_CACHE_READ_ONLY": "maybe"}, "must be true or false, found 'maybe'"),
        ("cluster: nowhere", {}, "edgebuild.yml:1: cluster must be a Dask scheduler's address"),
    ],
)
def test_a_wrong_setting(project, text, variables, message):
    project.write("edgebuild.yml", text)
    project.env.update(variables)
    assert message in project.doit(status=3).output


def test_stats_and_prune(project, cache):
    for name in "abc":
        project.write(f"cases/{name}/profiler_results.yml", profile(name))
    project.doit("layers")
    entries = list(cache.glob("*/layers/*/*"))
    abandoned, in_work = (entries[0].with_suffix(f".{digit * 32}.partial") for digit in "01")
    mine = entries[0].with_name("notes.txt")
    for file in (abandoned, mine, *entries):
        file.touch()
        os.utime(file, (0, 0))
    in_work.touch()
    size = sum(file.stat().st_size for file in entries)
    rows = [line.split() for line in project.edgebuild("cache", "stats").splitlines()]
    assert ["layers", "3", f"{size / 1024:.1f}", "KiB"] in rows and ["half", "written", "2", "0", "B"] in rows

    project.clone("user").doit("layers:b")
    assert "3 removed" in project.edgebuild("cache", "prune", "--max-size", size // 2)
    assert mine.exists() and in_work.exists() and not abandoned.exists()
    assert project.clone("next").doit("layers").cached == {"layers:b"}
    del project.env["EDGEBUILD_CACHE"]
    assert "there is no cache" in project.edgebuild("cache", "stats", status=1)
    assert "0 kept" in project.edgebuild("cache", "prune", "--max-size", "0 GiB", cache)


def test_batch_compile_uses_it_too(project):
    project.write("src/a/m.onnx", "")
    project.write("cc.py", "import sys\nopen(sys.argv[1] + '/out.bin', 'w').write('x')\n")
    project.write(
        "edgebuild.yml",
        f"platforms:\n  npu: {{command: [{sys.executable}, ./cc.py, '{{out}}'], outputs: '*'}}",
    )
    project.env["EDGEBUILD_CACHE"] = "relative"
    assert "built " in project.edgebuild("batch-compile", "npu", "src", "out")
    assert "cached " in project.edgebuild("batch-compile", "npu", "src", "again")
    assert (project / "again/a/out.bin").read_text() == "x"
