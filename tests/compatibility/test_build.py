"""The state, results, baseline and cache that edgebuild 0.1.0 left in a project."""

import json
import re
import shutil

import pytest

from edgebuild.engine.cache import entry
from tests.compatibility import stored
from tests.support.networks import three_layers

FILES = stored.files()
REPORT = json.loads(FILES["build/report.json"])
BASELINE = json.loads(FILES["baseline.json"])["figures"]
TASKS = {task["name"] for task in REPORT["tasks"]}
OUTPUTS = [name for name in FILES if name.startswith("build/") and not name.startswith("build/.edgebuild")]
ENTRIES = [name for name in FILES if name.startswith("cache/") and not name.endswith("README")]


def figures(report, field):
    """Returns one field of each figure in report.json, by case, target and figure."""
    return {
        (row["case"], row["target"], name): figure[field]
        for row in report["results"]
        for name, figure in row["figures"].items()
    }


def keys_of(content):
    """Returns a JSON object's keys, with those of the objects directly inside it."""
    inner = {(key, name) for key, value in content.items() if isinstance(value, dict) for name in value}
    return {*content, *inner}


def test_the_state_knows_every_task(old):
    output = old.finish(old.start("why"), status=0).output
    assert {line.removesuffix(" will run") for line in output.splitlines()} >= TASKS
    assert "edgebuild's code changed" in output
    for loss in ("notice", "damaged", "was changed"):
        assert loss not in output
    assert TASKS.isdisjoint(re.findall(r"(\S+) will run\n +no earlier result", output))


def test_the_state_knows_the_outputs_of_a_removed_case(old):
    before = set(old.outputs_on_disk())
    shutil.rmtree(old / "cases/mobile")
    old.doit("clean", "--removed")
    kept = {name for name in before if "/mobile/" not in name}
    assert set(old.outputs_on_disk()) == kept != before


def test_results_that_are_not_built_again_stay_in_the_reports(old):
    old.doit("layers:digits/profile")
    report = old.json("build/report.json")
    assert {row["status"] for row in report["results"]} == {"stale"}
    assert figures(report, "value").items() >= figures(REPORT, "value").items()
    assert "mobile" in (old / "build/report.html").read_text()


def test_every_task_builds_and_passes_the_baseline(rebuilt):
    project, result = rebuilt
    assert (result.status, result.warnings) == (0, []), result.output
    assert result.built >= TASKS
    assert "no earlier result" not in {result.reason(task) for task in TASKS}
    judged_by = figures(project.json("build/report.json"), "baseline")
    assert judged_by.items() >= figures(REPORT, "baseline").items()
    assert (project / "baseline.json").read_bytes() == FILES["baseline.json"]
    assert project.doit().built == set()


def test_outputs_keep_their_paths_and_keys(rebuilt):
    project, _ = rebuilt
    assert [name for name in OUTPUTS if not (project / name).is_file()] == []
    for name in OUTPUTS:
        if name.endswith(".json"):
            assert keys_of(json.loads(FILES[name])) - keys_of(project.json(name)) == set(), name


@pytest.fixture(scope="module")
def new_baseline(rebuilt):
    project, _ = rebuilt
    copy = project.clone("new baseline")  # it restores its results from the copied cache
    copy.doit("baseline")
    return copy.json("baseline.json")["figures"]


@pytest.mark.parametrize("name", sorted(set(BASELINE) - {"memory@qemu-m4", "digits/quantized@qemu-m4"}))
def test_layers_keep_their_names(new_baseline, name):
    assert sorted(new_baseline[name]["layers"]) == sorted(BASELINE[name]["layers"])


def test_an_integer_softmax_keeps_the_name_of_its_first_part(new_baseline):
    """The stored baseline has three entries for it, where there is now one kernel."""
    name = "digits/quantized@qemu-m4"
    assert {*new_baseline[name]["layers"], "scores #2", "scores #3"} == set(BASELINE[name]["layers"])


def test_a_recurrent_layer_keeps_the_name_of_its_first_step(new_baseline):
    """The stored baseline also has an entry for each further step, and for copies of the state."""
    assert {"t4", "t4 #7"} < set(BASELINE["memory@qemu-m4"]["layers"])
    assert list(new_baseline["memory@qemu-m4"]["layers"]) == ["t4"]


def test_the_baseline_fails_a_wider_layer_and_names_it(old):
    old.add_model("layers", content=three_layers(200))
    reason = old.doit("check:layers@qemu-m4", status=1).reason("check:layers@qemu-m4")
    assert "instructions regressed" in reason and "grew most: 'middle' +" in reason
    assert "'first'" not in reason


def test_the_caches_entries_unpack_to_the_stored_outputs(old, tmp_path):
    """No build asks for them, since a key holds the fingerprint of edgebuild's code."""
    unpacked = set()
    for name in ENTRIES:
        key = "".join(name.split("/")[-2:])
        entry.unpack(str(old / name), key, str(tmp_path / key), lambda names: True, lambda: None)
        unpacked |= {file.read_bytes() for file in (tmp_path / key).iterdir()}
    cached = [name for name in OUTPUTS if name.count("/") > 1 and not name.startswith("build/firmware")]
    assert cached and [name for name in cached if FILES[name] not in unpacked] == []


def test_the_cache_is_counted_and_pruned(old):
    total = old.edgebuild("cache", "stats").splitlines()[-1].split()
    assert total[:2] == ["total", str(len(ENTRIES))]
    old.edgebuild("cache", "prune", "--max-size", "1")
    assert [name for name in ENTRIES if (old / name).exists()] == []


def test_new_entries_go_beside_the_old_ones(rebuilt):
    project, _ = rebuilt
    assert [name for name in ENTRIES if (project / name).read_bytes() != FILES[name]] == []
    assert project.clone("clone").doit().cached >= TASKS
