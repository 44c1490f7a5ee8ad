"""The host's side of the serial protocol, which docs/protocol.md describes."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from edgebuild import quiet
from edgebuild.boards.elf import function_at
from edgebuild.boards.terminal import Terminal
from edgebuild.errors import DeviceError
from edgebuild.targets.boards import Connection

T = TypeVar("T")

_LINE_BYTES = 480  # as hexadecimal, below the 1,024 characters that some terminals can hold
_HELLO_SECONDS = 0.25
_OUTPUT_BYTES_PER_SECOND = 400  # as hexadecimal at 9,600 baud
_RELIABLE = Connection(retries=0)

# Anything may stand before an answer on its line, such as a terminal's timestamp.
_ANSWER = re.compile(
    r"((?:ok|restarted|(?:hello|trial|instructions|nsec|cycles|output|refused|error|fault): [^*]*))"
    r" \*([0-9]{1,20})"
)
_CHECKSUM = re.compile(r" \*[0-9]{1,20}$")
_NUMBER = "([0-9]{1,20})"
_TRIAL = re.compile(
    rf"trial: {_NUMBER}, usec: {_NUMBER}, ret: (-?[0-9]{{1,10}})\n"
    rf"(instructions|nsec): {_NUMBER}(?:, stack: {_NUMBER})?"
    rf"(?:\ncycles: {_NUMBER}, waiting: {_NUMBER}, instructions: {_NUMBER})?"
)


class LineError(DeviceError):
    """Something was lost or garbled on the way, so another attempt may succeed."""


class _RestartError(LineError):
    """The inputs that were sent before are gone."""


class _EndedError(_RestartError):
    """The terminal is gone, as it is when a USB port drops."""


@dataclass(frozen=True)
class Trial:
    usec: int
    status: int
    stack: int | None
    instructions: int | None
    nsec: int | None
    cycles: int | None = None  # estimated, on a chip
    waiting: int | None = None  # those of them in which the core waits for memory


class Device:
    """An answer counts only if it is the expected one and intact, so no other is ever averaged in."""

    def __init__(
        self,
        terminal: Terminal,
        image: Path,
        identity: int | None = None,
        connection: Connection | None = None,
        input_buffer: int | None = None,
    ) -> None:
        self._terminal = terminal
        self._image = image
        self._identity = identity
        self._limits = connection or _RELIABLE
        self._input_buffer = input_buffer
        self._recent: deque[str] = deque(maxlen=4)
        self._greetings = 0
        self.mishaps: list[str] = []  # what was survived
        self._is_ready = False
        self.persist(lambda: None)

    def persist(self, work: Callable[[], T]) -> T:
        """Does `work`, which starts by sending its inputs, and again from the start if it is disturbed."""
        attempt = 0
        while True:
            try:
                if not self._is_ready:
                    self._greet()
                    self._ask("b", "starting")
                    self._is_ready = True
                return work()
            except LineError as error:
                if attempt == self._limits.retries:
                    tries = f"; that was attempt {attempt + 1}" if attempt else ""
                    raise DeviceError(f"{error}{tries}") from None
                self._note(error)
                if isinstance(error, _EndedError):
                    self._terminal.open()
                elif attempt or not self._is_ready:
                    self._terminal.reset()
                attempt, self._is_ready = attempt + 1, False

    def _note(self, error: LineError) -> None:
        print(f"trying again: {error}")
        self.mishaps.append(str(error))

    def _greet(self) -> None:
        """Asks until the latest request is answered, since all is lost until the firmware listens."""
        deadline, first = quiet.clock() + self._limits.answer_timeout, self._greetings
        while quiet.clock() < deadline:
            self._greetings += 1
            self._terminal.send(f"h {self._greetings}")
            patience = min(quiet.clock() + _HELLO_SECONDS * (self._greetings - first), deadline)
            try:
                image = self._await(rf"hello: {self._greetings}, image: {_NUMBER}", patience)[1]
                self._await("ok", patience + _HELLO_SECONDS)
            except TimeoutError:
                continue
            if self._identity not in (None, int(image)):
                raise DeviceError(
                    "the board runs other firmware than was just flashed; if several boards are attached, "
                    "give this one's `serial` and `port` in edgebuild.yml"
                )
            return
        raise LineError(
            f"the firmware hangs: no answer within {self._limits.answer_timeout:g} s of starting"
            f"{self._last_words()}"
        )

    def _await(self, pattern: str, deadline: float) -> re.Match[str]:
        while True:
            try:
                if match := re.fullmatch(pattern, self._read("starting", deadline)):
                    return match
            except _EndedError:
                raise
            except LineError:
                continue

    def _read(self, doing: str, deadline: float) -> str:
        """Returns the next answer. Other lines are logged and passed over."""
        while True:
            try:
                line = self._terminal.read_line(deadline)
            except EOFError:
                raise _EndedError(
                    f"the firmware or its terminal ended while {doing}{self._last_words()}"
                ) from None
            answer = _ANSWER.search(line)
            if answer and zlib.crc32(answer[1].encode()) == int(answer[2]):
                if fault := re.fullmatch(f"fault: (.*) at {_NUMBER}", answer[1]):
                    function = function_at(self._image, int(fault[2]))
                    place = f"0x{int(fault[2]):08x}" + (f" in {function}" if function else "")
                    raise DeviceError(f"the firmware faulted while {doing}: {fault[1]} at {place}")
                return answer[1]
            if line.endswith("start >"):
                raise _RestartError(f"the firmware restarted while {doing}{self._last_words()}")
            if line and not self._terminal.is_echo(line):
                self._recent.append(line[:200])
                print(line[:200])
            if answer or _CHECKSUM.search(line):
                raise LineError(f"an answer was garbled while the firmware was {doing}: {line[:80]!r}")

    def _last_words(self) -> str:
        return "; its last output: " + " | ".join(self._recent) if self._recent else ""

    def _ask(self, command: str, doing: str, seconds: float | None = None) -> str:
        seconds = seconds or self._limits.answer_timeout
        self._recent.clear()
        self._terminal.send(command)
        lines, deadline = [], quiet.clock() + seconds
        try:
            while (line := self._read(doing, deadline)) != "ok":
                if line == "restarted":
                    raise _RestartError(f"the firmware restarted while {doing}{self._last_words()}")
                kind, _, text = line.partition(": ")
                if kind == "refused":
                    raise LineError(f"a command was garbled while the firmware was {doing}: {text}")
                if kind == "error":
                    raise DeviceError(f"the firmware reported an error while {doing}: {text}")
                lines.append(line)
        except TimeoutError:
            raise LineError(
                f"the firmware hangs: no answer within {seconds:.0f} s while {doing}{self._last_words()}"
            ) from None
        return "\n".join(lines)

    def reset_state(self) -> None:
        self._ask("b", "resetting the model")

    def price(self, is_wanted: bool) -> None:
        """Tells a chip whether to estimate the cycles of what it runs from now on, and empties its caches."""
        self._ask(f"c {int(is_wanted)}", "switching its estimate")

    def write_inputs(self, inputs: Sequence[bytes]) -> None:
        for index, content in enumerate(inputs):
            # Each line waits for its answer, so a line that fits the buffer cannot overrun it.
            frame = len(f"i {index} {len(content)}  {2**32}\r\n")
            size = (self._input_buffer - frame) // 2 if self._input_buffer else _LINE_BYTES
            for offset in range(0, len(content), size):
                line = f"i {index} {offset} {content[offset : offset + size].hex()} "
                self._write_line(f"{line}{zlib.crc32(line.encode())}", f"receiving input {index}")

    def _write_line(self, line: str, doing: str) -> None:
        """Sends a line until it arrives. With noise, a large input would never arrive all at once."""
        for _ in range(self._limits.retries):
            try:
                self._ask(line, doing)
                return
            except _RestartError:
                raise
            except LineError as error:
                self._note(error)
                self._greet()
        self._ask(line, doing)

    def run(self, number: int, seconds: float) -> Trial:
        return self._measure("t", number, f"inference {number}", seconds)

    def run_step(self, index: int, seconds: float) -> Trial:
        """Runs one part of an inference, in instrumented firmware."""
        return self._measure("l", index, f"step {index}", seconds)

    def _measure(self, command: str, number: int, what: str, seconds: float) -> Trial:
        answer = self._ask(f"{command} {number}", f"running {what}", seconds)
        trial = _TRIAL.fullmatch(answer)
        if not trial or int(trial[1]) != number:
            raise LineError(f"the answer to {what} is garbled: {answer[:200]!r}")
        if int(trial[3]):
            raise DeviceError(f"{what} returned {trial[3]} instead of 0")
        unit, count = trial[4], int(trial[5])
        result = Trial(
            usec=int(trial[2]),
            status=int(trial[3]),
            stack=int(trial[6]) if trial[6] else None,
            instructions=count if unit == "instructions" else None,
            nsec=count if unit == "nsec" else None,
        )
        if trial[7]:
            return replace(result, cycles=int(trial[7]), waiting=int(trial[8]), instructions=int(trial[9]))
        return result

    def read_outputs(self, sizes: Sequence[int]) -> list[bytes]:
        content = self._receive("o", sum(sizes))
        starts = [sum(sizes[:index]) for index in range(len(sizes))]
        return [content[start : start + size] for start, size in zip(starts, sizes, strict=True)]

    def read_arena(self, offset: int, size: int) -> bytes:
        return self._receive(f"m {offset} {size}", size)

    def _receive(self, command: str, size: int) -> bytes:
        seconds = self._limits.answer_timeout + size / _OUTPUT_BYTES_PER_SECOND
        answer = self._ask(command, "sending its outputs", seconds)
        content = bytes.fromhex("".join(re.findall(r"(?m)^output: ((?:[0-9a-f]{2})+)$", answer)))
        if len(content) != size:
            raise LineError(f"{len(content)} of the outputs' {size} bytes arrived")
        return content
