"""Damaged serial lines end in one of our errors: no crash, no hang, no huge allocation."""

import random
import signal
import zlib

from edgebuild.boards.protocol import Device
from edgebuild.errors import DeviceError
from tests.support.limits import bounded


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
