"""`quantize:CASE`, its ranges, its configurations and its dump."""

import shutil

import numpy as np
import onnx
import pytest

from edgebuild import quantize as library
from edgebuild.compiler.passes.integers import float_layers
from edgebuild.formats.calibration import METHODS
from edgebuild.project.keys.quantizing import Options
from edgebuild.quantize.ranges import Observer
from tests.support.networks import mobile_net
from tests.support.project import REPOSITORY, small_tflite
from tests.support.random_onnx import OnnxModel, random_onnx, wide_onnx
from tests.support.results import board_outputs
from tests.support.runtimes import onnx_runtime_outputs
from tests.support.toolchain import Subject

DIGITS = REPOSITORY / "cases/digits"


def add_digits(project, settings, case="d"):
    project.add_model(case, f"platforms: []\n{settings}", (DIGITS / "float/digits.onnx").read_bytes())
    shutil.copy(DIGITS / "test.npz", project / "cases" / case)


def outputs(model, x):
    (scores,) = onnx_runtime_outputs(model.SerializeToString(), [x.reshape(-1, 1, 1, 8, 8)])
    return scores[:, 0]


def test_one_line_makes_int8_firmware(project):
    add_digits(project, "quantize: test.npz\ndata: test.npz\nboards: [qemu-m4]")
    assert "accuracy 98.9% to" in project.doit().output
    folder, data = project / "build/quantize/d", np.load(DIGITS / "test.npz")
    record, model = project.json("build/quantize/d/quantize.json"), onnx.load(folder / "d.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    scores = outputs(model, data["x"])
    assert record["accuracy"]["after"] == pytest.approx((scores.argmax(1) == data["y"]).mean(), abs=0.003)
    assert record["parameter_bytes"]["after"] < 0.45 * record["parameter_bytes"]["before"]
    ratios = [layer["snr_db"] for layer in record["layers"]]
    assert ratios == sorted(ratios) and 25 < ratios[0] < ratios[-1] < 60 and record["float_layers"] == []
    evaluation = project.json("build/evaluate/d/qemu-m4/evaluation.json")
    assert evaluation["accuracy"] >= 0.983 and evaluation["verification"]["max_abs_error"] == 0
    (on_board,) = board_outputs(project, "d", "qemu-m4")
    errors = np.abs(on_board - scores)  # a score that is rounded the other way moves several steps
    assert np.mean(errors > 1.01 / 256) < 0.005 and errors.max() < 0.05
    np.testing.assert_array_equal(
        outputs(library.load_network(folder, "d", postfix="_network"), data["x"]), scores
    )
    assert "conv" in project.doit("operators").output

    np.savez(project / "cases/d/few.npz", x=data["x"][:5])
    project.write("cases/d/case.yml", "platforms: []\nquantize: test.npz\ndata: few.npz\nboards: [qemu-m4]")
    assert project.doit().built == {"quantize:d", "reference:d", "evaluate:d@qemu-m4"}


@pytest.mark.long
def test_a_layer_left_in_float_is_named_and_verified(project):
    project.add_model("m", "quantize: {calibration: x.npy, keep_float: depthwise}\ndata: x.npy", mobile_net())
    np.save(project / "cases/m/x.npy", np.random.default_rng(0).normal(size=(200, 3, 13, 12)))
    assert "these layers still compute in float: 'depthwise'" in project.doit().output
    project.write("cases/m/case.yml", "quantize: {calibration: x.npy, keep_float: [depthwize]}")
    assert "did you mean 'depthwise'?" in project.doit(status=1).reason("quantize:m")


def test_what_needs_no_quantising_or_cannot_have_it(project):
    project.write("cases/defaults.yml", "quantize: true\nplatforms: []")
    project.add_model("tflite", content=small_tflite())
    add_digits(project, "", "bare")
    add_digits(project, "quantize: no", "off")
    add_digits(project, "quantize: bad.npz", "nan")
    np.savez(project / "cases/nan/bad.npz", x=np.full((3, 1, 8, 8), [[[[1.0]]], [[[2]]], [[[np.nan]]]]))
    result = project.doit(status=1)
    assert result.failed == {"quantize:bare", "quantize:nan"} and "quantize:off" not in result.tasks
    assert "quantize: {calibration: FILE}" in result.reason("quantize:bare")
    assert "bad.npz: x: sample 2 holds NaN" in result.reason("quantize:nan")
    assert "model.tflite is quantised already" in result.output
    assert (project / "build/quantize/tflite/tflite.tflite").read_bytes() == small_tflite()


@pytest.mark.long
def test_a_folder_of_samples_is_an_input_and_files_can_be_kept(project):
    add_digits(project, "quantize: {calibration: {path: samples}}\nboards: []")
    (project / "cases/d/samples").mkdir()
    for number, sample in enumerate(np.load(DIGITS / "test.npz")["x"][:3]):
        np.save(project / f"cases/d/samples/{number}.npy", sample)
        assert "quantize:d" in project.doit("quantize").built
        assert project.json("build/quantize/d/quantize.json")["samples"] == number + 1
    for variable, value in (("EDGEBUILD_SAVE_FILES", "0"), ("SIMA_AFE_SAVED_FILES", "1")):
        project.env[variable] = value
        assert ("quantize:d" in project.doit("quantize").built) == (value == "1")
    assert (project / "build/scratch/quantize/d/quantize/intermediate/simplified.onnx").exists()
    assert project.doit("quantize").built == set()


def test_a_config_file_is_used_and_the_effective_one_written(project):
    shutil.copytree(DIGITS / "float", project / "cases/d/models")
    model = library.ModelConfig("net", model_path="models/digits.onnx", other={"batch": {"sizes": (1, 2)}})
    optimization = library.OptimizationConfig.create(
        "percentile", asymmetry=False, samples=7, percentile=99.9
    )
    library.write_configs(project / "cases/d/net.yaml", library.Configs(model, optimization))
    project.write(
        "cases/d/case.yml", f"config: net.yaml\nquantize: {{calibration: {DIGITS}/test.npz, samples: 9}}"
    )
    assert "kept but not applied: batch" in project.doit("quantize").output
    record = project.json("build/quantize/d/quantize.json")
    assert [record[key] for key in ("method", "percentile", "asymmetry", "samples")] == [
        "percentile",
        99.9,
        False,
        9,
    ]
    written = library.read_configs(project / "build/quantize/d/net.yaml")
    assert (written.model.input_shapes, written.model.other) == ([[1, 1, 8, 8]], {"batch": {"sizes": [1, 2]}})
    assert written.optimization.settings().items() >= {**optimization.settings(), "samples": 9}.items()
    stored = onnx.load(project / "build/quantize/d/net.onnx").graph.initializer
    assert not any(
        onnx.numpy_helper.to_array(tensor).any() for tensor in stored if tensor.name.endswith("zero_point")
    )


def observed(batches, **options):
    observer = Observer(Options(**options))
    for batch in batches:
        observer.see(batch)
    return observer.range()


def test_each_method_against_its_definition():
    random = np.random.default_rng(0)
    batches = [random.laplace(1, 0.1 * 1.06**number, 20_000) for number in range(40)]
    values = np.concatenate(batches)
    assert observed(batches, method="min_max") == (values.min(), values.max())
    averages = np.mean([[min(batch.min(), 0), batch.max()] for batch in batches], 0)
    assert observed(batches, method="moving_average") == pytest.approx(averages)
    assert observed(batches, method="percentile", percentile=99.9) == pytest.approx(
        np.percentile(values, [0.1, 99.9]), abs=0.02
    )

    def error(low, high):
        step = (high - low) / 255
        return np.mean((np.rint(values.clip(low, high) / step) * step - values) ** 2)

    shares = np.linspace(0.4, 1, 7)
    least = min(error(values.min() * a, values.max() * b) for a in shares for b in shares)
    assert error(*observed(batches, method="mse")) < 1.02 * least < error(values.min(), values.max())
    assert observed([np.append(values, 40)], method="entropy")[1] < 20


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 300))]
)
def test_random_graphs_are_quantised_and_verified(tmp_path, seed):
    real = Subject(tmp_path, (random_onnx if seed & 4 else wide_onnx)(7000 + seed), 8)
    options = Options(METHODS[seed % 5], asymmetry=bool(seed & 1), per_channel=bool(seed & 2))
    rows = (row if len(row) > 1 else row[0] for row in zip(*real.samples.inputs, strict=True))
    subject = Subject(tmp_path, library.quantize(real.path, rows, options).model.SerializeToString(), 8)
    if seed % 3:
        subject.sanitized()
    else:
        subject.compiled()


