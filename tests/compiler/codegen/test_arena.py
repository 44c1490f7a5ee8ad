"""The planner: never an overlap that a kernel forbids, and below the sum of live tensors."""

import itertools
import math
import random

import pytest

from edgebuild.compiler.codegen import arena
from edgebuild.compiler.codegen.kernel import IN_PLACE, NEVER, Overlap
from edgebuild.compiler.codegen.program import generate
from edgebuild.compiler.load import load_model
from tests.support.random_tflite import RandomModel


def random_problem(seed, count):
    chance = random.Random(seed)
    buffers = [
        arena.Buffer(4 * chance.randint(1, 4), step, step + chance.choice([1, 1, 2, 3]))
        for step in range(count)
    ]
    overlaps = {
        (output, source): chance.choice([IN_PLACE, NEVER, Overlap(-math.inf, chance.randint(-10, 4))])
        for source, output in itertools.combinations(buffers, 2)
        if source.last == output.first
    }
    return buffers, overlaps


def is_valid(offsets, overlaps):
    for source, output in itertools.combinations(sorted(offsets, key=lambda buffer: buffer.first), 2):
        distance = offsets[output] - offsets[source]
        least, most = overlaps.get((output, source), NEVER)
        if (
            source.last >= output.first
            and -output.size < distance < source.size
            and not least <= distance <= most
        ):
            return False
    return True


@pytest.mark.parametrize("seed", range(20))
def test_plans_are_valid_and_aligned(seed):
    buffers, overlaps = random_problem(seed, 30)
    offsets = arena.plan(buffers, overlaps)
    assert is_valid(offsets, overlaps)
    assert all(offsets[buffer] % 4 == 0 and offsets[buffer] >= 0 for buffer in buffers)


def test_small_plans_are_close_to_brute_force():
    ratios = []
    for seed in range(25):
        buffers, overlaps = random_problem(seed, 4)
        every = (
            dict(zip(buffers, places, strict=True)) for places in itertools.product(range(0, 52, 4), repeat=4)
        )
        best = min(arena.extent(offsets) for offsets in every if is_valid(offsets, overlaps))
        ratios.append(arena.extent(arena.plan(buffers, overlaps)) / best)
    assert min(ratios) == 1
    assert sum(ratios) / len(ratios) < 1.02


@pytest.mark.parametrize(("layers", "tensors"), [("separable", 1), ("residual", 2), ("reshaped", 1)])
def test_tensors_share_memory(tmp_path, layers, tensors):
    model = RandomModel(3)
    x = y = model.input((1, 48, 48, 16))
    same = {"padding": 0, "strideH": 1, "strideW": 1}
    for _ in range(2):
        if layers == "separable":
            y = model.layer("DEPTHWISE_CONV_2D", y, (1, 3, 3, 16), 3, x.shape, depthMultiplier=1, **same)
        if layers == "reshaped":
            y = model.reshape(model.reshape(y, (1, 48 * 48 * 16)), x.shape)
        y = model.layer("CONV_2D", y, (16, *[1 if layers == "separable" else 3] * 2, 16), 0, x.shape, **same)
    (tmp_path / "m.tflite").write_bytes(model.serialize(model.add(x, y) if layers == "residual" else y))
    assert (
        generate(load_model(tmp_path / "m.tflite"), "m", "cortex-m4").arena_bytes
        < (tensors + 0.1) * 48 * 48 * 16
    )
