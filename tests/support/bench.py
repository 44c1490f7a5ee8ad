"""A "physical" board: QEMU behind a pseudo-terminal, with a programmer, and with faults on demand."""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import tty
from pathlib import Path

INPUT_BUFFER = 64


class Bench:
    """`to_host` and `to_board` may change a line on its way; `programmer` may return a complaint."""

    def __init__(self, machine="mps2-an385"):
        self.folder = Path(tempfile.mkdtemp(prefix="bench-", dir="/tmp"))  # a socket's path must be short
        self.port = self.folder / "port"
        self.commands = []  # of the programmer
        self.overruns = 0
        self.to_host = self.to_board = lambda line: line
        self.programmer = lambda command: None
        self._machine, self._qemu, self._is_open = machine, None, True
        self._lock = threading.RLock()
        self.usb_seconds = None  # for which the port is gone after each reset
        self._returns_at = None
        self._plug()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self.port}.programmer")
        self._listener.listen()
        self._unsent = {"host": b"", "board": b""}
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _plug(self):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port.unlink(missing_ok=True)
        self.port.symlink_to(os.ttyname(self._slave))
        self._returns_at = None

    def _unplug(self):
        if not self._returns_at:
            self.port.unlink()
            os.close(self._master)
            os.close(self._slave)
        self._returns_at = time.monotonic() + (self.usb_seconds or 0)

    def flash(self, image):
        with self._lock:
            self.power_off()
            (self.folder / "image.elf").write_bytes(image)
            self.reset()

    def reset(self):
        with self._lock:
            self.power_off()
            if self.usb_seconds:
                self._unplug()
            options = "-icount shift=4,align=off -display none -monitor none -nic none -serial stdio"
            self._qemu = subprocess.Popen(
                [
                    "qemu-system-arm",
                    "-M",
                    self._machine,
                    *options.split(),
                    "-kernel",
                    self.folder / "image.elf",
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )

    def power_off(self):
        with self._lock:
            if self._qemu:
                self._qemu.kill()
                self._qemu.communicate()
            self._qemu, self._unsent["host"] = None, b""

    def _serve(self):
        while self._is_open:
            qemu = self._qemu
            if self._returns_at and time.monotonic() > self._returns_at:
                self._plug()
            with contextlib.suppress(ValueError, OSError):  # it was reset meanwhile, or nobody reads the port
                line = [] if self._returns_at else [self._master, *([qemu.stdout] if qemu else [])]
                sources = [self._listener, *line]
                for source in select.select(sources, [], [], 0.05)[0]:
                    with self._lock:
                        if source is self._listener:
                            self._program()
                        elif self._returns_at:
                            break
                        elif source == self._master:
                            self._forward("board", os.read(self._master, 4096))
                        elif qemu is self._qemu:
                            self._forward("host", source.read(4096))

    def _forward(self, side, arrived):
        *lines, self._unsent[side] = (self._unsent[side] + arrived).split(b"\n")
        for line in lines:
            if side == "host":
                os.write(self._master, self.to_host(line + b"\n") or b"")
                continue
            self.overruns += len(line) >= INPUT_BUFFER
            line = self.to_board((line + b"\n")[:INPUT_BUFFER])
            if line and self._qemu:
                self._qemu.stdin.write(line)

    def _program(self):
        with self._listener.accept()[0] as connection:
            command, _, image = connection.recv(4096).decode().partition(" ")
            self.commands.append(command)
            if complaint := self.programmer(command):
                connection.sendall(complaint.encode())
            elif command == "flash":
                self.flash(Path(image).read_bytes())
            else:
                self.reset()

    def close(self):
        self._is_open = False
        self._thread.join()
        self.power_off()
        self._listener.close()
        self._unplug()
        shutil.rmtree(self.folder)


def on_occurrence(start, numbers, change):
    """A fault that changes those lines starting with `start` whose count, from 1, is in `numbers`."""
    seen = []

    def fault(line):
        if not line.startswith(start):
            return line
        seen.append(line)
        return change(line) if len(seen) in numbers else line

    return fault
