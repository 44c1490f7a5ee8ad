"""What the decoder says of each instruction of real firmware is what the emulator does."""

import pytest
import unicorn
from elftools.elf.elffile import ELFFile

from edgebuild.boards.silicon.decoding import Decoder
from edgebuild.boards.silicon.machine import Machine
from tests.support.networks import mobile_net
from tests.support.random_tflite import random_graph
from tests.support.toolchain import Subject, installed_board, link

NAMES = [*(f"r{number}" for number in range(15)), None, *(f"s{number}" for number in range(32))]
TIMES_EACH = 2


class Observer:
    def __init__(self, machine):
        self.machine, self.decoder = machine, Decoder()
        self.seen, self.kinds = {}, set()
        self.last, self.touched = None, []
        machine.emulator.hook_add(unicorn.UC_HOOK_CODE, self.on_instruction)
        machine.emulator.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self.on_access)

    def registers(self):
        return [name and self.machine.register(name) for name in NAMES]

    def on_access(self, emulator, kind, address, size, value, _):
        self.touched += [(kind == unicorn.UC_MEM_WRITE, at) for at in range(address, address + size)]

    def on_instruction(self, emulator, address, size, _):
        if self.last:
            self.check(*self.last)
        self.last, self.touched = None, []
        self.seen[address] = self.seen.get(address, 0) + 1
        if self.seen[address] <= TIMES_EACH:
            instruction = self.decoder.decode(bytes(emulator.mem_read(address, 4)), address)
            assert instruction.size == size
            self.last = instruction, self.registers()

    def check(self, instruction, before):
        self.kinds.add(instruction.kind)
        access, written = instruction.access, set(instruction.writes)
        expected = set()
        if access:
            base, index = (0 if at is None else before[at] for at in (access.base, access.index))
            start = (base + (index << access.shift) + access.offset) % 2**32
            expected = {(access.is_store, at) for at in range(start, start + access.bytes)}
            written |= {access.base} if access.moves_base else set()
        is_unaligned = access and start % access.bytes  # the emulator may report the words around it too
        assert expected <= set(self.touched) if is_unaligned else expected == set(self.touched), instruction
        changed = {at for at, value in enumerate(self.registers()) if value != before[at]}
        assert changed <= written | ({14} if instruction.kind in ("call", "jump") else set()), instruction


@pytest.mark.long
@pytest.mark.parametrize(
    ("chip", "content"),
    [("stm32g0b1", random_graph(3)), ("stm32l4r5", random_graph(3)), ("stm32l4r5", mobile_net())],
    ids=["thumb-1", "int8", "float"],
)
def test_addresses_and_results(tmp_path, chip, content):
    board = installed_board(chip)
    Subject(tmp_path, content).generate(board.core)
    image = link(board, tmp_path) / "firmware.elf"
    with image.open("rb") as file:
        (run,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("model_run")
    machine = Machine(board.chip)
    machine.load(image)
    observer, back = Observer(machine), board.flash_origin + 16
    for name, value in (("sp", board.ram_origin + 4096), ("r0", board.ram_origin + 8192), ("lr", back + 1)):
        machine.set_register(name, value)
    machine.run(run["st_value"], back)
    assert len(observer.seen) > 300
    assert {"load", "store", "load_many", "store_many", "branch"} <= observer.kinds
