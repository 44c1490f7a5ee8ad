"""Damaged models end in one of our errors: no crash, no hang, no huge allocation."""

import random
import signal

import pytest

from edgebuild.compiler.load import load_model
from edgebuild.errors import InputError
from tests.support import tflite_layers
from tests.support.limits import bounded
from tests.support.project import REPOSITORY
from tests.support.random_onnx import wide_onnx
from tests.support.random_structure import random_structure

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))]


def refusals(path, contents, seed, rounds):
    chance, refused = random.Random(seed), 0
    with bounded():
        for content in contents:
            for attempt in range(rounds):
                damaged = bytearray(
                    content[: chance.randrange(1, len(content))] if attempt % 20 == 0 else content
                )
                for _ in range(chance.choice([1, 1, 3])):
                    damaged[chance.randrange(len(damaged))] = chance.choice(
                        [0, 1, 2, 9, 127, 255, chance.randrange(256)]
                    )
                path.write_bytes(damaged)
                signal.alarm(60)
                try:
                    load_model(path)
                except InputError:
                    refused += 1
    return refused / rounds / len(contents)


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_the_tflite_reader(tmp_path, seed):
    contents = [
        tflite_layers.layer(kind, seed, "float32" if seed % 3 == 2 else "int8") for kind in tflite_layers.BOTH
    ]
    contents.append((REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes())
    assert 0.2 < refusals(tmp_path / "m.tflite", contents, seed, 200 if seed else 30) < 0.95


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.long
def test_the_tflite_reader_on_subgraphs(tmp_path, seed):
    contents = [random_structure(3 * seed + number, ("int8", "float32")[number % 2]) for number in range(3)]
    assert 0.05 < refusals(tmp_path / "m.tflite", contents, seed, 300 if seed else 20) < 0.95


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_the_onnx_reader(tmp_path, seed):
    contents = [wide_onnx(10 * seed + number) for number in range(6)]
    assert 0.05 < refusals(tmp_path / "m.onnx", contents, seed, 200 if seed else 30) < 0.95
