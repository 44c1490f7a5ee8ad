"""A board's serial line, opened through riotctrl."""

import contextlib
import os
import signal
import time
import tty
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pexpect
import psutil
from riotctrl.ctrl import RIOTCtrl, TermSpawn

from edgebuild import process, quiet
from edgebuild.errors import ToolError
from edgebuild.files import StrPath
from edgebuild.targets import riot
from edgebuild.targets.boards import Board, Connection
from edgebuild.tools import PROGRAMS

_LEADER = Path(__file__).parent / "harness" / "terminal.sh"
_MAX_LINE = 4096
_RESET_SECONDS = 60


def _heed_signals() -> None:
    """Undoes `nohup` and `&` for the terminal's leader: a shell cannot trap what it was told to ignore."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


class _Spawn(TermSpawn):
    def __init__(self, command: str, args: list[str], **options: Any) -> None:
        words = [str(_LEADER), command, *args]
        super().__init__("sh", args=words, use_poll=True, preexec_fn=_heed_signals, **options)
        self.delaybeforesend = None
        self.ptyproc.delayafterclose = 0.005
        tty.setraw(self.child_fd)  # a terminal in its usual mode cuts long lines


class Port(NamedTuple):
    """An attached board's serial port. One on the board's own USB is gone during each reset."""

    path: str  # empty if none is to be waited for
    delay: float  # seconds after a reset, before which it must not be opened

    def await_return(self, seconds: float) -> None:
        """Waits for it. If it stays away, the program that opens it says so."""
        time.sleep(self.delay)
        deadline = time.monotonic() + seconds
        while self.path.startswith("/") and not os.path.exists(self.path) and time.monotonic() < deadline:
            time.sleep(quiet.LONGEST_WAIT)


class Controller(RIOTCtrl):
    """Drives the targets of the Makefile in a folder, with time limits and with their output logged."""

    TERM_SPAWN_CLASS = _Spawn
    TERM_STARTED_DELAY = 0  # the protocol's handshake does the waiting

    def __init__(
        self, board: Board, folder: StrPath, words: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(str(folder))
        self.env = {**riot.environment(), "BOARD": board.name, "LC_ALL": "C", **(env or {})}
        self.MAKE_ARGS = tuple(words)
        self.limits = board.connection or Connection(retries=0)
        self.port: Port | None = None
        self._board = board

    def make_command(self, targets: tuple[str, ...]) -> list[str]:
        if not self._board.connection and not PROGRAMS["make"].find():  # then its Makefile is a single line
            line = self._board.start_line if targets == self.TERM_TARGETS else ":"
            return ["sh", "-c", f'cd "$0" && {line}', self.application_directory]
        make = riot.gnu_make() if self.port else PROGRAMS["make"].command()
        return [*make, "--no-print-directory", "-C", self.application_directory, *self.MAKE_ARGS, *targets]

    def make_run(self, targets: tuple[str, ...], **_: Any) -> str:
        seconds = _RESET_SECONDS if targets == self.RESET_TARGETS else self.limits.flash_timeout
        return process.run(self.make_command(targets), self.application_directory, seconds, self.env)

    def reset(self) -> None:
        try:
            super().reset()
        except ToolError as error:  # many programmers say so although it worked; the handshake decides
            print(error)


class Terminal:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._unread = ""
        self._sent = ""
        self._running = contextlib.ExitStack()

    def reset(self) -> None:
        """Resets the board. An attached one's port is opened only afterwards, as RIOT's test runner does."""
        if not self._controller.port:
            self._controller.reset()
            return
        self.close()
        self._controller.reset()
        self.open()

    def open(self) -> None:
        """Starts the terminal, in place of any that has ended."""
        self.close()
        controller, self._unread = self._controller, ""
        if controller.port:
            controller.port.await_return(controller.limits.answer_timeout)
        spawn = self._running.enter_context(controller.run_term(reset=not controller.port))
        self._running.callback(_stop, spawn.pid)

    def close(self) -> None:
        self._running.close()

    def send(self, line: str) -> None:
        self._sent = line
        with contextlib.suppress(OSError):  # the next read says that the other end is gone, and why
            self._controller.term.send(line + "\n")

    def is_echo(self, line: str) -> bool:
        return line == self._sent

    def read_line(self, deadline: float) -> str:
        """Raises TimeoutError past a `deadline` of `quiet.clock`, and EOFError if the firmware is gone."""
        while "\n" not in self._unread:
            if (remaining := deadline - quiet.clock()) <= 0:
                raise TimeoutError
            try:
                arrived = self._controller.term.read_nonblocking(
                    _MAX_LINE, min(remaining, quiet.LONGEST_WAIT)
                )
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                raise EOFError from None
            self._unread = self._unread[-_MAX_LINE:] + arrived
        line, self._unread = self._unread.split("\n", 1)
        return line.strip()


@contextlib.contextmanager
def open_terminal(controller: Controller) -> Iterator[Terminal]:
    """Flashes and starts the firmware. No program that this started runs on afterwards."""
    for attempt in range(controller.limits.retries + 1):
        try:
            controller.flash()
            break
        except ToolError as error:
            if attempt == controller.limits.retries:
                raise ToolError(
                    f"flashing {controller.board()} failed; check that it is attached, and its `port` and "
                    f"`serial` in edgebuild.yml: {error}"
                ) from None
    with contextlib.closing(Terminal(controller)) as terminal:
        if controller.port:
            controller.port.await_return(controller.limits.answer_timeout)  # a reset may be asked through it
            terminal.reset()
        else:
            terminal.open()
        yield terminal


def _stop(leader: int) -> None:
    """Kills a terminal's programs. riotctrl only asks them to end, which some ignore."""
    with contextlib.suppress(psutil.NoSuchProcess):
        # The innermost first: make then collects it, and no zombie is left where nothing else would.
        members = psutil.Process(leader).children(recursive=True)
        if members:
            members[-1].kill()
            psutil.wait_procs(members, timeout=0.2)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
