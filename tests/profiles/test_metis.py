"""`metis:CASE`, against what Metis's own loader returned."""

import json
import shutil

import pytest
import yaml

from edgebuild.errors import InputError
from edgebuild.profiles import metis


def metis_profile(scale=1, activations=None):
    parameters = {"parameters_per_layer_bytes": [10, 20, 30], "activation_parameters_bytes": activations}
    times = {"forward_backward_time_ms": 70 * scale, "batch_generator_time_ms": 1, "optimizer_time_ms": scale}
    return json.dumps(
        {
            "model": {"model_name": "gpt", "parameters": parameters},
            "execution_time": {**times, "layer_compute_total_ms": [10 * scale, 20 * scale, 30 * scale]},
            "execution_memory": {"layer_memory_total_mb": [100, 100 * scale, 100]},
        }
    )


def test_the_recorded_cases(project, shared):
    def result(case):
        return project.json(f"build/metis/{case}/profile.json")

    source = shared / "formats/metis"
    for folder in source.glob("*/input"):
        shutil.copytree(folder, project / "cases" / folder.parent.name)
    done = project.doit(status=1)
    assert done.failed == {"metis:error-no-forward-backward-time"}
    assert "A100_tp1_bs1.json: lacks the key execution_time.forward_backward_time_ms" in done.output
    expected = json.loads((source / "synthetic-two-types/expected.json").read_text())
    assert json.dumps(result("synthetic-two-types")) == json.dumps(expected)
    assert result("quirk-hyphen-type")["device_types"] == ["A100-80G"]
    assert result("quirk-underscore-type")["device_types"] == ["RTX_3090", "RTX_4090"]
    assert list(result("quirk-tp-inside-type")["profile_data"]["DeviceType.etp4"]) == ["tp1_bs1"]
    assert result("quirk-stray-json")["device_types"] == ["T4"]
    assert "quirk-stray-json/notes.json is passed over" in done.output
    assert (
        "synthetic-two-types is left out of models.yml and device_types.yml; it lacks activation"
        in done.output
    )
    assert yaml.safe_load((project / "build/models.yml").read_text()) == {}


def test_activation_sizes_feed_the_merged_files_and_a_schedule(project):
    project.write("edgebuild.yml", "device_types: {T4: {mem_MB: 350, bw_Mbps: 1000}}\nhosts: {T4: [a, b]}")
    project.write("cases/gpt/DeviceType.T4_tp2_bs2.json", metis_profile(9, [8, 8, 8]))
    project.write("cases/gpt/DeviceType.T4_tp1_bs2.json", metis_profile())
    assert "lack activation sizes" in project.doit(status=1).reason("schedule:gpt")
    project.write("cases/gpt/DeviceType.T4_tp1_bs2.json", metis_profile(1, [800, 1600, 80]))
    project.write("cases/gpt/DeviceType.T4_tp1_bs4.json", metis_profile(2, [1600, 3200, 160]))
    assert "scheduled as torch.float32 with batch size 2" in project.doit().output
    assert yaml.safe_load((project / "build/models.yml").read_text())["gpt"] == {
        "layers": 3,
        "parameters_in": 0,
        "parameters_out": [100, 200, 10],
        "mem_MB": [100, 200, 100],
    }
    timings = yaml.safe_load((project / "build/device_types.yml").read_text())["T4"]["model_profiles"]["gpt"]
    assert [timing["time_s"] for timing in timings] == [[0.01, 0.02, 0.03], [0.02, 0.04, 0.06]]
    assert (project / "build/schedule/gpt/schedule.yml").read_text() == "- a: [1, 2]\n- b: [3, 3]\n"


def test_the_order_of_the_listing_does_not_matter(tmp_path):
    paths = [tmp_path / f"DeviceType.{name}_tp1_bs1.json" for name in ("A", "B", "C")]
    for scale, path in enumerate(paths, start=1):
        path.write_text(metis_profile(scale))
    found = metis.loader_result(metis.read_profiles(map(str, reversed(paths))))
    assert (found["device_types"], found["profile_data"]["model"]["optimizer_time"]) == (["A", "B", "C"], 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"optimizer_time_ms": 1',
            '"optimizer_time_ms": "1"',
            "optimizer_time_ms must be a number .* found '1'",
        ),
        ('"optimizer_time_ms": 1', '"optimizer_time_ms": NaN', "optimizer_time_ms must be a number"),
        ("[100, 100, 100]", "[100]", "layer_memory_total_mb has 1 entries and .* has 3"),
        ('"execution_memory"', '"memory"', "lacks the key execution_memory.layer_memory_total_mb"),
        ("}}", "}", ":1: not valid JSON"),
    ],
)
def test_a_bad_profile_is_refused_by_name(tmp_path, old, new, message):
    (path := tmp_path / "DeviceType.A_tp1_bs1.json").write_text(metis_profile().replace(old, new))
    with pytest.raises(InputError, match=rf"A_tp1_bs1\.json.*{message}"):
        metis.read_profiles([str(path)])
