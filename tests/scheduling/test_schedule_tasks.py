"""From profiles and hosts to build/device_types.yml and schedules, through the real doit."""

import re
import shutil

import pytest
import yaml

from tests.support.project import REPOSITORY, profile
from tests.support.scheduling import Files

FLEET = """\
device_types:
  pi: {mem_MB: 64, bw_Mbps: 100}
  nano: {mem_MB: 32, bw_Mbps: 1000}
hosts:
  pi: [pi-0, pi-1]
"""


def merged_types(project):
    return yaml.safe_load((project / "build/device_types.yml").read_text())


def add(project, case, files, more=""):
    """`files` has a device type and a profile's text for each."""
    names = {f"{at}.yml": kind for at, (kind, _) in enumerate(files)}
    project.write(f"cases/{case}/case.yml", f"profiles: {names}\n{more}")
    for name, (_, text) in zip(names, files, strict=True):
        project.write(f"cases/{case}/{name}", text)


def test_the_same_device_types_as_pipeedge_and_the_best_schedule(project, shared):
    source = shared / "formats/pipeedge"
    kinds = {"RCC-VE-C2000": "01-new-type", "Minnowboard-E3845": "02-second-type"}
    folders = {kind: source / "to_device_types" / name for kind, name in kinds.items()}
    add(
        project,
        "vit",
        [(kind, (folder / "profiler_results.yml").read_text()) for kind, folder in folders.items()],
    )
    types = {kind: {"mem_MB": size, "bw_Mbps": 1000} for kind, size in zip(kinds, (8192, 2048), strict=True)}
    shutil.copy(source / "schedule/09-bug-heterogeneous-4-4/devices.yml", project.folder)
    project.write("edgebuild.yml", yaml.safe_dump({"device_types": types, "hosts": "devices.yml"}))
    project.doit()
    expected = folders["Minnowboard-E3845"] / "expected.device_types.yml"
    assert (project / "build/device_types.yml").read_bytes() == expected.read_bytes()
    assert project.json("build/schedule/vit/schedule.json")["bottleneck_s"] == pytest.approx(1.5487600088)


def test_only_what_a_change_affects_runs_again(project):
    project.write("edgebuild.yml", FLEET)
    add(
        project,
        "a",
        [("pi", profile()), ("pi", profile().replace("size: 8", "size: 2")), ("nano", profile())],
    )
    add(project, "b", [("nano", profile("other"))])
    assert {name for name in project.doit().built if "schedule" in name} == {"schedule:a"}
    assert [timing["batch_size"] for timing in merged_types(project)["pi"]["model_profiles"]["net"]] == [8, 2]
    assert sorted(merged_types(project)["nano"]["model_profiles"]) == ["net", "other"]
    assert project.json("build/schedule/a/schedule.json")["batch_size"] == 8
    assert project.doit().built == set()

    project.write("edgebuild.yml", FLEET.replace("pi-0", "'no'"))
    assert project.doit().built == {"schedule:a"}
    assert list(yaml.safe_load((project / "build/schedule/a/schedule.yml").read_text())[0]) == ["no"]
    project.write("edgebuild.yml", FLEET.replace("mem_MB: 64", "mem_MB: 2"))
    result = project.doit(status=1)
    assert result.built == {"device_types"}
    assert "a stage with layer 2 needs" in result.reason("schedule:a")
    assert not (project / "build/schedule").exists()


def test_a_bad_case_keeps_no_other_from_its_schedule(project):
    project.write("edgebuild.yml", FLEET)
    add(project, "good", [("pi", profile())], "schedule: {buffers_in: 0}")
    add(project, "typo", [("pie", profile("b"))])
    add(project, "twice", [("pi", profile("c")), ("pi", profile("c").replace("0.25", "0.5"))])
    add(project, "untimed", [("pi", profile("d").replace("  time: 0.25\n", ""))])
    add(project, "two", [("pi", profile("e")), ("pi", profile("f"))])
    add(project, "batch", [("pi", profile("g"))], "schedule: {batch_size: 3}")
    add(project, "off", [("pi", profile("h"))], "schedule: no")
    result = project.doit(status=1)
    for task, message in {
        "layers:typo": "typo/0.yml is given the device type 'pie'.* did you mean 'pi'",
        "layers:twice": "twice/0.yml and cases/twice/1.yml give different times",
        "layers:untimed": "0.yml:6: .* lacks the key 'time'",
        "schedule:two": "profiles of e, f; choose with `model_name`",
        "schedule:batch": "there are some for torch.float32 with batch size 8",
    }.items():
        assert re.search(message, result.reason(task))
    assert len(result.failed) == 5 and "schedule:off" not in result.tasks
    assert project.json("build/schedule/good/schedule.json")["buffers_in"] == 0


def test_pipeedges_own_files_stand_in_for_the_declarations(project):
    timing = {"dtype": "torch.float32", "batch_size": 8, "time_s": [3, 4]}
    types = {"pi": {"mem_MB": 64, "bw_Mbps": 100, "model_profiles": {"net": [timing]}}}
    project.write("fleet/types.yml", yaml.safe_dump(types))
    hosts = project.write("fleet/hosts.yml", "pi: [a, b]\nlost: [c]")
    project.write("edgebuild.yml", "device_types: fleet/types.yml\nhosts: fleet/hosts.yml")
    project.add_profile("net")
    assert "Device type lost is not defined" in project.doit().output
    assert merged_types(project) == types
    text = (project / "build/schedule/net/schedule.yml").read_text()
    assert Files.read(project / "build", {"pi": ["a", "b"]}, name="net").judge(text) == 4

    hosts.write_text("pi: [a, a]")
    result = project.doit(status=1)
    assert "fleet/hosts.yml:1: the host 'a' is listed twice" in result.reason("device_types")
    assert "models" in result.having("fresh") and not (project / "build/schedule").exists()


def test_what_is_not_declared_is_said(project):
    add(project, "a", [("pi", profile())])
    assert "'pi' is left out of device_types.yml" in project.doit().output
    add(project, "a", [("pi", profile())], "schedule: true")
    assert "list them under `hosts`" in project.doit(status=1).reason("schedule:a")
    for old, new, message in [
        (
            "pi: [",
            "pie: [",
            "edgebuild.yml:5: `hosts` names the unknown device type 'pie'; did you mean 'pi'?",
        ),
        ("mem_MB: 64", "mem: 64", "edgebuild.yml:2: unknown key 'mem'; did you mean 'mem_MB'?"),
        (", bw_Mbps: 100}", "}", "lacks the key 'bw_Mbps'"),
    ]:
        project.write("edgebuild.yml", FLEET.replace(old, new))
        assert message in project.doit(status=3).output


def test_the_example_in_the_docs(project):
    page = (REPOSITORY / "docs/scheduling.md").read_text()
    config, case = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[1:3]
    project.write("edgebuild.yml", config)
    project.write("cases/a/case.yml", case)
    project.write("cases/a/pi4.yml", profile())
    project.doit()
    assert project.json("build/schedule/a/schedule.json")["optimal"]
