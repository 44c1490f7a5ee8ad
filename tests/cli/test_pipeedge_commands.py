"""`edgebuild models`, `device-types` and `schedule`, against what PipeEdge's programs did."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.project import profile
from tests.support.scheduling import Files

EDGEBUILD = Path(sys.executable).with_name("edgebuild")


def run(folder, *arguments):
    done = subprocess.run([EDGEBUILD, *arguments], cwd=folder, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return done


def recorded(shared, kind, number):
    folder = next((shared / "formats/pipeedge" / kind).glob(f"{number:02}-*"))
    return folder, json.loads((folder / "case.json").read_text())


@pytest.mark.parametrize(
    ("kind", "number"), [*(("models", n) for n in range(1, 10)), *(("device_types", n) for n in range(1, 11))]
)
def test_the_converters_do_as_recorded(shared, tmp_path, kind, number):
    (folder, case), output = recorded(shared, f"to_{kind}", number), tmp_path / f"{kind}.yml"
    shutil.copy(folder / "profiler_results.yml", tmp_path)
    for before in folder.glob("before.*"):
        output.write_bytes(before.read_bytes())
    expected = folder / f"expected.{kind}.yml"
    if "empty-output-file" in folder.name:  # the original crashes
        case["exit_code"], expected = 0, recorded(shared, "to_models", 3)[0] / expected.name
    if "empty-profile" in folder.name:  # the original accepts it
        case["exit_code"], case["stdout"], expected = (
            1,
            case["stdout"] + "Empty profile data!\n",
            folder / "none",
        )
    done = run(tmp_path, kind.replace("_", "-"), *case["args"])
    assert (done.returncode, done.stdout) == (case["exit_code"], case["stdout"])
    assert done.stderr.startswith("error: ") == bool(done.returncode)
    assert output.read_bytes() == expected.read_bytes() if expected.exists() else not output.exists()


@pytest.mark.parametrize("number", range(1, 17))
def test_schedules_reach_the_recorded_optimum(shared, tmp_path, number):
    folder, case = recorded(shared, "schedule", number)
    done = run(folder, "schedule", *case["args"], "--json", tmp_path / "figures.json")
    assert case["original"]["stderr"] in done.stderr
    if case.get("optimal_bottleneck_s") is None:
        assert done.returncode == 1
        assert done.stdout == ("" if case["original"]["exit_code"] else "[]\n")
        return
    flags = dict(zip(case["args"][::2], case["args"][1::2], strict=True))
    numbers = {key: int(flags[flag]) for flag, key in NUMBER_FLAGS.items() if flag in flags}
    best = pytest.approx(case["optimal_bottleneck_s"], rel=1e-9)
    assert Files.read(folder, name=flags["-m"], **numbers).judge(done.stdout) == best
    assert json.loads((tmp_path / "figures.json").read_text())["bottleneck_s"] == best
    if number == 2:
        assert done.stdout.split() == (folder / "optimal.schedule.yml").read_text().split()


NUMBER_FLAGS = {"-b": "batch", "-i": "buffers_in", "-o": "buffers_out"}


def test_converters_that_run_at_once_lose_nothing(tmp_path):
    names, children = [f"net{number}" for number in range(6)], []
    (tmp_path / "link.yml").symlink_to("models.yml")
    # A file that takes a while to read and write, so that they do overlap.
    large = {"layers": 5000, "parameters_in": 1, "parameters_out": [1] * 5000, "mem_MB": [0.5] * 5000}
    (tmp_path / "models.yml").write_text(yaml.safe_dump({"large": large}))
    for at, name in enumerate(names):
        (tmp_path / name).write_text(profile(name))
        for words in (
            ["models", "-o", ("link.yml", "models.yml")[at % 2]],
            ["device-types", "pi", "-dtm=1", "-dtb=2"],
        ):
            children.append(subprocess.Popen([EDGEBUILD, *words, "-i", name], cwd=tmp_path))
    assert [child.wait(120) for child in children] == [0] * 12
    assert sorted(yaml.safe_load((tmp_path / "models.yml").read_text())) == ["large", *names]
    assert (
        sorted(yaml.safe_load((tmp_path / "device_types.yml").read_text())["pi"]["model_profiles"]) == names
    )
    assert (tmp_path / "link.yml").is_symlink()
    assert not list(tmp_path.glob(".*"))


def test_what_a_file_holds_is_kept(tmp_path):
    (tmp_path / "profiler_results.yml").write_text(profile())
    old = "{layers: 1, parameters_in: 1, parameters_out: [2], mem_MB: [1e-4], "
    old += "Note: {a: '010', b: [1.5, true, x]}}"
    (file := tmp_path / "models.yml").write_bytes(f"\ufeffno: {old}\r\n".encode())
    file.chmod(0o640)
    assert run(tmp_path, "models").returncode == 0
    kept = yaml.safe_load(file.read_text())["no"]
    assert (kept["mem_MB"], kept["Note"]) == ([0.0001], {"a": "010", "b": [1.5, True, "x"]})
    assert file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", ["- a list\n", "a: {layers: [\n", "a: {}\na: {}\n", "a: {layers: 1}\n"])
def test_a_file_that_cannot_be_read_is_left_alone(tmp_path, content):
    (tmp_path / "profiler_results.yml").write_text(profile())
    (tmp_path / "models.yml").write_text(content)
    done = run(tmp_path, "models", "-f")
    assert done.returncode == 1 and done.stderr.startswith("error: models.yml:")
    assert (tmp_path / "models.yml").read_text() == content


def test_a_missing_file_is_named(tmp_path):
    for words, file in (["models"], "profiler_results.yml"), (["schedule"], "models.yml"):
        done = run(tmp_path, *words)
        assert (done.returncode, done.stdout, done.stderr) == (
            1,
            "",
            f"error: {file}: No such file or directory\n",
        )
