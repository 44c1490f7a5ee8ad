"""Running outside programs with a time limit, and ending them with all their children."""

import contextlib
import math
import os
import platform
import re
import selectors
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence

from edgebuild.errors import ToolError
from edgebuild.files import StrPath
from edgebuild.quiet import LONGEST_WAIT, clock
from edgebuild.units import format_bytes

MAX_OUTPUT_BYTES = 256 * 1024**2
KEPT_BYTES = 2 * 1024**2  # of the start of the output, and as many of its end


class CommandError(ToolError):
    """A program ended with a status other than 0."""

    def __init__(self, program: str, status: int, output: str) -> None:
        self.status, self.output = status, output
        if "No space left on device" in output:
            message = f"{program} could not write: the disk is full; free some space and run again"
        else:
            message = f"{program} {describe_exit(status)}"
            lines = output.strip().splitlines()
            # Less make's last words, which only say that something before them failed.
            lines = [line for line in lines if not re.match(r"\S*make\S*: \*\*\* \[", line)] or lines
            errors = [line for line in lines if "error" in line.lower()]
            message += "".join(f"\n{line[:300]}" for line in (errors[:5] or lines[-5:]))
        super().__init__(message)


def machine_identity() -> tuple[str, str]:
    """Identifies this machine by its name and boot, since containers of one image may share a name."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            boot = file.read()
    except OSError:
        import psutil

        boot = str(psutil.boot_time())
    return platform.node(), boot


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def run(
    command: Sequence[str], cwd: StrPath, timeout: float | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Runs `command` and returns its output, which is printed too and so reaches the task's log."""
    print("$", shlex.join(command), flush=True)
    program = os.path.basename(command[0])
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            # Messages are matched in English; temporary files go where they will be swept away.
            env={**(env or os.environ), "LC_ALL": "C", "TMPDIR": os.path.abspath(cwd)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
    except OSError as error:
        raise ToolError(f"cannot start {program}: {error.strerror}") from None
    with child:
        output = _Output()
        try:
            _follow(child, output, timeout)
        except ToolError as error:
            kill_tree(child.pid)
            raise ToolError(f"{program} {error}") from None
        finally:
            text = output.finish()
    if child.returncode:
        raise CommandError(program, child.returncode, text)
    return text


class _Output:
    """Prints a program's first words as they come, and its last ones at the end."""

    def __init__(self) -> None:
        self.size = 0
        self._head, self._tail = bytearray(), bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if len(self._head) < KEPT_BYTES:
            self._head += chunk
            print(chunk.decode(errors="replace"), end="", flush=True)
        else:
            self._tail += chunk
            del self._tail[:-KEPT_BYTES]

    def finish(self) -> str:
        dropped = self.size - len(self._head) - len(self._tail)
        rest = self._tail.decode(errors="replace")
        if dropped:
            rest = f"\n[{dropped:,} bytes left out]\n{rest}"
        print(rest, end="", flush=True)
        return self._head.decode(errors="replace") + rest


def _follow(child: "subprocess.Popen[bytes]", output: _Output, timeout: float | None) -> None:
    """Collects output until the program ends, although a process that it started may keep it open."""
    assert child.stdout is not None
    deadline = clock() + (timeout or math.inf)
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        while clock() < deadline:
            has_ended = child.poll() is not None
            if not selector.select(0 if has_ended else LONGEST_WAIT):
                if has_ended:
                    return
            elif chunk := child.stdout.read(1 << 16):
                output.add(chunk)
                if output.size > MAX_OUTPUT_BYTES:
                    raise ToolError(
                        f"printed more than {format_bytes(MAX_OUTPUT_BYTES)} and was stopped; quieten it"
                    )
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(timeout and LONGEST_WAIT)
                    return
    raise ToolError(f"did not finish within {timeout:g} s")


def kill_tree(pid: int) -> None:
    import psutil  # only needed when something has to be stopped

    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
