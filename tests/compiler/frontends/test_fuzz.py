"""Damaged models and serial lines end in one of our errors: no crash, no hang, no huge allocation."""

import contextlib
import random
import signal
import tracemalloc
import zlib

import pytest

from edgebuild.boards.protocol import Device
from edgebuild.compiler.load import load_model
from edgebuild.errors import DeviceError, InputError
from tests.support import tflite_layers
from tests.support.project import REPOSITORY
from tests.support.random_onnx import wide_onnx

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))]


@contextlib.contextmanager
def bounded():
    def give_up(*_):
        raise TimeoutError("it hangs")

    before = signal.signal(signal.SIGALRM, give_up)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
        tracemalloc.stop()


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


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tflite_reader(tmp_path, seed):
    contents = [
        tflite_layers.layer(kind, seed, "float32" if seed % 3 == 2 else "int8") for kind in tflite_layers.BOTH
    ]
    contents.append((REPOSITORY / "cases/digits/int8/digits.tflite").read_bytes())
    assert 0.2 < refusals(tmp_path / "m.tflite", contents, seed, 200 if seed else 30) < 0.95


@pytest.mark.parametrize("seed", SEEDS)
def test_the_onnx_reader(tmp_path, seed):
    contents = [wide_onnx(10 * seed + number) for number in range(6)]
    assert 0.05 < refusals(tmp_path / "m.onnx", contents, seed, 200 if seed else 30) < 0.95


class Babbler:
    """Answers as firmware would, and then damages some lines, before or after their checksum is taken."""

    def __init__(self, chance):
        self._chance, self._lines = chance, []

    def send(self, line):
        command, _, number = line.partition(" ")
        answers = {
            "h": [f"hello: {number}, image: 1"],
            "t": [f"trial: {number}, usec: 5, ret: 0", "instructions: 400, stack: 8"],
            "o": ["output: 00ff", "output: 7f"],
        }
        signed = (
            f"{each} *{zlib.crc32(each.encode())}"
            for each in map(self._damaged, [*answers.get(command, []), "ok"])
        )
        self._lines += map(self._damaged, signed)

    def _damaged(self, line):
        if self._chance.random() > 0.06:
            return line
        at = self._chance.randrange(len(line) + 1)
        junk = self._chance.choice(
            ["", "9" * 5000, "\u0663", "\0", " *", "-", "ok", "hello: " * 500, "start >", "error: "]
        )
        return line[:at] + junk + line[at + self._chance.randrange(3) :]

    def read_line(self, _deadline):
        if not self._lines:
            raise self._chance.choice([TimeoutError, TimeoutError, EOFError])
        return self._lines.pop(0)

    def is_echo(self, _line):
        return False

    def reset(self):
        self._lines.clear()


def test_the_serial_parser(tmp_path, capsys):
    failed = 0
    with bounded():
        for seed in range(3000):
            signal.alarm(60)
            try:
                device = Device(Babbler(random.Random(seed)), tmp_path / "none.elf")
                device.write_inputs([b"abc"])
                assert device.run(1, 1).status == 0
                assert len(device.read_outputs([3])[0]) == 3
            except DeviceError:
                failed += 1
    assert 1000 < failed < 2900
