"""The firmware's measurements and error reports, on hand-written "models" whose figures are known."""

import re
import shutil
import subprocess
import time
import zlib
from pathlib import Path

import jinja2
import pytest

from edgebuild.boards.devices import connect
from edgebuild.boards.elf import section_sizes
from edgebuild.boards.statistics import trial_statistics
from edgebuild.boards.terminal import Controller, open_terminal
from edgebuild.errors import DeviceError
from edgebuild.targets.boards import boards
from tests.support.toolchain import installed_board, link

EMULATED = [name for name, board in boards().items() if board.emulator]
BY_HAND = Path(__file__).with_name("by_hand")
# 2n + 5 instructions, where n is the input's first word, and one store 200 bytes down the stack.
THUMB_LOOP = (
    r".syntax unified\n ldr r0, [r0]\n sub sp, #200\n str r0, [sp]\n add sp, #200\n"
    r"1: subs r0, #1\n bne 1b\n bx lr"
)
RISCV_LOOP = (
    r"lw a0, 0(a0)\n addi sp, sp, -200\n sw a0, 0(sp)\n addi sp, sp, 200\n"
    r"1: addi a0, a0, -1\n bnez a0, 1b\n ret"
)


def firmware(folder, board, body, attributes=""):
    shutil.copy(BY_HAND / "model.h", folder)
    template = jinja2.Template((BY_HAND / "model.c.j2").read_text())
    (folder / "model.c").write_text(template.render(body=body, attributes=attributes))
    return link(board, folder)


def sealed(line):
    return f"{line}{zlib.crc32(line.encode())}"


def counted(tmp_path, name, passes):
    board = installed_board(name)
    folder = firmware(
        tmp_path,
        board,
        f'__asm__("{RISCV_LOOP if "rv32" in name else THUMB_LOOP}");',
        "__attribute__((naked))",
    )
    with connect(board, folder) as device:
        for count in passes:
            device.write_inputs([count.to_bytes(4, "little")])
            yield count, device.run(0, 300)


@pytest.mark.parametrize("name", EMULATED)
def test_instructions_and_stack_are_exact(tmp_path, name):
    for count, trial in counted(tmp_path, name, [*range(1, 60), 12_345, 3_000_001]):
        assert (trial.instructions, trial.stack) == (2 * count + 5, 200)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("qemu-m0", "qemu-m4") else pytest.mark.long)
        for name in EMULATED
    ],
)
@pytest.mark.long
def test_instructions_are_exact_past_the_counters_wrap(tmp_path, name):
    passes = 2**31 + 7 if "rv32" in name else 900_000_007
    ((_, trial),) = counted(tmp_path, name, [passes])
    assert trial.instructions == 2 * passes + 5
    assert trial.usec == pytest.approx(trial.instructions * 1e6 / boards()[name].clock_hz, abs=0.5)


@pytest.mark.parametrize("name", [*boards(), "stm32g0b1", "stm32u575"])
def test_every_byte_crosses_the_line_and_a_fault_is_reported(tmp_path, name):
    board, content = installed_board(name), bytes(range(250)) * 4
    folder = firmware(tmp_path, board, "if (*(char *)arena) { __builtin_trap(); } return 0;")
    with connect(board, folder) as device:
        device.write_inputs([content])
        device.run(0, 30)
        assert device.read_outputs([1000]) == [content]
        device.write_inputs([b"\1"])
        with pytest.raises(
            DeviceError, match="faulted .* in model_run" if board.clock_hz else "ended .*(Illegal|Trace)"
        ):
            device.run(1, 30)


