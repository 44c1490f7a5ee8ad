"""The pipeline from Python, and what happens when its hosts fail."""

import contextlib
import itertools
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import edgebuild
from edgebuild.errors import EdgebuildError, InputError
from edgebuild.pipelines import tensors
from tests.pipelines.models import WIDTH, one_layer_each, with_a_skip
from tests.support.project import Project, wait_until

INPUTS = np.random.default_rng(0).normal(size=(300, 1, WIDTH)).astype(np.float32)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("split"))
    project.write("edgebuild.yml", one_layer_each())
    project.add_model("m", "boards: []", with_a_skip())
    project.doit("split:m", "compile:m@host")
    return project


def stand_ins(parent=None):
    children = psutil.Process(parent).children()
    return {
        child.cmdline()[-1]: child for child in children if "edgebuild.pipelines.stand_in" in child.cmdline()
    }


def test_outputs_come_in_order_and_a_lost_host_is_named(built):
    whole = edgebuild.load(built / "build/compile/m/host")
    with edgebuild.load_pipeline(built / "build/split/m") as pipeline:
        np.testing.assert_allclose(list(pipeline.run(INPUTS)), list(map(whole, INPUTS)), atol=1e-5)
        assert list(pipeline.run([])) == []

        read = itertools.count()
        abandoned = pipeline.run(INPUTS[next(read)] for _ in INPUTS)
        next(abandoned)
        time.sleep(0.5)
        assert next(read) <= 2 + 3 * 6  # each stage holds three inputs and three outputs at most
        (output,) = pipeline.run([{"x": INPUTS[99, 0].astype(np.float64)}])
        np.testing.assert_allclose(output, whole(INPUTS[99]), atol=1e-5)

        outputs = pipeline.run([INPUTS[0], INPUTS[1][:, :5]])
        next(outputs)
        with pytest.raises(InputError, match=r"input 'x' must be float32 \[1, 128\], found float32 \[1, 5\]"):
            next(outputs)

        outputs, found = pipeline.run(INPUTS), []
        with pytest.raises(EdgebuildError, match=r"^the host b has stopped"):
            for output in outputs:
                found.append(output)
                if len(found) == 20:
                    stand_ins()["b"].kill()
        np.testing.assert_allclose(found, list(map(whole, INPUTS[: len(found)])), atol=1e-5)
    assert not stand_ins()


@pytest.mark.long
def test_a_frozen_host_ends_the_run(built):
    with edgebuild.load_pipeline(built / "build/split/m", timeout=2) as pipeline:
        stand_ins()["c"].suspend()
        with pytest.raises(EdgebuildError, match=r"^the host c has not answered"):
            list(pipeline.run(INPUTS))
    assert not stand_ins()


@pytest.mark.long
def test_a_stage_that_never_returns_ends_the_run(built, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nfrom edgebuild.platforms import library\n"
        "if sys.orig_argv[-1] == 'b':\n    library.Model.run = lambda *_: time.sleep(999)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    pipeline = edgebuild.load_pipeline(built / "build/split/m", timeout=2)
    with pipeline, pytest.raises(EdgebuildError, match=r"^the host b has stalled on one input for 2 s"):
        list(pipeline.run(INPUTS))
    assert not stand_ins()


@pytest.mark.long
def test_no_process_outlives_a_killed_application(built):
    code = "import edgebuild, sys; held = edgebuild.load_pipeline(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", code, built / "build/split/m"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as application:
        application.stdout.readline()
        hosts = list(stand_ins(application.pid).values())
        application.kill()

    def is_gone(host):
        with contextlib.suppress(psutil.NoSuchProcess):
            return host.status() == psutil.STATUS_ZOMBIE
        return True

    assert len(hosts) == 3
    wait_until(lambda: all(map(is_gone, hosts)))


def test_a_folder_without_a_split(tmp_path):
    with pytest.raises(InputError, match="run `doit split`"):
        edgebuild.load_pipeline(tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_8_bits_are_within_half_a_step_and_keep_zero(seed):
    random = np.random.default_rng(seed)
    values = (random.normal(random.normal(), 1, 50) * 10.0 ** random.integers(-30, 30)).astype(np.float32)
    values[0] = 0
    mask = np.array([0, np.finfo(np.float32).min], np.float32)
    arrays = [values, mask, np.array([1.5, -np.inf, np.nan], np.float32), np.array([2**40])]
    packed = tensors.pack(arrays, in_8_bits=True)
    found = tensors.unpack(packed, [{"dtype": array.dtype.name, "shape": array.shape} for array in arrays])
    assert len(packed[0]["data"]) == 50 and found[0][0] == 0
    assert np.abs(found[0] - values).max() <= 0.501 * np.ptp(values) / 255
    for wanted, kept in zip(arrays[1:], found[1:], strict=True):
        np.testing.assert_array_equal(kept, wanted)
