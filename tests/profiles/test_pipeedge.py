"""build/models.yml, against what PipeEdge's own converter wrote."""

import pytest
import yaml

from edgebuild.errors import InputError
from edgebuild.profiles import pipeedge
from tests.support.project import profile


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (["01"], "01"),
        (["01", "02"], "02"),
        (["03"], "03"),
        (["05"], "05"),
        (["06"], "06"),
    ],
)
def test_the_same_bytes_as_pipeedge(project, shared, cases, expected):
    def recorded(number):
        return next((shared / "formats/pipeedge/to_models").glob(f"{number}-*"))

    for number in cases:
        project.write(
            f"cases/{number}/profiler_results.yml", (recorded(number) / "profiler_results.yml").read_bytes()
        )
    output = project.doit().output
    assert (project / "build/models.yml").read_bytes() == (
        recorded(expected) / "expected.models.yml"
    ).read_bytes()
    assert ("48 != 4" in output) == (expected == "06")


def test_invalid_profiles_fail_alone(project, shared):
    for name in ("03-unknown-model-scalar-output", "07-count-mismatch", "08-empty"):
        source = shared / "formats/pipeedge/to_models" / name / "profiler_results.yml"
        project.write(f"cases/{name[:2]}/profiler_results.yml", source.read_bytes())
    result = project.doit(status=1)
    assert result.failed == {"layers:07", "layers:08"}
    assert "profiler_results.yml:3: " in result.reason("layers:07")
    assert "4 != 3" in result.reason("layers:07")
    assert "empty" in result.reason("layers:08")
    assert list(yaml.safe_load((project / "build/models.yml").read_text())) == ["tiny-cnn"]


def test_a_case_leaves_the_merged_file_when_it_breaks_or_goes(project):
    def merged():
        return sorted(yaml.safe_load((project / "build/models.yml").read_text()))

    files = [project.add_profile(name) for name in "abc"]
    project.doit()
    files[0].write_text("layers: [")
    project.doit("layers:a", status=1)
    assert not (project / "build/models.yml").exists()
    project.doit(status=1)
    assert merged() == ["b", "c"]
    assert project.doit(status=1).built == set()
    for file in files:
        file.unlink()
    assert set(project.doit().tasks) == {"models", "device_types"}
    assert merged() == []


def read(tmp_path, text, name="profiler_results.yml"):
    (tmp_path / name).write_text(text)
    return pipeedge.read_profile(str(tmp_path / name))


def test_memory_is_the_largest_measured(tmp_path):
    profiles = [read(tmp_path, profile(memory=memory)) for memory in (1.5, 7.25, 3)]
    assert pipeedge.merge_models(profiles)["net"] == {
        "layers": 2,
        "parameters_in": 6,
        "parameters_out": [4, 3],
        "mem_MB": [7.25, 2],
    }


def test_a_disagreement_names_both_files(tmp_path):
    profiles = [read(tmp_path, profile(width=4), "one.yml"), read(tmp_path, profile(width=5), "two.yml")]
    with pytest.raises(InputError, match=r"one\.yml and .*two\.yml .*layer 1 puts out 4 elements against 5"):
        pipeedge.merge_models(profiles)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory: 1.5", "memory: 1,5", r":7: memory must be a number, found '1,5'"),
        ("memory: 1.5", "memory: .nan", r":7: memory must be a number"),
        ("  memory: 1.5\n", "", r":6: .* lacks the key 'memory'"),
        ("- [3, 2]", "- [3, -2]", r":9: .* whole number"),
        ("layer: 2", "layer: 1", r"rising order"),
        ("model_name: net", "model_name: !!python/object/apply:os.getcwd []", r":4: the tag"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, profile().replace(old, new))


def test_values_are_read_as_meant(tmp_path):
    found = read(tmp_path, profile().replace("memory: 1.5", "memory: 1e-4").replace("name: net", "name: no"))
    assert yaml.safe_load(pipeedge.dump(pipeedge.merge_models([found])))["no"]["mem_MB"] == [0.0001, 2]