@pytest.mark.parametrize("name", ["host", "qemu-m4"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return -3;", "inference 0 returned -3"),
        ("((volatile char *)arena)[1008] = 1; return 0;", "wrote outside its arena"),
        ("((volatile char *)arena)[-1] = 1; return 0;", "wrote outside its arena"),
        (
            "volatile char a[17000]; for (int i = 0; i < 17000; i++) a[i] = 0; return a[0];",
            "overflowed its stack",
        ),
        ("for (;;) {}", "hangs: no answer within 1 s"),
    ],
)
def test_misbehaviour_is_an_error(tmp_path, name, body, message):
    board = installed_board(name)
    folder = firmware(tmp_path, board, body)
    with connect(board, folder) as device, pytest.raises(DeviceError, match=message):
        device.run(0, 1 if "hangs" in message else 30)


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("i 0 0 ff 1", "refused: wrong checksum"),
        (sealed("i 0 1000 ff "), "refused: past the input's end"),
        (sealed("i 0 4294967295 ffff "), "refused: past the input's end"),
        (sealed("i 4000000000 0 ff "), "refused: no such input"),
        ("i 0 0 " + "ff" * 900 + " 1", "refused: wrong checksum"),
        ("m 1000 9", "refused: past the arena's end"),
        ("l 0", "refused: no such step"),
        ("x", "refused: unknown command"),
    ],
)
def test_the_firmware_refuses_a_garbled_command(tmp_path, command, answer):
    image = firmware(tmp_path, boards()["host"], "return 0;") / "firmware.elf"
    typed = f"t 0\r\nb\r\n{command}\r\nb\r\n"
    lines = subprocess.run([image], input=typed, capture_output=True, text=True, check=True).stdout
    expected = ["restarted", "ok", answer, "ok"]
    assert lines.splitlines()[2:] == [f"{line} *{zlib.crc32(line.encode())}" for line in expected]


def test_u_toes_exchange_works_too(tmp_path):
    board = installed_board("qemu-m4")
    with open_terminal(Controller(board, firmware(tmp_path, board, "return 0;"))) as terminal:
        deadline, lines = time.monotonic() + 30, [""]
        while not terminal.read_line(deadline).endswith("start >"):
            pass
        terminal.send("s")
        while not lines[-1].endswith("finished >"):
            lines.append(terminal.read_line(deadline))
    assert re.findall(r"trial: (\d+), usec: \d+, ret: 0", "\n".join(lines)) == list("0123456789")


@pytest.mark.parametrize("name", ["host", "qemu-m4", "qemu-rv32"])
def test_sizes_are_those_of_the_size_command(tmp_path, name):
    board = installed_board(name)
    image = firmware(tmp_path, board, "static volatile int n[50] = {5}; return n[0]++;") / "firmware.elf"
    table = subprocess.run(
        [re.sub("g?cc$", "size", board.compiler), image], capture_output=True, text=True, check=True
    )
    assert section_sizes(image) == tuple(map(int, table.stdout.splitlines()[1].split()[:3]))


def test_statistics_of_one_trial_and_of_equal_ones():
    assert trial_statistics([7])["95ci"] is None
    assert trial_statistics([7, 7, 7])["95ci"] == [7, 7]


@pytest.mark.long
@pytest.mark.parametrize("is_priced", [False, True])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return -3;", "inference 0 returned -3"),
        ("return *(volatile int *)0x70000000;", "bad address.* in model_run"),
        ("*(volatile int *)0x08000100 = 1; return 0;", "bad address.* in model_run"),
        ("volatile char a[5000]; for (int i = 0; i < 5000; i++) a[i] = 0; return a[0];", "bad address"),
    ],
)
def test_misbehaviour_on_a_chip(tmp_path, is_priced, body, message):
    board = installed_board("stm32l4r5")
    with connect(board, firmware(tmp_path, board, body)) as device:
        device.price(is_priced)
        with pytest.raises(DeviceError, match=message):
            device.run(0, 30)


def test_an_unaligned_load_faults_on_a_chip_that_has_none(tmp_path):
    board = installed_board("rp2040")
    folder = firmware(tmp_path, board, r'__asm__(".syntax unified\n adds r0, #1\n ldr r0, [r0]"); return 0;')
    with connect(board, folder) as device, pytest.raises(DeviceError, match=r"HardFault at .* in model_run"):
        device.run(0, 30)
