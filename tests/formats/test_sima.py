"""SiMa's configuration files."""

import json
from dataclasses import replace

import pytest
import yaml

from edgebuild import quantize as library
from edgebuild.errors import InputError


@pytest.mark.parametrize("name", ["resnet50", "stereo_depth"])
def test_simas_files_round_trip(shared, tmp_path, name):
    configs = library.read_configs(shared / f"formats/sima/{name}.yaml")
    library.write_configs(tmp_path / "copy.yaml", configs)
    expected = json.loads((shared / f"formats/sima/{name}.expected.json").read_text())["content"]
    assert yaml.safe_load((tmp_path / "copy.yaml").read_text()) == expected
    assert library.read_configs(tmp_path / "copy.yaml") == configs


def test_any_configuration_equals_its_copy_and_none_runs_code(tmp_path):
    model = library.ModelConfig(
        "no", input_names=("1e3", "null"), input_shapes=[(1, 2), (3,)], other={"x": None}
    )
    optimization = library.OptimizationConfig.create(keep_float=("a",), bins=512)
    optimization = replace(
        optimization, compression_configs=library.CompressionConfig({"rate": "010", "on": 1e-5})
    )
    library.write_configs(path := tmp_path / "c.yaml", configs := library.Configs(model, optimization))
    assert library.read_configs(path) == configs
    path.write_text("Model Configurations:\n  name: !!python/object/apply:os.getcwd []\n")
    with pytest.raises(InputError, match=r"c\.yaml:2: the tag"):
        library.read_configs(path)
