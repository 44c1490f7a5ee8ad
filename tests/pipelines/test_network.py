"""A pipeline and a build on a cluster in three network namespaces, with TLS."""

import itertools
import platform
import time

import pytest

from tests.pipelines.models import dense
from tests.support.namespaces import Network
from tests.support.project import wait_until
from tests.support.random_onnx import OnnxModel
from tests.support.services import Dask, tls_variables

pytestmark = pytest.mark.long

PLATFORM = {"x86_64": "linux-x86_64", "aarch64": "linux-arm64"}.get(platform.machine())
ROWS, WIDE, NARROW = 512, 512, 16
CASE = "platforms: []\nboards: []\ntrials: 3\n"


@pytest.fixture
def network():
    made = Network("scheduler", "a", "b")
    yield made
    made.close()


@pytest.fixture
def cluster(project, network, tmp_path):
    variables = tls_variables(tmp_path)
    dask = Dask(tmp_path / "cluster", "tls", variables, network)
    try:
        for name in "ab":
            dask.add_worker(name)
        dask.wait_for("a", "b")
        project.env.update(variables)
        project.prefix = network.entering("scheduler")
        yield dask
    finally:
        dask.stop()


def hourglass():
    """Its work is halved at a wide tensor. The only narrow one comes earlier."""
    m = OnnxModel()
    x = m.input([ROWS, NARROW], "x")
    widths = [NARROW, WIDE, WIDE, WIDE, NARROW, *[WIDE] * 7, NARROW]
    for inputs, outputs in itertools.pairwise(widths):
        x = dense(m, x, inputs, outputs)
    return m.serialize(x)


def configure(project, cluster, mbps, hosts="a, b"):
    project.write(
        "edgebuild.yml",
        f"cluster: {{address: '{cluster.address}', wait: 5 s}}\nhosts: {{box: [{hosts}]}}\n"
        f"device_types: {{box: {{mem_MB: 500, bw_Mbps: {mbps}, profile_on: {PLATFORM}}}}}",
    )


def stages_on(cluster, name):
    return list(cluster.machines[name].folder.glob("here/**/pipeline-*"))


def fail_meanwhile(project, cluster, harm):
    """Returns the reason for which the pipeline failed, and the seconds that this took after the harm."""
    running = project.start("pipeline:m")
    wait_until(lambda: stages_on(cluster, "a") and stages_on(cluster, "b"))
    time.sleep(2)
    harm()
    harmed = time.monotonic()
    return project.finish(running, 1).reason("pipeline:m"), time.monotonic() - harmed


def test_a_slow_link_a_cut_link_and_a_killed_worker(project, network, cluster):
    configure(project, cluster, 100_000)
    project.add_model("m", CASE, hourglass())
    project.doit("pipeline:m")
    profile = project.json(f"build/profile/m/{PLATFORM}/profile.json")
    fast = project.json("build/pipeline/m/pipeline.json")
    assert profile["host"] == "a" and project.worker_of("split:m@b") in ("a", "b")
    assert fast["stages"][0]["transfer_bytes"] == 4 * ROWS * WIDE and fast["verification"]["passed"]

    # So slow that even the narrow tensor takes nearly as long as the whole model.
    bits_per_second = 8 * 4 * ROWS * NARROW / (0.92 * sum(layer["time"] for layer in profile["profile_data"]))
    network.slow_down("a", bits_per_second)
    configure(project, cluster, round(bits_per_second / 2**20, 3))
    project.doit("split:m")
    print(project.doit("pipeline:m").output)
    slow = project.json("build/pipeline/m/pipeline.json")
    assert slow["stages"][0]["transfer_bytes"] == 4 * ROWS * NARROW
    assert 0.75 < slow["measured_throughput"] / slow["predicted_throughput"] < 1.25
    network.speed_up("a")

    project.write("cases/m/case.yml", CASE + "pipeline: {duration: 2 min, timeout: 4 s}")
    project.doit("split:m")
    reason, seconds = fail_meanwhile(project, cluster, lambda: network.cut("a", "b"))
    assert reason.startswith("on the host a: its link to b is cut") and seconds < 4 + 5
    assert not stages_on(cluster, "a") and not stages_on(cluster, "b")
    network.mend("a", "b")

    reason, seconds = fail_meanwhile(project, cluster, cluster.machines["b"].stop_all)
    assert reason.startswith("the host b has stopped") and seconds < 4 + 5
    assert not stages_on(cluster, "a") and not project.processes()
    assert "has no worker named 'b'" in project.doit("pipeline:m", status=1).reason("pipeline:m")

    cluster.add_worker("b")
    cluster.wait_for("b")
    for number in range(4):
        project.add_model(f"n{number}", "boards: []\nschedule: no", hourglass())
    building = project.start("compile")
    wait_until(lambda: list(cluster.machines["b"].folder.glob("here/**/step-*")))
    cluster.machines["b"].stop_all()
    assert {f"compile:n{number}@host" for number in range(4)} <= project.finish(building, 0).built
    assert {project.worker_of(f"compile:n{number}@host") for number in range(4)} == {"a"}