def test_upsampling_and_normalising_stay_integer(tmp_path):
    m = OnnxModel()
    x = m.op(
        "Relu",
        m.op("ConvTranspose", m.input([1, 4, 5, 5]), m.weights(4, 6, 3, 3), m.weights(6), strides=[2, 2]),
    )
    x = m.op("BatchNormalization", x, *(m.constant(m.random.uniform(0.5, 1.5, 6)) for _ in range(4)))
    x = m.op("Conv", m.op("Mul", x, m.op("HardSigmoid", x)), m.weights(6, 6, 1, 1))
    x = m.op("Resize", m.op("Pad", x, m.constant([0, 0, 1, 1] * 2, np.int64)), "", m.constant([1, 1, 2, 2]))
    real = Subject(tmp_path, m.serialize(m.op("Conv", x, m.weights(2, 6, 3, 3))), 8)
    subject = Subject(
        tmp_path, library.quantize(real.path, real.samples.inputs[0]).model.SerializeToString(), 8
    )
    assert float_layers(subject.graph) == []
    subject.on_board("qemu-m4", exact=True)
    subject.compiled(exact=True)
    assert (
        np.abs(subject.samples.outputs[0] - real.samples.outputs[0]).max()
        < 0.06 * np.abs(real.samples.outputs[0]).max()
    )
