"""Steps on a real Dask scheduler and workers, each in a folder of its own."""

import os
import random

import numpy as np
import pytest

from edgebuild.engine.cluster import blobs
from edgebuild.scaffold import init_project
from tests.metrics.test_builds import add_own_functions
from tests.support.project import profile
from tests.support.random_onnx import small_onnx
from tests.support.services import HOST, Dask, Meter
from tests.support.toolchain import installed_board

COPIER = """#!/bin/sh
echo "reading $1"
cat "$1" "$(dirname "$1")"/*.bin > "$2/copy" 2>/dev/null
echo spoilt >> "$1.note"; mkdir "$2/bin"; cp "$0" "$2/bin/tool"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("cluster"))
    try:
        for name in ("one", "two"):
            dask.add_worker(name)
        dask.wait_for("one", "two")
        yield dask
    finally:
        dask.stop()


def on(cluster):
    return f"cluster={cluster.address}"


def add_copier(project, command="./copier"):
    project.write("copier", COPIER).chmod(0o755)
    project.write(
        "edgebuild.yml",
        f"platforms:\n  npu: {{command: ['{command}', '{{model}}', '{{out}}'], outputs: copy}}",
    )


@pytest.mark.long
def test_the_samples_equal_a_local_builds(project, cluster, tmp_path):
    installed_board("qemu-m4")
    init_project(project.folder)
    local = project.clone("local")
    first = local.doit()
    expected = first.built | first.cached
    project.env["EDGEBUILD_CACHE"] = str(tmp_path / "cache")
    result = project.doit(on(cluster))
    assert (result.built | result.cached, result.warnings) == (expected, [])
    assert project.outputs() == local.outputs()

    places = {name: project.worker_of(name) for name in result.built}
    assert {name for name in places if not places[name]} == {
        f"evaluate:digits/{x}@host" for x in ("float", "int8")
    }
    assert set(places.values()) == {None, "one", "two"}
    assert "arm-none-eabi-gcc" in (project / "build/logs/firmware/digits/int8/qemu-m4.log").read_text()
    assert project.doit().built == set()
    assert project.clone("from the cache").doit().cached == expected


@pytest.mark.long
def test_inputs_wherever_they_lie(project, cluster, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32))
    (tmp_path / "m.onnx").write_bytes(small_onnx())
    project.write("cases/defaults.yml", "boards: []\nplatforms: []")
    project.add_model_with_weights("weights", "")
    project.write("cases/up/case.yml", "model: ../../../m.onnx\nquantize: ../../../data.npz")
    project.write(
        "cases/far/case.yml", f"model: {project / 'cases/weights/m.onnx'}\ndata: {tmp_path}/data.npz"
    )
    project.write("cases/quoted/case.yml", f"model: {tmp_path}/m.onnx\nquantize: ../../../data.npz")
    for number in range(3):
        (project / f"cases/folder/samples/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(project / f"cases/folder/samples/{number % 2}/{number} é.npy", np.full(4, number, np.float32))
    project.add_model("folder", "data: samples", small_onnx())
    local = project.clone("local")
    expected = local.doit().built

    result = project.doit(on(cluster))
    assert result.built == expected and project.outputs() == local.outputs()
    assert [name for name in expected if not project.worker_of(name)] == ["quantize:quoted"]
    assert "1 step ran here and not on the cluster; first quantize:quoted" in result.warnings[0]
    project.write("cases/weights/w.bin", bytes(64))
    assert project.doit(on(cluster)).built == {
        f"{x}:{y}" for x in ("inspect", "reference") for y in ("weights", "far")
    }


def test_failures_read_as_they_do_here(project, cluster, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(b"no model")
    project.write("cases/far/case.yml", f"model: {tmp_path}/bad.onnx")
    project.add_model_with_weights("lost", "")
    (project / "cases/lost/w.bin").unlink()
    project.write("cases/profile/profiler_results.yml", profile().replace("layers: 2", "layers: 3"))
    project.write("slow", "#!/bin/sh\necho started\nsleep 600").chmod(0o755)
    project.write(
        "edgebuild.yml", "platforms:\n  slow: {command: [./slow, '{out}'], outputs: x, timeout: 2 s}"
    )
    project.add_model("slow", "platforms: [slow]\nboards: []")
    here, there = project.doit(status=1), project.doit(on(cluster), status=1)
    assert (
        there.failed == here.failed == {"inspect:far", "inspect:lost", "layers:profile", "compile:slow@slow"}
    )
    for name in here.failed:
        assert there.reason(name) == here.reason(name) and project.worker_of(name)
    assert "started" in (project / "build/logs/compile/slow/slow.log").read_text()


def test_an_outside_compiler_travels_and_sees_no_file_of_the_project(project, cluster):
    add_copier(project)
    project.add_model_with_weights("a", "platforms: [npu]\nboards: []")
    project.env["EDGEBUILD_SAVE_FILES"] = "1"
    project.doit(on(cluster))
    model, folder = project / "cases/a/m.onnx", project / "build/compile/a/npu"
    assert (folder / "copy").read_bytes() == model.read_bytes() + (project / "cases/a/w.bin").read_bytes()
    assert os.access(folder / "bin/tool", os.X_OK) and not (project / "cases/a/m.onnx.note").exists()
    assert project.doit(on(cluster)).built == set()
    project.write("cases/a/w.bin", bytes(64))
    assert project.doit().reason("compile:a@npu") == "cases/a/w.bin changed"


@pytest.mark.long
def test_each_file_travels_once_for_each_worker(project, cluster):
    size = 9 * 2**20
    add_copier(project)
    project.write("m.tflite", os.urandom(size))
    for number in range(8):
        project.write(f"cases/c{number}/case.yml", "model: ../../m.tflite\nplatforms: [npu]\nboards: []")
    meter = Meter(cluster.port)
    try:
        project.doit(f"cluster={HOST}:{meter.port}")
        workers = {project.worker_of(f"compile:c{number}@npu") for number in range(8)}
        assert meter.up // size == len(workers) == 2 and meter.down // size == 1
        project.doit("-a", f"cluster={HOST}:{meter.port}")
        assert meter.up // size == 2

        for file in cluster.machine("one").folder.glob("here/**/files/*"):
            file.write_bytes(b"rotten")
        project.doit("-a", f"cluster={HOST}:{meter.port}")
    finally:
        meter.close()
    for number in range(8):
        assert (project / f"build/compile/c{number}/npu/copy").read_bytes() == (
            project / "m.tflite"
        ).read_bytes()


def test_the_cluster_is_kept_busy_whatever_n_says(project, cluster, tmp_path):
    """Each of the two steps ends only once the other has begun."""
    meet = (
        f'touch "{tmp_path}/at $2"\nuntil [ "$(ls "{tmp_path}" | grep -c "^at ")" = 2 ]; do sleep 0.05; done'
    )
    project.write("meet", f'#!/bin/sh\n{meet}\necho > "$1/x"').chmod(0o755)
    command = "[./meet, '{out}', '{name}'], outputs: x, timeout: 60 s"
    project.write("edgebuild.yml", f"cluster: {cluster.address}\nplatforms:\n  npu: {{command: {command}}}")
    for name in "ab":
        project.add_model(name, "platforms: [npu]\nboards: []")
    project.doit("-n", "1")
    assert {project.worker_of(f"compile:{name}@npu") for name in "ab"} == {"one", "two"}
    project.doit("-a", "cluster=off")
    assert project.worker_of("compile:a@npu") is None


def test_no_step_starts_after_a_failure_if_that_is_asked_for(project, cluster):
    for number in range(30):
        project.write(f"cases/c{number}/profiler_results.yml", profile().replace("layers: 2", "layers: 3"))
    assert 0 < len(project.doit("--no-continue", on(cluster), status=1).failed) < 30


def test_a_model_cannot_have_other_files_sent(project, cluster):
    secret = project.write("secret", os.urandom(64)).read_bytes()
    model = project.add_model_with_weights("a", "boards: []\nplatforms: []")
    (project / "cases/a/w.bin").unlink()
    (project / "cases/a/w.bin").symlink_to(project / "secret")
    assert project.doit(on(cluster), status=1).failed == project.doit(status=1).failed
    stored = [
        file.read_bytes()
        for machine in cluster.machines.values()
        for file in machine.folder.glob("here/**/files/*")
    ]
    assert model.read_bytes() in stored and secret not in stored


@pytest.mark.parametrize("seed", range(5))
def test_files_of_any_size_arrive_whole(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(blobs, "BATCH_BYTES", 64)
    choose = random.Random(seed)
    sender, receiver = blobs.Blobs(str(tmp_path / "from")), blobs.Blobs(str(tmp_path / "to"))
    contents = {}
    for size in (0, 64, 128, *choose.sample(range(300), 20)):
        (tmp_path / "file").write_bytes(content := choose.randbytes(size))
        contents[sender.take(str(tmp_path / "file"))] = content
    for spans in blobs.batches({digest: len(content) for digest, content in contents.items()}):
        data = blobs.read(spans, sender.path)
        assert len(data) <= 64
        receiver.accept(spans, data, "me")
    assert {file.name: file.read_bytes() for file in (tmp_path / "to").iterdir()} == contents
    with pytest.raises(blobs.CorruptError):
        receiver.accept([("0" * 32, 1, 0, 1)], b"x", "me")

    old = [digest for digest, content in contents.items() if content][:5]
    for age, digest in enumerate(old):
        os.utime(receiver.path(digest), (age, age))
    receiver.trim(sum(map(len, contents.values())) - 1, 60)
    assert set(contents) - set(os.listdir(tmp_path / "to")) == {old[0]}
    receiver.trim(0, 60)
    assert set(contents) - set(os.listdir(tmp_path / "to")) == set(old)


@pytest.mark.long
def test_the_users_functions_travel_with_their_steps(project, cluster):
    add_own_functions(project)
    project.write("cases/defaults.yml", f"platforms: []\nboards: [{installed_board('qemu-m4').name}]")
    local = project.clone("local")
    local.doit()
    project.doit(on(cluster))
    assert project.worker_of("reference:own") and project.worker_of("evaluate:own@qemu-m4")
    metrics = [one.json("build/evaluate/own/qemu-m4/evaluation.json")["metrics"] for one in (project, local)]
    assert metrics[0] == metrics[1] and "miss" in metrics[0]
