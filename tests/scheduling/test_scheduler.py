"""The scheduler against brute force, and what it says when it cannot finish or nothing fits."""

import math

import pytest

from edgebuild.errors import InputError
from edgebuild.scheduling import result, solver
from edgebuild.scheduling.request import Catalogue, Request
from tests.support.scheduling import Files, random_files


def schedule(files, time_limit=60):
    request = Request("m", "torch.float32", files.batch, files.buffers_in, files.buffers_out, time_limit)
    return result.schedule(Catalogue(files.models, files.types, files.hosts).problem(request, []), request)


def agrees_with_brute_force(seed):
    files = random_files(seed)
    best = files.brute_force()
    if best == math.inf:
        with pytest.raises(result.NoScheduleError, match="no schedule exists"):
            schedule(files)
        return False
    record = schedule(files)
    assert record["optimal"], seed
    assert files.judge(result.pipeedge_schedule(record)) == pytest.approx(best, rel=1e-12), seed
    slowest = max(max(stage["compute_s"], stage["transfer_s"]) for stage in record["stages"])
    assert record["bottleneck_s"] == record["lower_bound_s"] == pytest.approx(slowest) == pytest.approx(best)
    return True


@pytest.mark.parametrize("start", range(0, 1000, 250))
def test_it_equals_brute_force(start):
    feasible = sum(map(agrees_with_brute_force, range(start, start + 250)))
    assert 125 < feasible < 245


def test_narrow_searches_and_the_best_prices_do_not_change_the_answer(monkeypatch):
    monkeypatch.setattr(solver, "FEW_STATES", 0)
    monkeypatch.setattr(solver, "WIDTHS", (1, 2, 1000))
    assert sum(map(agrees_with_brute_force, range(1000, 1200))) > 100


def test_cut_short_it_returns_a_schedule_and_a_true_bound():
    unproven = 0
    for seed in range(1, 9):
        files = random_files(seed, 40, [1] * 12)
        best, hurried = schedule(files), schedule(files, 1e-9)
        assert best["optimal"] and not result.caveat(best)
        assert hurried["lower_bound_s"] <= best["bottleneck_s"] <= hurried["bottleneck_s"]
        assert files.judge(result.pipeedge_schedule(hurried)) == pytest.approx(hurried["bottleneck_s"])
        if not hurried["optimal"]:
            unproven += 1
            assert "not proven optimal" in result.caveat(hurried)
            assert "not proven optimal" in result.headline(hurried)
    assert unproven


def test_more_states_than_a_machine_word_counts():
    files = random_files(1, 80, [1] * 70)
    record = schedule(files, 1e-9)
    assert files.judge(result.pipeedge_schedule(record)) == pytest.approx(record["bottleneck_s"])


def plain(memory, hosts=2, capacity=100, bandwidth=1000):
    layers = len(memory)
    model = {"layers": layers, "parameters_in": 2**15, "parameters_out": [2**15] * layers, "mem_MB": memory}
    timing = {"dtype": "torch.float32", "batch_size": 8, "time_s": [1] * layers}
    kind = {"mem_MB": capacity, "bw_Mbps": bandwidth, "model_profiles": {"m": [timing]}}
    return Files({"m": model}, {"pi": kind}, {"pi": [f"pi-{number}" for number in range(hosts)]})


def test_the_figures_of_each_stage():
    record = schedule(plain([10, 20, 30, 40], bandwidth=8))
    assert [list(stage.values()) for stage in record["stages"]] == [
        ["pi-0", "pi", [1, 2], 2.0, 1.0, 2**20, 34.0, 100, 4.0],
        ["pi-1", "pi", [3, 4], 2.0, 0.0, 0, 76.0, 100, 4.0],
    ]
    assert (record["throughput"], record["latency_s"], record["idle_hosts"]) == (4.0, 5.0, [])
    assert schedule(plain([1, 1], 3, bandwidth=1))["idle_hosts"] == ["pi-1", "pi-2"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            plain([10, 95, 10], 3),
            "layer 2 needs at least 101 MB .* the 100 MB of the largest device type, pi",
        ),
        (
            plain([40] * 6),
            "memory runs out at layer 5 of 6: the layers take 240 MB .* 2 hosts adds up to 200",
        ),
        (plain([60, 60], bandwidth=0), "bw_Mbps of pi is 0"),
        (plain([1], hosts=0), "no host has times for 'm'"),
        (plain([]), "has no layers"),
        (plain([0] * 5000), "5000 layers on 1 device types are over the limit"),
    ],
)
def test_what_is_in_the_way_is_named(files, message):
    with pytest.raises(InputError, match=message):
        schedule(files)
