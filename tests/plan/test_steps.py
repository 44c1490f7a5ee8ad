"""The inputs and settings that the plan gives each step."""

import os

from tests.support.project import profile


def test_one_file_under_two_spellings_is_one_dependency(project):
    project.add_profile("a")
    project.write("cases/b/case.yml", "profiles: {./../a/profiler_results.yml: }")
    project.extend_dodo(
        "def task_make():\n"
        f"    write = lambda: open('cases/a/profiler_results.yml', 'w').write({profile('a', 7.5)!r}) > 0\n"
        "    return {'actions': [write], 'targets': ['./cases/a/profiler_results.yml']}\n"
    )
    assert project.doit("layers:b").built == {"make", "layers:b"}
    assert "7.5" in (project / "build/layers/b/layers.json").read_text()


def test_settings_rebuild_only_the_stages_that_use_them(project):
    model = project.add_model("a", "trials: 2")
    project.doit()
    for text, expected in [
        ("# a comment\ntrials:   2\nboards: [host]\ntimeout: 5 min", set()),
        ("trials: 3", {"reference", "evaluate"}),
        ("trials: 3\nseed: 7", {"reference", "evaluate"}),
        ("trials: 3\nseed: 7\ntolerance: 0.1", {"compile", "evaluate"}),
        ("trials: 3\nseed: 7\ntolerance: 0.1\nname: b", {"compile", "codegen", "firmware", "evaluate"}),
    ]:
        project.write("cases/a/case.yml", text)
        model.touch()
        assert {task.partition(":")[0] for task in project.doit().built} == expected, text
    assert sorted(os.listdir(project / "build/codegen/a/host")) == [
        "b.c",
        "b.h",
        "layers.json",
        "manifest.json",
    ]
